"""A command ends here: it prints its report in the form that was asked for, and exits with the report's status."""

import json
import sys
from typing import Literal, NoReturn

import typer

from vkfarm.errors import InputError
from vkfarm.model.run import RangeRequest, TuneRequest
from vkfarm.report.document import document
from vkfarm.report.model import Report
from vkfarm.report.policy import exit_status
from vkfarm_cli.commands.api import call, connect
from vkfarm_cli.render import searches, terminal

Form = Literal["table", "full", "json", "markdown"]


def form(as_json: bool, as_markdown: bool, full: bool = False) -> Form:
    if as_json and as_markdown:
        raise InputError("give --json or --markdown, not both")
    return "json" if as_json else "markdown" if as_markdown else "full" if full else "table"


def show(report: Report, wanted: Form, only: tuple[str, ...] = ()) -> None:
    """Print the report. `only` holds the filters of a local run, which no farm knows."""
    if wanted == "json":
        print(json.dumps(document(report)))
    elif wanted == "markdown":
        sys.stdout.buffer.write(f"{_markdown(report, only)}\n".encode())  # UTF-8, whatever the console's code page
    elif report.kind in ("tune", "bisect") and not report.pools:
        searches.print_search(report)
    else:
        terminal.print_report(report, full=wanted == "full")


def _markdown(report: Report, only: tuple[str, ...]) -> str:
    """Return the comment's text. The coordinator words a farm's run, since it knows the links and the acceptances."""
    from vkfarm.report.markdown import markdown

    if report.run is None:
        return markdown(report, only=only)
    return str(call("GET", f"/api/runs/{report.run}/markdown")["markdown"])


def conclude(report: Report, wanted: Form, only: tuple[str, ...] = ()) -> NoReturn:
    """Show the report, and exit with its status."""
    if report.state == "refused":
        raise InputError(report.error)
    show(report, wanted, only)
    raise typer.Exit(exit_status(report))


def post_search(path: str, request: TuneRequest | RangeRequest, wait: bool, wanted: Form) -> NoReturn:
    """Start a search in the fleet, and follow it or say how to."""
    client = connect()
    number = client.post_search(path, request)
    if wait:
        conclude(client.wait_until_settled(number), wanted)
    if wanted != "table":
        show(client.report(number), wanted)
    stream = sys.stdout if wanted == "table" else sys.stderr
    print(f"Run {number} is queued. Follow it with `vkfarm show {number} --wait`.", file=stream)
    raise typer.Exit
