"""Runs on this machine's own devices: the farm's planning and measuring, with no servers between them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from vkfarm.git.repository import Commit
from vkfarm.model.device import Device
from vkfarm.model.job import EngineName, Measurement, ShaderJob
from vkfarm.model.result import Result
from vkfarm.model.run import Selection
from vkfarm.planning.prepare import RunPlan
from vkfarm.report.model import PoolReport, Report
from vkfarm_cli.local.harness import prepare_with, run_harnesses
from vkfarm_cli.local.workspace import Workspace
from vkfarm_cli.render.progress import LiveProgress
from vkfarm_cli.toolchain.provision import provide
from vkfarm_worker.devices.discovery import select_devices
from vkfarm_worker.devices.locks import device_lock, is_taken
from vkfarm_worker.runners.shader.parent.measurer import Measurer


def local_devices(selection: Selection) -> list[Device]:
    """One device for each pool, with the programs that measuring on it needs."""
    provide("vulkan", "lavapipe", *(() if selection.engine == "vulkan" else ("kp",)))
    return list({device.pool.key: device for device in reversed(select_devices(selection.devices))}.values())[::-1]


def run_here(
    workspace: Workspace,
    base: Commit | None,
    head: Commit | None,
    selection: Selection,
    kind: Literal["compare", "bench"] = "compare",
    harnesses: Path | None = None,
) -> Report:
    provide("glslc")
    devices = local_devices(selection)
    pools = [device.pool for device in devices]
    if harnesses:
        preparation = prepare_with(harnesses, workspace, (base, head), pools, selection, kind)
    else:
        preparation = workspace.prepare(base, head, pools, selection, kind)
    notes = list(preparation.notes)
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
        uncovered=tuple(preparation.uncovered),
        pools=measure_prepared(preparation, devices, selection.engine),
    )


def measure_prepared(
    preparation: RunPlan, devices: Sequence[Device], engine: EngineName | None
) -> tuple[PoolReport, ...]:
    pools = []
    with LiveProgress() as progress:
        for device in devices:
            work = preparation.work[device.pool.key]
            results = list(work.results)
            expected = len(results) + sum(len(each.benchmarks) for each in work.measurements)
            progress.update(device.pool.label, len(results), expected)
            if work.measurements and is_taken(device):
                progress.say(f"Another vkfarm is measuring on {device.pool.label}, so the two take turns.")
            for result in measure(device, work.measurements, preparation.modules, preparation.comparisons, engine):
                results.append(result)
                progress.update(device.pool.label, len(results), expected)
            rows = list(run_harnesses(preparation, device, progress.say))
            results, expected = results + rows, expected + len(rows)
            pools.append(
                PoolReport(
                    pool=device.pool, source="local", expected=expected, finished=len(results), results=tuple(results)
                )
            )
    return tuple(pools)


def measure(
    device: Device,
    measurements: Sequence[Measurement],
    modules: Mapping[str, bytes],
    comparisons: int,
    engine: EngineName | None = None,
) -> Iterator[Result]:
    with Measurer(device) as measurer:
        for job in ShaderJob(measurements=tuple(measurements), comparisons=comparisons, engine=engine).split(1):
            with device_lock(device):
                yield from measurer.measure(job, modules)
