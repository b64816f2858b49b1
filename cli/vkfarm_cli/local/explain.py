"""This module asks what each compiler on this machine makes of two revisions. Nothing is dispatched or timed."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain

from vkfarm.model.device import Device
from vkfarm.model.job import Measurement
from vkfarm.model.plan import Plan
from vkfarm.model.result import Verdict
from vkfarm.planning.prepare import RunPlan
from vkfarm.report import explanation
from vkfarm.report.explanation import Explained
from vkfarm_worker.devices.discovery import select_devices
from vkfarm_worker.devices.pipeline_stats import PipelineStats, amd_compilers, pipeline_stats

EXTENSION = "VK_KHR_pipeline_executable_properties"


def compilers(filters: Sequence[str]) -> tuple[list[Device], list[str]]:
    """Return one device for each pool that has statistics to give, and notes on the others."""
    devices = list({device.pool.key: device for device in _selected(filters)}.values())
    supported = [device for device in devices if EXTENSION in device.pool.capabilities.extensions]
    notes = [f"{device.pool.label} gives no statistics." for device in devices if device not in supported]
    if not filters and not _has_amd(devices):
        notes.append("With Mesa's RADV installed (mesa-vulkan-drivers), AMD's compiler answers without an AMD card.")
    return supported, notes


def _selected(filters: Sequence[str]) -> list[Device]:
    """Return the devices that --device names. AMD's compilers count as devices, though they need no card."""
    usual = select_devices([])
    if not filters:
        return usual if _has_amd(usual) else usual + amd_compilers()
    amd = amd_compilers()
    others = [text for text in filters if not any(compiler.pool.matches(text) for compiler in amd)]
    named = select_devices(others) if others else []
    return named + [device for device in usual + amd if any(map(device.pool.matches, filters))]


def _has_amd(devices: Sequence[Device]) -> bool:
    return any(device.pool.vendor == "AMD" for device in devices)


def explain_prepared(preparation: RunPlan, devices: Sequence[Device]) -> list[Explained]:
    with ThreadPoolExecutor(4) as threads:
        return list(chain.from_iterable(threads.map(partial(_explain, preparation), devices)))


def _explain(preparation: RunPlan, device: Device) -> list[Explained]:
    work = preparation.work[device.pool.key]
    distinct = {_pipelines(plan): plan for measurement in work.measurements for plan in measurement.plans}
    stats = dict(zip(distinct, pipeline_stats(device, list(distinct.values()), preparation.modules), strict=True))
    explained = [Explained(result.benchmark, device, result.verdict, detail=result.detail) for result in work.results]
    for measurement in work.measurements:
        explained += _compiled(measurement, device, stats)
    return explained


def _pipelines(plan: Plan) -> str:
    """Return all that a compiler sees of a plan. Cases that differ only in sizes are compiled once."""
    unseen = {"passes": {"__all__": {"groups", "push_constants"}}}
    return plan.model_dump_json(include={"passes", "features", "extensions", "api_version"}, exclude=unseen)


def _compiled(measurement: Measurement, device: Device, stats: Mapping[str, PipelineStats]) -> list[Explained]:
    [arm] = measurement.arms
    base = stats[_pipelines(measurement.base)] if measurement.base else {}
    head = stats[_pipelines(arm.plan)]
    if isinstance(head, str):
        return [Explained(name, device, "refused", detail=head) for name in arm.benchmarks]
    state = Verdict.UNCHANGED if measurement.base == arm.plan else "changed" if measurement.base else Verdict.NEW
    detail = f"base has no statistics: {base}" if isinstance(base, str) else arm.note
    found = tuple(explanation.explain({} if isinstance(base, str) else base, head))
    return [Explained(name, device, state, found, detail) for name in arm.benchmarks]
