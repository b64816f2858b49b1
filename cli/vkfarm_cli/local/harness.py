"""Harnesses without a farm: planned from a checkout, and run in the same sandbox as on a worker."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from vkfarm.errors import UnavailableError
from vkfarm.git.repository import Commit
from vkfarm.git.snapshot import Snapshot, working_tree
from vkfarm.model.device import Device, Pool
from vkfarm.model.result import Result, Verdict
from vkfarm.model.run import Selection
from vkfarm.planning.prepare import RunPlan
from vkfarm.sources.harness.load import file_content, read_harnesses
from vkfarm.sources.harness.source import Harnessed
from vkfarm_cli.local.workspace import Workspace
from vkfarm_worker.devices.locks import device_lock


def prepare_with(
    file: Path,
    workspace: Workspace,
    sides: tuple[Commit | None, Commit | None],
    pools: Sequence[Pool],
    selection: Selection,
    kind: Literal["compare", "bench"],
) -> RunPlan:
    """As `Workspace.prepare`, with the harnesses of a file. Base is trusted if the checkout builds on it."""
    if sys.platform != "linux":
        raise UnavailableError("harnesses run only in a sandbox, which needs Linux")
    tables = read_harnesses(file_content(file), str(file))
    repository, (base, head) = workspace.repository, sides
    with ExitStack() as stack:
        old = Snapshot(repository, base.hash, repository.is_ancestor(base.hash, "HEAD")) if base else None
        new = Snapshot(repository, head.hash) if head else stack.enter_context(working_tree(repository))
        harnessed = Harnessed(tables, f"the checkout {repository.path}", old, new)
        return workspace.prepare(base, head, pools, selection, kind, harnessed)


def run_harnesses(preparation: RunPlan, device: Device, say: Callable[[str], None]) -> Iterator[Result]:
    work = preparation.work[device.pool.key]
    for task in work.untriggered:
        yield from task.whole(Verdict.UNCHANGED)
    for task in work.tasks:
        from vkfarm_worker.runners.harness.running import run_task

        with device_lock(device):
            found = run_task(device, task, preparation.comparisons, preparation.archives.__getitem__, say=say)
        yield from found
