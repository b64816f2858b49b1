"""`vkfarm compare` and `vkfarm bench` measure on this machine, with no farm."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from vkfarm.errors import InputError, VkfarmError
from vkfarm_cli.commands import options, output

if TYPE_CHECKING:
    from vkfarm.git.repository import Commit, Repository
    from vkfarm.report.model import Report
    from vkfarm_cli.local.workspace import Workspace

Save = Annotated[
    Path | None, typer.Option("--save", metavar="FILE", help="Also write a run file, for `vkfarm import`.")
]


def compare(
    base: Annotated[str, typer.Argument(metavar="BASE", help="A hash, branch or tag.")],
    head: Annotated[str | None, typer.Argument(metavar="[HEAD]", help="[default: the working tree]")] = None,
    suite: options.SuitePath = None,
    only: options.Only = None,
    device: options.Devices = None,
    everything: options.All = False,
    engine: options.ForcedEngine = None,
    cache: options.Cache = None,
    harness_file: options.HarnessFile = None,
    preset: options.Preset = None,
    model: options.Model = None,
    accept: options.Accept = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep running, and answer again on each save.")] = False,
    save: Save = None,
    as_json: options.Json = False,
    as_markdown: options.Markdown = False,
    full: options.Full = False,
) -> None:
    """Check and time two revisions against each other on this machine.

    \b
    Examples:
      vkfarm compare HEAD                      the edits not yet committed
      vkfarm compare HEAD --watch              the same, again on each save
      vkfarm compare main my-branch --only conv2d
      vkfarm compare main --preset llama.cpp
      vkfarm compare main --harness harnesses.toml
      vkfarm compare main my-branch --save results.json
    """
    from vkfarm_cli.exchange.files import measure_and_save
    from vkfarm_cli.local.runner import run_here
    from vkfarm_cli.local.workspace import Workspace

    form = output.form(as_json, as_markdown, full)
    acceptance = options.acceptance(accept)
    if watch and (head or save):
        raise InputError("--watch follows the working tree: leave out HEAD and --save")
    selection = options.selection(only, device, everything, engine, cache)

    def answer() -> "Report":
        workspace = Workspace.find(suite).with_harnesses(options.harnesses(harness_file, preset, model))
        sides = workspace.repository.commit(base), _head(workspace, head, save)
        report = measure_and_save(save, partial(run_here, workspace, *sides, selection))
        return report.model_copy(update={"acceptance": acceptance})

    if watch:
        repository = Workspace.find(suite).repository
        repository.commit(base)  # No save would mend a wrong name.
        named = [path.resolve() for path in (suite, harness_file) if path and path.exists()]
        outside = [path if path.is_dir() else path.parent for path in named if not path.is_relative_to(repository.path)]
        _answer_each_save(lambda: output.show(answer(), form, selection.only), repository, outside)
    output.conclude(answer(), form, selection.only)


def _answer_each_save(answer: Callable[[], None], repository: "Repository", outside: list[Path]) -> NoReturn:
    """Answer now and after each save, until interrupted. A mistake in an edit is said, and the next save awaited."""
    from vkfarm.util.text import printable
    from vkfarm_cli.local.saves import watching

    with watching(repository, outside) as saves:
        while True:
            try:
                answer()
            except VkfarmError as error:
                print(f"vkfarm: {printable(str(error))}", file=sys.stderr)
            sys.stdout.flush()
            print("Waiting for a save. Ctrl-C ends.", file=sys.stderr, flush=True)
            saves.wait()


def bench(
    revision: Annotated[str | None, typer.Argument(metavar="[REV]", help="[default: the working tree]")] = None,
    suite: options.SuitePath = None,
    only: options.Only = None,
    device: options.Devices = None,
    everything: options.All = False,
    engine: options.ForcedEngine = None,
    cache: options.Cache = None,
    once: Annotated[bool, typer.Option("--once", help="Dispatch one benchmark once, for a profiler.")] = False,
    plans: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Measure a bundle from `vkfarm export --plans` instead.")
    ] = None,
    harness_file: options.HarnessFile = None,
    preset: options.Preset = None,
    model: options.Model = None,
    save: Save = None,
    as_json: options.Json = False,
    as_markdown: options.Markdown = False,
    full: options.Full = False,
) -> None:
    """Check and time one revision on this machine, and rank its variants.

    \b
    Examples:
      vkfarm bench --only gemm
      vkfarm bench --once --only 'gemm/default/M=64,N=64,K=64' --device nvidia
      vkfarm bench --plans bundle.json.gz --save results.json.gz
    """
    from vkfarm_cli.exchange.files import measure_and_save
    from vkfarm_cli.local.runner import run_here
    from vkfarm_cli.local.workspace import Workspace

    form = output.form(as_json, as_markdown, full)
    harnesses = options.harnesses(harness_file, preset, model)
    selection = options.selection(only, device, everything, engine, cache)
    if once and (save or plans or harnesses):
        raise InputError("--once dispatches one of the suite's shaders: leave out --save, --plans and --harness")
    if plans and (revision or suite or harnesses):
        raise InputError("a bundle has its own commits and suite: leave out REV, --suite and --harness")
    if plans:
        from vkfarm_cli.exchange.bundles import measure_bundle

        report = measure_and_save(save, partial(measure_bundle, plans, selection))
        output.conclude(report.model_copy(update={"run": None}), form)  # The number is that of a farm elsewhere.
    workspace = Workspace.find(suite).with_harnesses(harnesses)
    head = _head(workspace, revision, save)
    if once:
        from vkfarm_cli.local.single_dispatch import dispatch_benchmark

        benchmark, pool = dispatch_benchmark(workspace, head, selection)
        print(f"Dispatched {benchmark} on {pool.label}.", file=sys.stderr)
    else:
        output.conclude(measure_and_save(save, partial(run_here, workspace, None, head, selection, "bench")), form)


def _head(workspace: "Workspace", revision: str | None, save: Path | None) -> "Commit | None":
    """Return the commit to measure, or None for the working tree.

    A working tree with no edits is saved as its commit, so that its results can join that commit's run.
    """
    if revision is not None:
        return workspace.repository.commit(revision)
    if save is None or not (workspace.root / ".git").exists():
        return None
    if (commit := workspace.clean_head(ignoring=save)) is None:
        print("The working tree is not a commit, so these results will join no other run.", file=sys.stderr)
    return commit
