"""`vkfarm run` posts commits to the farm, and `vkfarm show` prints the report of a run."""

import json
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from vkfarm.errors import InputError
from vkfarm.model.run import ExitStatus, RangeRequest, Request
from vkfarm.report.document import document
from vkfarm.report.policy import range_status
from vkfarm.util.text import count
from vkfarm_cli.commands import options, output
from vkfarm_cli.commands.api import chosen_repo, chosen_revision, connect
from vkfarm_cli.render import terminal


def run(
    revision: Annotated[str, typer.Argument(metavar="REV", help="A hash, branch or tag that the remote has; or A..B.")],
    repo: options.RepoName = None,
    base: Annotated[
        str | None,
        typer.Option(metavar="REV", help="[default: the merge base; on the main branch, the first parent]"),
    ] = None,
    wait: options.Wait = False,
    patch: Annotated[
        typer.FileBinaryRead | None,
        typer.Option(metavar="FILE", help="Compare REV with REV plus this output of `git diff`; - reads stdin."),
    ] = None,
    bench: Annotated[bool, typer.Option("--bench", help="Rank the variants of REV; compare with no base.")] = False,
    only: options.Only = None,
    device: options.Devices = None,
    everything: options.All = False,
    engine: options.ForcedEngine = None,
    cache: options.Cache = None,
    as_json: options.Json = False,
    as_markdown: options.Markdown = False,
    full: options.Full = False,
) -> None:
    """Post a commit to the fleet.

    \b
    Examples:
      vkfarm run 1a2b3c4 --wait
      vkfarm run v1.0..main                    each commit of the range that has no run yet
      git diff | vkfarm run main --patch - --wait
    """
    form = output.form(as_json, as_markdown, full)
    if bench and base:
        raise InputError("--bench ranks one revision, and takes no --base")
    selection = options.selection(only, device, everything, engine, cache)
    if ".." in revision:
        if base or patch or bench or as_markdown:
            raise InputError("a range compares each commit with its parent: no --base, --patch, --bench or --markdown")
        first, last = (chosen_revision(end, repo) for end in _range_ends(revision))
        _run_range(RangeRequest(repo=chosen_repo(repo), base=first, commit=last, selection=selection), wait, as_json)
    request = Request(
        commit=chosen_revision(revision, repo),
        base=base and chosen_revision(base, repo),
        patch=None if patch is None else _patch_text(patch.read(), Path(patch.name)),
        kind="bench" if bench else "compare",
        selection=selection,
    )
    client = connect()
    number = client.post_run(request.model_copy(update={"repo": chosen_repo(repo)}))
    report = client.wait_until_settled(number) if wait else client.wait_until_planned(number)
    if report.settled:
        output.conclude(report, form)
    if as_json or as_markdown:
        output.show(report, form)
    for label, pool in zip(report.labels(), report.pools, strict=True):
        if pool.state == "missing":
            print(f"No live worker for {label}: its jobs are kept until one returns.", file=sys.stderr)
    state = f"waits: {report.error}." if report.error else "is queued."
    stream = sys.stderr if as_json or as_markdown else sys.stdout
    print(f"Run {number} {state} Follow it with `vkfarm show {number} --wait`.", file=stream)
    raise typer.Exit(ExitStatus.INCOMPLETE if report.error else ExitStatus.PASSED)


def _range_ends(text: str) -> tuple[str, str]:
    first, _, last = text.partition("..")
    if not first or not last or last.startswith(".") or ".." in last:
        raise InputError(f"{text!r} is not a range: give both ends with two dots between them, such as v1.0..main")
    return first, last


def _run_range(request: RangeRequest, wait: bool, as_json: bool) -> NoReturn:
    client = connect()
    answer = client.call_with_fetch("POST", "/api/ranges", request.model_dump(mode="json"))
    runs, posted = answer["runs"], answer["posted"]
    print(f"Posted {count(len(posted), 'run')} for {count(len(runs), 'commit')}.", file=sys.stderr)
    reports = [client.wait_until_settled(run) if wait else client.report(run) for run in runs]
    status = range_status(reports) if wait or all(report.settled for report in reports) else ExitStatus.PASSED
    if as_json:
        print(json.dumps({"status": int(status), "posted": posted, "runs": [document(report) for report in reports]}))
    else:
        terminal.print_range(reports)
    raise typer.Exit(status)


def _patch_text(content: bytes, path: Path) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: write it with `git diff --output=FILE`") from None


def show(
    number: Annotated[int, typer.Argument(metavar="RUN")],
    wait: options.Wait = False,
    as_json: options.Json = False,
    as_markdown: options.Markdown = False,
    full: options.Full = False,
) -> None:
    """Print the report of a run.

    \b
    Example:
      vkfarm show 7 --wait --json
    """
    form = output.form(as_json, as_markdown, full)
    client = connect()
    output.conclude(client.wait_until_settled(number) if wait else client.report(number), form)
