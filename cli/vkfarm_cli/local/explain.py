"""What each compiler on this machine makes of two revisions. Nothing is dispatched or timed."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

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


def compilers(texts: Sequence[str]) -> tuple[list[Device], list[str]]:
    """One device for each pool that has statistics to give, and notes on the others."""
    if texts:
        amd = amd_compilers()
        others = [text for text in texts if not any(each.pool.matches(text) for each in amd)]
        devices = select_devices(others) if others else []
        devices += [each for each in select_devices([]) if any(map(each.pool.matches, texts))]
        devices += [each for each in amd if any(map(each.pool.matches, texts))]
    else:
        devices = select_devices([])
        devices += [] if any(each.pool.vendor == "AMD" for each in devices) else amd_compilers()
    devices = list({each.pool.key: each for each in devices}.values())
    telling = [each for each in devices if EXTENSION in each.pool.capabilities.extensions]
    notes = [f"{each.pool.label} gives no statistics." for each in devices if each not in telling]
    if not texts and not any(each.pool.vendor == "AMD" for each in devices):
        notes.append("With Mesa's RADV installed (mesa-vulkan-drivers), AMD's compiler answers without an AMD card.")
    return telling, notes


def explain_prepared(preparation: RunPlan, devices: Sequence[Device]) -> list[Explained]:
    with ThreadPoolExecutor(4) as threads:
        return [each for part in threads.map(lambda device: _explain(preparation, device), devices) for each in part]


def _explain(preparation: RunPlan, device: Device) -> list[Explained]:
    work = preparation.work[device.pool.key]
    distinct = {_pipelines(plan): plan for each in work.measurements for plan in each.plans}
    answers = dict(zip(distinct, pipeline_stats(device, list(distinct.values()), preparation.modules), strict=True))
    settled = [Explained(each.benchmark, device, each.verdict, detail=each.detail) for each in work.results]
    return settled + [found for each in work.measurements for found in _compiled(each, device, answers)]


def _pipelines(plan: Plan) -> str:
    """All that a compiler sees of a plan. Cases that differ only in sizes are compiled once."""
    unseen = {"passes": {"__all__": {"groups", "push_constants"}}}
    return plan.model_dump_json(include={"passes", "features", "extensions", "api_version"}, exclude=unseen)


def _compiled(measurement: Measurement, device: Device, answers: Mapping[str, PipelineStats]) -> list[Explained]:
    [arm] = measurement.arms
    base = answers[_pipelines(measurement.base)] if measurement.base else {}
    head = answers[_pipelines(arm.plan)]
    if isinstance(head, str):
        return [Explained(name, device, "refused", detail=head) for name in arm.benchmarks]
    state = Verdict.UNCHANGED if measurement.base == arm.plan else "changed" if measurement.base else Verdict.NEW
    detail = f"base has no statistics: {base}" if isinstance(base, str) else arm.note
    found = tuple(explanation.explain({} if isinstance(base, str) else base, head))
    return [Explained(name, device, state, found, detail) for name in arm.benchmarks]
