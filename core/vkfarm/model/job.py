"""A job carries work to a device. A shader job's work is measurements of plans."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

from pydantic import AliasChoices, Field

from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.gap import Gap
from vkfarm.model.plan import Plan
from vkfarm.model.record import Record

EngineName = Literal["kp", "vulkan"]

PLANS_IN_A_JOB = 40


class OwnCheck(Record):
    """Head's plan under the check of its own manifest, which it must pass as well as base's."""

    plan: Plan
    gap: Gap | None = None
    """Where head expects other outputs than base, it may pass this check alone, and its result then has this gap."""


class Arm(Record):
    """A plan of head's. Benchmarks with equal plans, such as `default` and the variant it selects, share an arm."""

    benchmarks: tuple[str, ...]
    plan: Plan
    flops: float | None = None
    bytes: float | None = None
    note: str = ""
    """Planning's remark, which opens the result's detail."""
    undo: dict[str, Any] = {}
    """The keys of an override that reverts the change, which the result passes on."""
    purpose: Literal["change", "new_case", "first_check"] = "change"
    """For a new case, the measurement's base only gives the expected output. A first check is of base's own plan."""
    own_check: OwnCheck | None = None
    gaps: tuple[Gap, ...] = ()
    """The gaps that planning found."""


class Measurement(Record):
    """Plans that are checked and timed together. Each benchmark of each arm gets one result.

    With a base there is one arm, judged against it. Without one, sound arms are `new`, and those after the first
    also get their change against the first: a ranking.
    """

    base: Plan | None = None
    arms: tuple[Arm, ...]
    threshold: float
    replicates: int | None = Field(
        default=None, validation_alias=AliasChoices("set_ups", "replicates"), serialization_alias="set_ups"
    )
    """A ranking that only screens takes exactly this many replicates, whatever the stopping rule would say."""

    @property
    def plans(self) -> list[Plan]:
        return ([self.base] if self.base else []) + [arm.plan for arm in self.arms]

    @property
    def benchmarks(self) -> list[str]:
        return [benchmark for arm in self.arms for benchmark in arm.benchmarks]


class Job(Record):
    """A bounded part of a run for one pool. Each subclass has its own `kind`, by which a worker picks a runner."""

    version: Literal[1] = 1
    kind: str
    comparisons: int = 1
    """The number of comparisons in the whole run, over all its pools, which share one error rate."""

    @property
    @abstractmethod
    def kernels(self) -> set[str]:
        """Return the first parts of the names of the benchmarks that this job measures."""

    @property
    def benchmarks(self) -> list[str]:
        """Return the benchmarks that this job answers, or none if only running it tells them."""
        return []

    @property
    def expected_results(self) -> int:
        """Return the number of results to wait for. A job whose benchmarks are unknown counts as one until it ends."""
        return len(self.benchmarks) or 1

    @property
    def own_comparisons(self) -> int:
        """Return this job's share of `comparisons`."""
        return 1

    @property
    def modules(self) -> set[str]:
        """Return the digests of the SPIR-V modules that this job needs."""
        return set()

    def without(self, answered: set[str]) -> Self:
        """Return what is left to do when these benchmarks have their results."""
        return self

    def split(self, devices: int) -> Iterator[Self]:
        """Yield the same work as jobs that a pool of this many devices can share."""
        yield self

    def payload(self) -> dict[str, Any]:
        """Return the JSON that the database stores."""
        fields = self.model_dump(mode="json", exclude_defaults=True, by_alias=True)
        return fields | {"version": self.version, "kind": self.kind, "comparisons": self.comparisons}


class ShaderJob(Job):
    """A job that checks and times plans on one of the worker's own engines."""

    kind: Literal["shader"] = "shader"
    measurements: tuple[Measurement, ...]
    engine: EngineName | None = None

    @property
    def kernels(self) -> set[str]:
        return {BenchmarkName(benchmark).kernel for benchmark in self.benchmarks}

    @property
    def benchmarks(self) -> list[str]:
        return [benchmark for measurement in self.measurements for benchmark in measurement.benchmarks]

    @property
    def own_comparisons(self) -> int:
        return len(self.measurements)

    @property
    def modules(self) -> set[str]:
        plans = (plan for measurement in self.measurements for plan in measurement.plans)
        return {dispatch.spirv for plan in plans for dispatch in plan.passes}

    def without(self, answered: set[str]) -> Self:
        return self._with([left for left in self.measurements if not answered.issuperset(left.benchmarks)])

    def split(self, devices: int) -> Iterator[Self]:
        """Yield jobs small enough to keep every device of a pool busy, and to let urgent work in between."""
        share = sum(len(measurement.plans) for measurement in self.measurements) / max(devices, 1)
        room = share / max(1, math.ceil(share / PLANS_IN_A_JOB))  # Whole rounds, so that no device idles in the last.
        taken: list[Measurement] = []
        filled = 0
        for measurement in self.measurements:
            taken.append(measurement)
            filled += len(measurement.plans)
            if filled >= room:
                yield self._with(taken)
                taken, filled = [], 0
        if taken:
            yield self._with(taken)

    def _with(self, measurements: Sequence[Measurement]) -> Self:
        return self.model_copy(update={"measurements": tuple(measurements)})
