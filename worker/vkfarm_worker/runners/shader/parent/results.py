"""This module turns a finished `MeasurementTask` into results."""

from collections.abc import Iterator
from typing import Any

from vkfarm.model.classify import SideOutcome, base_gaps, classify, timed_verdict
from vkfarm.model.comparison import unchecked
from vkfarm.model.gap import Gap
from vkfarm.model.job import Arm
from vkfarm.model.result import Result, Verdict
from vkfarm.util.text import count
from vkfarm_worker.runners.shader.messages import Checked, ChildFault, ReplicateSeries
from vkfarm_worker.runners.shader.parent.measurement_task import MeasurementTask
from vkfarm_worker.sensors.base import summary

SIDE_OUTCOMES = {"wrong": SideOutcome.WRONG, "unsupported": SideOutcome.UNSUPPORTED, "unusable": SideOutcome.UNKNOWN}
"""Any other kind of fault is a failure."""
BASE_FAULTS = {"wrong": "base is wrong", "unsupported": "base is unsupported", "unusable": "base was not measured"}


def results_of(task: MeasurementTask) -> Iterator[Result]:
    measurement = task.measurement
    for place, arm in enumerate(measurement.arms, start=1 if measurement.base else 0):
        gaps = _gaps(task, arm, place)
        fields, notes = _faulted(task, arm, place) if place in task.faults else _timed(task, arm, place, gaps)
        fields |= {
            "detail": "; ".join(filter(None, [arm.note, *notes])),
            "engine": task.engine,
            "threshold": measurement.threshold,
            "gaps": [*gaps, *base_gaps(_base_outcome(task, arm), fields["verdict"])],
            "base_plan": _base_digest(task, arm),
            "head_plan": task.plans[place].digest,
            "flops": arm.flops,
            "bytes": arm.bytes,
            "undo": arm.undo,
        }
        for benchmark in arm.benchmarks:
            yield Result(benchmark=benchmark, **fields)


def _base_digest(task: MeasurementTask, arm: Arm) -> str | None:
    base = {"change": task.measurement.base, "first_check": arm.plan, "new_case": None}[arm.purpose]
    return base.digest if base else None


def _gaps(task: MeasurementTask, arm: Arm, place: int) -> list[Gap]:
    gaps = [*arm.gaps, *task.gaps]
    if task.measurement.base and 0 in task.faults and place not in task.faults:
        gaps += unchecked(arm.own_check.plan if arm.own_check else arm.plan, None)
    return list(dict.fromkeys(gaps))


def _outcome(fault: ChildFault | None) -> SideOutcome:
    return SIDE_OUTCOMES.get(fault.kind, SideOutcome.FAILED) if fault else SideOutcome.SOUND


def _base_outcome(task: MeasurementTask, arm: Arm) -> SideOutcome:
    if arm.purpose == "first_check":
        return _outcome(task.faults.get(0))
    return _outcome(task.faults.get(0)) if task.measurement.base and arm.purpose == "change" else SideOutcome.ABSENT


def _faulted(task: MeasurementTask, arm: Arm, place: int) -> tuple[dict[str, Any], list[str]]:
    fault = task.faults[place]
    base = task.faults.get(0) if task.measurement.base else None
    untouched = _base_digest(task, arm) == task.plans[place].digest
    classified = classify(_base_outcome(task, arm), _outcome(fault), same_fault=untouched)
    text = fault.text
    if classified.verdict is Verdict.BROKEN:
        text = f"base has the same fault: {text}"
    elif base and classified.verdict.is_new_fault:
        text += f"; {_about_base(base)}"
    elif task.measurement.base and fault.way == "value" and unchecked(task.plans[place], None):
        text += "; if the output is meant to change, give the kernel a `reference` and accept the run"
    return classified._asdict(), [f"{text}\n{fault.log}".strip()]


def _about_base(fault: ChildFault) -> str:
    return f"{BASE_FAULTS.get(fault.kind, 'base failed')}: {fault.text}"


def _timed(task: MeasurementTask, arm: Arm, place: int, gaps: list[Gap]) -> tuple[dict[str, Any], list[str]]:
    assert task.sampled
    faultless = task.faultless
    at = faultless.index(place)
    timing = task.sampled.timings[at]
    all_series = [task.found, task.sampled.series] if task.found else [task.sampled.series]
    samples = [samples for series in all_series for samples in series.replicates[at]]
    is_first_check = arm.purpose == "first_check"
    timed = Verdict.UNCHANGED if is_first_check else timed_verdict(timing.verdict, gaps)
    verdict = classify(_base_outcome(task, arm), SideOutcome.SOUND, timed=timed).verdict
    notes = []
    if task.measurement.base and 0 in task.faults:
        notes.append(_about_base(task.faults[0]))
    elif at and faultless[0]:
        notes.append(f"timed against {task.name(faultless[0])}, since {task.name(0)} has no time")
    if verdict is Verdict.UNDECIDED:
        unconfirmed = "a change was seen, but a fresh process did not confirm it"
        notes.append(unconfirmed if task.found else f"no verdict after {len(samples)} replicates")
    fields = timing.model_dump() | {
        "verdict": verdict,
        "samples": samples,
        "base_error": _error(task.checked[faultless[0]]) if at else None,
        "head_error": _error(task.checked[place]),
        "base_statistics": task.checked[faultless[0]].statistics if at else {},
        "head_statistics": task.checked[place].statistics,
        "conditions": {"cache": task.plans[place].cache, "queue_family": task.queue_family(place)}
        | _conditions(all_series, at),
    }
    return fields, [*notes, *task.checked[place].notes, *disturbances(all_series), *task.notes]


def _error(checked: Checked) -> float | None:
    return max((accuracy.largest for accuracy in checked.accuracy.values()), default=None)


def _conditions(all_series: list[ReplicateSeries], at: int) -> dict[str, float | str]:
    first, *again = all_series
    conditions = summary([reading for series in all_series for reading in series.readings])
    conditions |= {"repeats": first.repeats[at], "retaken": sum(len(series.discarded) for series in all_series)}
    for series in again:
        conditions |= {"confirming_set_ups": len(series.readings), "processes": f"{first.process}, {series.process}"}
    return conditions


def disturbances(all_series: list[ReplicateSeries]) -> Iterator[str]:
    discarded = [reading for series in all_series for reading in series.discarded]
    kept = [reading for series in all_series for reading in series.readings]
    if discarded:
        yield f"{count(len(discarded), 'replicate')} retaken ({summary(discarded)['disturbances']})"
    if disturbed := [reading for reading in kept if reading.disturbances]:
        yield f"{len(disturbed)} of {len(kept)} replicates kept though disturbed ({summary(disturbed)['disturbances']})"
