"""`vkfarm import` and `vkfarm export` move results and work into and out of the farm."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from vkfarm.errors import InputError
from vkfarm_cli.commands import options, output
from vkfarm_cli.commands.api import chosen_repo, chosen_revision, connect

app = typer.Typer()


@app.command("import")
def import_(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE|BEFORE",
            help="A run file, a paste with both sides, or the output before; - is standard input.",
        ),
    ],
    after: Annotated[Path | None, typer.Argument(metavar="[AFTER]", help="The same tool's output after.")] = None,
    device: Annotated[
        str, typer.Option(metavar="NAME", help="Names the device, or chooses among those in the output.")
    ] = "",
    format: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Chooses among the tools in the output, such as llama-bench or table."),
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="FRACTION", help="The change that counts.  [default: 0.05 on a GPU]")
    ] = None,
    before_label: Annotated[
        str, typer.Option("--before", metavar="LABEL", help="The heading or column that is before; or first, or last.")
    ] = "",
    after_label: Annotated[str, typer.Option("--after", metavar="LABEL", help="The one that is after.")] = "",
    better: Annotated[
        Literal["higher", "lower"] | None, typer.Option(help="Which way is good, for figures without a unit.")
    ] = None,
    decimal: Annotated[Literal["point", "comma"] | None, typer.Option(help="A table's decimal mark.")] = None,
    repeats: Annotated[
        Literal["median", "apart"] | None, typer.Option(help="What to do with rows that come again unexplained.")
    ] = None,
    repo: options.RepoName = None,
    head: Annotated[
        str | None, typer.Option("--head", "--commit", metavar="REV", help="Store the figures; AFTER is this commit's.")
    ] = None,
    base: Annotated[
        str | None, typer.Option(metavar="REV", help="BEFORE is this commit's.  [default: as for `vkfarm run`]")
    ] = None,
    run: Annotated[int | None, typer.Option("--run", metavar="RUN", min=1, help="Add the results to this run.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the report, and store nothing.")] = False,
    as_json: options.Json = False,
    as_markdown: options.Markdown = False,
    full: options.Full = False,
) -> None:
    """Compare another tool's output before and after, or add a run file to the farm.

    \b
    Examples:
      vkfarm import before.txt after.txt --device "Radeon RX 470"
      vkfarm import before.txt after.txt --repo llama --base master --head 1a2b3c4
      vkfarm import comment.md
      vkfarm import results.json
    """
    from vkfarm.formats.model import Hints
    from vkfarm_cli.exchange import importer

    form = output.form(as_json, as_markdown, full)
    chosen = importer.PasteOptions(
        device, format, threshold, before_label, after_label, Hints(better, decimal), repeats
    )
    inputs = [importer.Input.read(path) for path in (file, after) if path]
    if after is None and inputs[0].is_run_file:
        if chosen != importer.PasteOptions() or head or base:
            raise InputError("a run file names its own devices and commits: those options are for BEFORE and AFTER")
        found = inputs[0].run_file()
        if dry_run:
            output.conclude(found.report(), form)
        output.show(importer.store(found, repo, run), form)
        return
    if after and (before_label or after_label):
        raise InputError("--before and --after are for one paste that has both sides")
    if (repo or base) and not (head or run):
        raise InputError("to store the figures, say which commit they are of: --head REV, or --run RUN")
    if run and (head or base):
        raise InputError("give --run, or --head and --base, not both")
    report = importer.compare_inputs(inputs, chosen)
    if (head or run) and not dry_run:
        base, head = (revision and chosen_revision(revision, repo) for revision in (base, head))
        report = importer.store_figures(report, repo if run else chosen_repo(repo), base, head, run)
    output.conclude(report, form)


@app.command()
def export(
    run: Annotated[int, typer.Argument(metavar="RUN")],
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="[default: standard output, if piped]")] = None,
    plans: Annotated[bool, typer.Option("--plans", help="Write a bundle for `vkfarm bench --plans`.")] = False,
    device: options.Devices = None,
    destination: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="As FILE.")] = None,
) -> None:
    """Write a run with its samples to a file, or a bundle with which another machine measures it.

    \b
    Examples:
      vkfarm export 7 run-7.json.gz
      vkfarm export 7 --plans bundle.json.gz
    """
    from vkfarm_cli.exchange import files

    if file and destination:
        raise InputError("give FILE or --output, not both")
    if plans and device:
        raise InputError("a bundle serves any device: leave out --device")
    path = file or destination or (Path(f"run-{run}{'-plans' * plans}.json.gz") if sys.stdout.isatty() else None)
    if path:
        files.check_destination(path, "vkfarm-bundle" if plans else "vkfarm-run")
    if plans:
        from vkfarm_cli.exchange.bundles import fetch_bundle

        data = fetch_bundle(connect(), run)
    else:
        data = connect().run_file(run, device or [])
    if path:
        files.write(path, data)
        print(f"Wrote {path}.", file=sys.stderr)
    else:
        sys.stdout.write(data.decode())
