"""Measurements, and the jobs that carry them to a device."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from vkfarm.model.plan import Plan
from vkfarm.model.record import Record
from vkfarm.sources.harness.task import HarnessTask

EngineName = Literal["kp", "vulkan"]


class Arm(Record):
    """A plan of head's. Benchmarks with equal plans, such as `default` and the variant it selects, share an arm."""

    benchmarks: tuple[str, ...]
    plan: Plan
    flops: float | None = None
    bytes: float | None = None
    note: str = ""
    """What planning has to say; it opens the result's detail."""
    undo: dict[str, Any] = {}
    """As in `Result`."""


class Measurement(Record):
    """Plans that are checked and timed together. Each benchmark of each arm gets one result.

    With a base there is one arm, judged against it. Without one, sound arms are `new`, and those after the first
    also get their change against the first: a ranking.
    """

    base: Plan | None = None
    arms: tuple[Arm, ...]
    threshold: float
    set_ups: int | None = None
    """A ranking that only screens takes exactly this many, whatever the stopping rule would say."""

    @property
    def plans(self) -> list[Plan]:
        return ([self.base] if self.base else []) + [arm.plan for arm in self.arms]

    @property
    def benchmarks(self) -> list[str]:
        return [benchmark for arm in self.arms for benchmark in arm.benchmarks]


class Job(Record):
    """A bounded slice of a run for one pool."""

    version: Literal[1] = 1
    measurements: tuple[Measurement, ...]
    comparisons: int
    """The measurements in the whole run, over all its pools, which share one error rate."""
    engine: EngineName | None = None
    harness: HarnessTask | None = None
    """A job with a harness has no measurements, and only a worker that has opted in may claim it."""

    @property
    def benchmarks(self) -> list[str]:
        return [benchmark for each in self.measurements for benchmark in each.benchmarks]

    def without(self, answered: set[str]) -> "Job":
        """What is left to do when these benchmarks have their results."""
        left = tuple(each for each in self.measurements if not answered.issuperset(each.benchmarks))
        return self.model_copy(update={"measurements": left})

    @property
    def modules(self) -> set[str]:
        """The digests of the SPIR-V that it needs."""
        return {step.spirv for each in self.measurements for plan in each.plans for step in plan.passes}


PLANS_IN_A_JOB = 40


def slice_into_jobs(
    measurements: Sequence[Measurement], comparisons: int, engine: EngineName | None, devices: int = 1
) -> Iterator[Job]:
    """Jobs small enough to keep every device of a pool busy, and to let urgent work in between."""
    share = sum(len(each.plans) for each in measurements) / max(devices, 1)
    room = share / max(1, math.ceil(share / PLANS_IN_A_JOB))  # Whole rounds, so that no device idles through the last.
    taken: list[Measurement] = []
    filled = 0
    for measurement in measurements:
        taken.append(measurement)
        filled += len(measurement.plans)
        if filled >= room:
            yield Job(measurements=tuple(taken), comparisons=comparisons, engine=engine)
            taken, filled = [], 0
    if taken:
        yield Job(measurements=tuple(taken), comparisons=comparisons, engine=engine)
