"""A local run uses the farm's planning and measuring on this machine's devices, with no servers between them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Literal

from vkfarm.git.repository import Commit
from vkfarm.model.device import Device
from vkfarm.model.job import Job
from vkfarm.model.result import Result
from vkfarm.model.run import Selection
from vkfarm.planning.prepare import RunPlan
from vkfarm.report.model import PoolReport, Report
from vkfarm.sources.harness.task import HarnessJob
from vkfarm_cli.local.workspace import Workspace
from vkfarm_cli.render.progress import LiveProgress
from vkfarm_cli.toolchain.provision import provide
from vkfarm_worker.devices.discovery import select_devices
from vkfarm_worker.devices.locks import device_lock, is_taken
from vkfarm_worker.runners.base import LocalContext
from vkfarm_worker.runners.registry import Runners


def local_devices(selection: Selection) -> list[Device]:
    """Return one device for each pool, after providing the programs that measuring needs."""
    provide("vulkan", "lavapipe", *(() if selection.engine == "vulkan" else ("kp",)))
    return list({device.pool.key: device for device in reversed(select_devices(selection.devices))}.values())[::-1]


def run_here(
    workspace: Workspace,
    base: Commit | None,
    head: Commit | None,
    selection: Selection,
    kind: Literal["compare", "bench"] = "compare",
) -> Report:
    provide("glslc")
    devices = local_devices(selection)
    pools = [device.pool for device in devices]
    with ExitStack() as stack:
        runners = [(device, stack.enter_context(Runners(device))) for device in devices]
        if workspace.harnesses is None:  # Idle children must not share the device with a harness.
            for _, runner in runners:
                runner.warm_up()
        plan = workspace.prepare(base, head, pools, selection, kind)
        measured = _measure(plan, runners)
    notes = list(plan.notes)
    if base and (fork := workspace.repository.merge_base(base.hash, head.hash if head else "HEAD")) != base.hash:
        advice = f"; to leave them out, compare with their merge base, {fork[:7]}" if fork else ""
        notes.append(f"Base has commits that head lacks{advice}.")
    return Report(
        kind=kind,
        source="local",
        revision="the working tree" if head is None else head.hash,
        head=head,
        base=base,
        notes=tuple(notes),
        uncovered=tuple(plan.uncovered),
        pools=measured,
    )


def measure_prepared(plan: RunPlan, devices: Sequence[Device]) -> tuple[PoolReport, ...]:
    return _measure(plan, [(device, Runners(device)) for device in devices])


def _measure(plan: RunPlan, runners: Sequence[tuple[Device, Runners]]) -> tuple[PoolReport, ...]:
    """Run each device's jobs, one device after another."""
    jobs = [job for work in plan.work.values() for job in work.jobs]
    if any(isinstance(job, HarnessJob) and job.task.harness.record for job in jobs):
        provide("recorder")
    with LiveProgress() as progress:
        return tuple(_measure_pool(plan, device, runner, progress) for device, runner in runners)


def _measure_pool(plan: RunPlan, device: Device, runners: Runners, progress: LiveProgress) -> PoolReport:
    work, label = plan.work[device.pool.key], device.pool.label
    results = list(work.results)
    progress.update(label, len(results), work.expected_results)
    if work.jobs and is_taken(device):
        progress.say(f"Another vkfarm is measuring on {label}, so the two take turns.")
    expected = len(results)
    for job in work.jobs:
        before = len(results)
        for result in _run(job, plan, device, runners, progress):
            results.append(result)
            progress.update(label, len(results), max(len(results), work.expected_results))
        expected += len(job.benchmarks) or len(results) - before
    return PoolReport(
        pool=device.pool, source="local", expected=expected, finished=len(results), results=tuple(results)
    )


def _run(job: Job, plan: RunPlan, device: Device, runners: Runners, progress: LiveProgress) -> Iterator[Result]:
    context = LocalContext(plan.modules, plan.archives, progress.say)
    with runners:
        for part in job.split(1):
            with device_lock(device):
                yield from runners.run(part, context)
