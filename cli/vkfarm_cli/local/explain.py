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
from vkfarm_worker.devices.compilers import CHIPS, compilers_for
from vkfarm_worker.devices.discovery import select_devices
from vkfarm_worker.devices.pipeline_stats import PipelineStats, pipeline_stats

EXTENSION = "VK_KHR_pipeline_executable_properties"


def compilers(filters: Sequence[str]) -> tuple[list[Device], list[str]]:
    """Return one device for each pool that has statistics to give, and notes on the others.

    Without filters, compilers that need no card stand in for the vendors whose cards this machine lacks.
    """
    cards = select_devices([])
    if filters:
        chips = [chip for chip in CHIPS if any(map(chip.matches, filters))]
        others = [text for text in filters if not any(chip.matches(text) for chip in CHIPS)]
        cards = [card for card in cards if any(map(card.pool.matches, filters))]
        cards += select_devices(others) if others else []
    else:
        chips = [chip for chip in CHIPS if chip.vendor not in {card.pool.vendor for card in cards}]
    found = compilers_for(chips)
    devices = list({device.pool.key: device for device in (*cards, *found.devices)}.values())
    supported = [device for device in devices if EXTENSION in device.pool.capabilities.extensions]
    notes = [f"{device.pool.label} gives no statistics." for device in devices if device not in supported]
    return supported, [*notes, *found.faults]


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
