"""`vkfarm run` and `vkfarm show`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from vkfarm.errors import InputError
from vkfarm.model.run import RangeRequest, Request
from vkfarm_cli.commands import options
from vkfarm_cli.render import output, searches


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
    engine: options.Engine = None,
    cache: options.Cache = None,
    as_json: options.Json = False,
    as_markdown: options.Markdown = False,
) -> None:
    """Post a commit to the fleet.

    \b
    Examples:
      vkfarm run 1a2b3c4 --wait
      vkfarm run v1.0..main                    each commit of the range that has no run yet
      git diff | vkfarm run main --patch - --wait
    """
    from vkfarm_cli.remote.client import Client

    form = output.form(as_json, as_markdown)
    if bench and base:
        raise InputError("--bench ranks one revision, and takes no --base")
    selection = options.selection(only, device, everything, engine, cache)
    if ".." in revision:
        from vkfarm_cli.remote import ranges

        if base or patch or bench or as_markdown:
            raise InputError("a range compares each commit with its parent: no --base, --patch, --bench or --markdown")
        first, last = ranges.ends(revision)
        ranges.run_range(RangeRequest(repo=repo, base=first, commit=last, selection=selection), wait, as_json)
    request = Request(
        repo=repo,
        commit=revision,
        base=base,
        patch=None if patch is None else _text(patch.read(), Path(patch.name)),
        kind="bench" if bench else "compare",
        selection=selection,
    )
    client = Client.find()
    number = client.post_run(request)
    report = client.settled(number) if wait else client.planned(number)
    if report.settled:
        output.conclude(report, form)
    if form != "table":
        output.show(report, form)
    for label, each in zip(report.labels(), report.pools, strict=True):
        if each.state == "missing":
            print(f"No live worker for {label}: its jobs are kept until one returns.", file=sys.stderr)
    state = f"waits: {report.error}." if report.error else "is queued."
    told = sys.stdout if form == "table" else sys.stderr
    print(f"Run {number} {state} Follow it with `vkfarm show {number} --wait`.", file=told)
    raise typer.Exit(3 if report.error else 0)


def _text(content: bytes, path: Path) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: write it with `git diff --output=FILE`") from None


def show(
    number: Annotated[int, typer.Argument(metavar="RUN")],
    wait: options.Wait = False,
    as_json: options.Json = False,
    as_markdown: options.Markdown = False,
) -> None:
    """Print the report of a run.

    \b
    Example:
      vkfarm show 7 --wait --json
    """
    from vkfarm_cli.remote.client import Client

    form = output.form(as_json, as_markdown)
    client = Client.find()
    searches.conclude(client.settled(number) if wait else client.report(number), form)
