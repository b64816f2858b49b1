"""A harness's task on one device, from its sources to its results."""

import logging
from collections.abc import Callable
from pathlib import Path

from vkfarm.model.device import Device
from vkfarm.model.result import Result
from vkfarm.sources.harness.task import HarnessTask
from vkfarm_worker.runners.harness.builds import FOLDER, Builder, Fetch
from vkfarm_worker.runners.harness.compare import compare_programs
from vkfarm_worker.runners.harness.execution import CommandOutcome, Tick
from vkfarm_worker.runners.harness.gpu import with_device
from vkfarm_worker.runners.harness.program import BuiltProgram, ProgramError, complaints
from vkfarm_worker.runners.harness.sandbox import Mount, Sandbox
from vkfarm_worker.runners.harness.settings import HarnessSettings

log = logging.getLogger(__name__)


def run_task(
    device: Device,
    task: HarnessTask,
    comparisons: int,
    fetch: Fetch,
    tick: Tick = lambda: None,
    say: Callable[[str], None] = log.info,
) -> list[Result]:
    """At least one result. Hold `device_lock` meanwhile."""
    settings, harness = HarnessSettings.read(), task.harness
    offered = {name: folder for name, folder in settings.data.items() if folder.is_dir()}
    if lacking := [name for name in harness.data if name not in offered]:
        return task.refused(
            f"{device.host} has no data folder {lacking[0]}: set VKFARM_HARNESS_DATA={lacking[0]}=FOLDER"
        )
    data = tuple(Mount(offered[name], f"/data/{name}") for name in harness.data)
    building = Sandbox(settings, data, harness.environment)
    running = with_device(building, device)

    def program(built: Path | CommandOutcome) -> BuiltProgram | ProgramError:
        if isinstance(built, CommandOutcome):
            return ProgramError(f"the build {built.fault}", built.log, complaints=complaints(built))
        return BuiltProgram(harness, running.adding([Mount(built, FOLDER)], {}, FOLDER), device, tick)

    sides = [task.base, task.head] if task.base else [task.head]
    *base, head = map(program, Builder(task, building, fetch, tick, say).build(device, sides))
    say(f"{task.name}: running on {device.pool.label}")
    return compare_programs(task, base[0] if base else None, head, comparisons)
