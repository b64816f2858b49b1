"""`vkfarm run A..B`: a run for each commit of a range."""

import json
import sys
from collections.abc import Sequence
from typing import NoReturn

import typer

from vkfarm.errors import InputError
from vkfarm.model.run import RangeRequest
from vkfarm.report.document import document
from vkfarm.report.headline import headline
from vkfarm.report.model import Report, Status
from vkfarm.util.text import count
from vkfarm_cli.remote.client import Client
from vkfarm_cli.render import terminal


def ends(text: str) -> tuple[str, str]:
    first, _, last = text.partition("..")
    if not first or not last or last.startswith(".") or ".." in last:
        raise InputError(f"{text!r} is not a range: give both ends with two dots between them, such as v1.0..main")
    return first, last


def run_range(request: RangeRequest, wait: bool, as_json: bool) -> NoReturn:
    client = Client.find()
    answer = client.call("POST", "/api/ranges", request.model_dump(mode="json"))
    runs, posted = answer["runs"], answer["posted"]
    print(f"Posted {count(len(posted), 'run')} for {count(len(runs), 'commit')}.", file=sys.stderr)
    reports = [client.settled(run) if wait else client.report(run) for run in runs]
    status = _status(reports) if wait or all(each.settled for each in reports) else Status.PASSED
    if as_json:
        print(json.dumps({"status": int(status), "posted": posted, "runs": [document(each) for each in reports]}))
    else:
        _print(reports)
    raise typer.Exit(status)


def _status(reports: Sequence[Report]) -> Status:
    """A commit that is refused, as for want of a manifest, is a gap in the range and not the user's mistake."""
    found = {each.status for each in reports}
    if Status.REGRESSED in found:
        return Status.REGRESSED
    return found.pop() if len(found) == 1 else Status.INCOMPLETE


def _print(reports: Sequence[Report]) -> None:
    table = terminal.plain_table("run", "commit", "verdict")
    for each in reports:
        commit = f"{each.head.hash[:7]} {each.head.subject[:60]}" if each.head else each.revision
        style = terminal.HEADLINE_STYLES.get(each.status, "bold red").removeprefix("bold ") if each.settled else "dim"
        table.add_row(str(each.run), terminal.text(commit), terminal.text(headline(each), style))
    terminal.console().print(table)
