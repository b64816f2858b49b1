"""This is the runner for harness jobs: it builds both sides in a sandbox, and compares what they print."""

import logging
from collections.abc import Generator
from pathlib import Path

from vkfarm.model.device import Device
from vkfarm.model.result import Result
from vkfarm.settings import Settings
from vkfarm.sources.harness.task import HarnessJob
from vkfarm_worker.runners.base import JobContext, Runner, StepProgress
from vkfarm_worker.runners.harness.builds import DRIVER_CACHE, FOLDER, Builder, state_folder
from vkfarm_worker.runners.harness.execution import CommandOutcome
from vkfarm_worker.runners.harness.gpu import with_device, with_driver_cache
from vkfarm_worker.runners.harness.program import BuiltProgram, ProgramError
from vkfarm_worker.runners.harness.sandbox import Mount, Sandbox, SandboxError
from vkfarm_worker.runners.harness.settings import HarnessSettings

log = logging.getLogger(__name__)


class HarnessRunner(Runner[HarnessJob]):
    def __init__(self, device: Device) -> None:
        self._device = device

    def farm_job_kinds(self) -> tuple[str, ...]:
        """A worker takes harness jobs only if its operator has opted in and the sandbox works."""
        settings = HarnessSettings.read()
        if not settings.allow_harnesses:
            return ()
        try:
            with_device(Sandbox(settings), self._device)
        except SandboxError as error:
            log.error("this worker refuses harnesses: %s", error)
            return ()
        return ("harness",)

    def run(self, job: HarnessJob, context: JobContext) -> Generator[Result, None, None]:
        # A worker that runs only shader jobs never needs these.
        from vkfarm_worker.runners.harness.compare import compare_programs
        from vkfarm_worker.runners.harness.replaying import RecordedComparison

        device, task, harness, settings = self._device, job.task, job.task.harness, HarnessSettings.read()
        offered = {name: folder for name, folder in settings.data.items() if folder.is_dir()}
        if lacking := next((name for name in harness.data if name not in offered), None):
            advice = f"set VKFARM_HARNESS_DATA={lacking}=FOLDER"
            yield from task.refused(f"{device.host} has no data folder {lacking}: {advice}")
            return
        layer = Settings.read().recorder if harness.record else None
        if harness.record and not layer:
            yield from task.refused(f"{device.host} has no recording layer: run `vkfarm setup recorder` there")
            return
        data = tuple(Mount(offered[name], f"/data/{name}") for name in harness.data)
        for_builds = Sandbox(settings, data, harness.environment)
        for_programs = with_device(for_builds, device)

        def program(built: Path | CommandOutcome) -> BuiltProgram | ProgramError:
            if isinstance(built, CommandOutcome):
                return ProgramError(f"the build {built.fault}", built.log)
            state = state_folder(built, device)
            sandbox = with_driver_cache(for_programs, state / DRIVER_CACHE).adding([Mount(built, FOLDER)], {}, FOLDER)
            return BuiltProgram(harness, sandbox, device, context.raise_if_cancelled, state)

        builder = Builder(task, for_builds, context.fetch_archive, StepProgress(context, f"{task.name}: building").tick)
        sides = [task.base, task.head] if task.base and task.base.archive else [task.head]
        *base, head = map(program, builder.build(device, sides))
        context.report(f"{task.name}: running on {device.pool.label}")
        old = base[0] if base else None
        if layer and isinstance(head, BuiltProgram):
            yield from RecordedComparison(task, old, head, layer, job.comparisons, context).results()
        else:
            progress = StepProgress(context, f"{task.name}: timing")
            yield from compare_programs(task, old, head, job.comparisons, tick=progress.tick)

    def is_suspect(self, job: HarnessJob, result: Result) -> bool:
        """A harness's faults are not held back, since most are those of its build or its own host code."""
        return False
