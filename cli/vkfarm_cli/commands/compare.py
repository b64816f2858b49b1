"""`vkfarm compare` and `vkfarm bench`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from vkfarm.errors import InputError
from vkfarm.run import Selection
from vkfarm_cli import options, output

if TYPE_CHECKING:
    from vkfarm.git import Commit
    from vkfarm_cli.workspace import Workspace


def compare(
    base: Annotated[str, typer.Argument(metavar="BASE", help="A hash, branch or tag.")],
    head: Annotated[str | None, typer.Argument(metavar="[HEAD]", help="[default: the working tree]")] = None,
    suite: options.Suite = None,
    only: options.Only = None,
    device: options.Devices = None,
    everything: options.All = False,
    engine: options.Engine = None,
    cache: options.Cache = None,
    as_json: options.Json = False,
    as_markdown: options.Markdown = False,
) -> None:
    """Check and time two revisions against each other on this machine.

    \b
    Examples:
      vkfarm compare HEAD                      the edits not yet committed
      vkfarm compare main my-branch --only conv2d
    """
    from vkfarm_cli.local import run_here
    from vkfarm_cli.workspace import Workspace

    form = output.form(as_json, as_markdown)
    workspace = Workspace.find(suite)
    sides = workspace.repository.commit(base), None if head is None else workspace.repository.commit(head)
    output.conclude(run_here(workspace, *sides, options.selection(only, device, everything, engine, cache)), form)


def bench(
    revision: Annotated[str | None, typer.Argument(metavar="[REV]", help="[default: the working tree]")] = None,
    suite: options.Suite = None,
    only: options.Only = None,
    device: options.Devices = None,
    everything: options.All = False,
    engine: options.Engine = None,
    cache: options.Cache = None,
    once: Annotated[bool, typer.Option("--once", help="Dispatch one benchmark once, for a profiler.")] = False,
    as_json: options.Json = False,
    as_markdown: options.Markdown = False,
) -> None:
    """Check and time one revision on this machine, and rank its variants.

    \b
    Examples:
      vkfarm bench --only gemm
      vkfarm bench --once --only 'gemm/default/M=64,N=64,K=64' --device nvidia
    """
    from vkfarm_cli.local import run_here
    from vkfarm_cli.workspace import Workspace

    form = output.form(as_json, as_markdown)
    workspace = Workspace.find(suite)
    head = None if revision is None else workspace.repository.commit(revision)
    selection = options.selection(only, device, everything, engine, cache)
    if once:
        _dispatch_once(workspace, head, selection)
    else:
        output.conclude(run_here(workspace, None, head, selection, "bench"), form)


def _dispatch_once(workspace: "Workspace", head: "Commit | None", selection: Selection) -> None:
    from vkfarm.report.figures import listed
    from vkfarm_cli.local import local_devices
    from vkfarm_cli.toolchain import provide
    from vkfarm_worker.locks import device_lock
    from vkfarm_worker.measuring import dispatch_once

    provide("glslc")
    device = local_devices(selection)[0]
    preparation = workspace.prepare(None, head, [device.pool], selection, "bench")
    work = preparation.work[device.pool.key]
    arms = [arm for each in work.measurements for arm in each.arms]
    if not arms:
        raise InputError(f"{work.results[0].benchmark} is {work.results[0].verdict}: {work.results[0].detail}")
    if len(arms) > 1:
        raise InputError(
            f"--once takes one benchmark: choose with --only among {listed([a.benchmarks[0] for a in arms])}"
        )
    with device_lock(device):
        dispatch_once(device, arms[0].plan, preparation.modules, selection.engine)
    print(f"Dispatched {arms[0].benchmarks[0]} on {device.pool.label}.", file=sys.stderr)
