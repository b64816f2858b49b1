"""Pairs of instances become a pool's work: the measurements to take, and the results that need no device."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from vkfarm.errors import BenchmarkError, InputError, UnsupportedError, VkfarmError
from vkfarm.model import limits
from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.classify import SideOutcome, classify
from vkfarm.model.job import Arm, Measurement, ShaderJob
from vkfarm.model.result import Result, Verdict
from vkfarm.model.run import Selection
from vkfarm.sources.base import Work
from vkfarm.sources.suite.inheritance import InheritedLayout, inherit, with_tolerance
from vkfarm.sources.suite.kernel_case import Instance
from vkfarm.sources.suite.layout import tolerance
from vkfarm.sources.suite.pairing import Pair, SideInstance, attempt
from vkfarm.sources.suite.planner import CompiledPlan, SuitePlanner
from vkfarm.sources.suite.revert_override import revert_override
from vkfarm.util.text import shortened


class MissingBuildError(VkfarmError):
    """A stand-in for the compiler has no output for a build. That is no fault of the commit's."""


@dataclass(frozen=True)
class Sides:
    base: SuitePlanner | None
    head: SuitePlanner
    shared: bool = False
    """One manifest serves both: it may name what only one side's shaders declare, and its faults are not old ones."""


@dataclass(frozen=True)
class _PendingBenchmark:
    benchmark: BenchmarkName
    base: CompiledPlan | None
    head: CompiledPlan
    threshold: float
    notes: tuple[str, ...]
    undo: dict[str, Any] = field(default_factory=dict)


class WorkBuilder:
    """The builder turns pairs into work, and collects the modules that it needs."""

    def __init__(self, sides: Sides, selection: Selection, ranking: bool) -> None:
        self.modules: dict[str, bytes] = {}
        """The modules that the measurements need."""
        self._sides = sides
        self._selection = selection
        self._ranking = ranking
        self._deadline = 0.0
        # The plans of the case in hand, which `default` shares with the variant that it selects.
        self._heads: dict[
            tuple[Instance, SideInstance, bool], tuple[CompiledPlan | BenchmarkError, tuple[str, ...]]
        ] = {}
        self._bases: dict[tuple[Instance, str | None], CompiledPlan | BenchmarkError] = {}

    def work(self, cases: Iterable[list[Pair]]) -> Work:
        """Return the work for the pairs of each case. All builds are started before the first is waited for."""
        self._deadline = time.thread_time() + limits.PLANNING_SECONDS
        started = [self._started(pairs) for pairs in cases]
        results: list[Result] = []
        measurements: list[Measurement] = []
        started.reverse()
        while started:
            self._heads.clear()
            self._bases.clear()
            arms: dict[tuple[str, str], list[_PendingBenchmark]] = {}
            for outcome in map(self._settle, started.pop()):
                if isinstance(outcome, Result):
                    results.append(outcome)
                else:
                    arms.setdefault((outcome.base.digest if outcome.base else "", outcome.head.digest), []).append(
                        outcome
                    )
            groups = [list(arms.values())] if self._ranking and arms else [[arm] for arm in arms.values()]
            measurements.extend(map(self._measurement, groups))
        job = ShaderJob(measurements=tuple(measurements), engine=self._selection.engine)
        return Work([job] if measurements else [], results)

    def _check_time(self) -> None:
        """Refuse a suite that is slow to plan. A limit on each part of a manifest does not bound their product."""
        if time.thread_time() > self._deadline:
            limit = f"the limit of {limits.PLANNING_SECONDS:g} s of processor time"
            raise InputError(f"{self._sides.head.suite.name}: planning for one pool takes more than {limit}")

    def _started(self, pairs: list[Pair]) -> list[Pair]:
        for pair in pairs:
            self._check_time()
            self._start(self._sides.head, pair.head, on_base=False)
            self._start(self._sides.base, pair.base, on_base=True)
        return pairs

    @staticmethod
    def _start(planner: SuitePlanner | None, side: SideInstance, *, on_base: bool) -> None:
        if planner and isinstance(side, Instance):
            attempt(lambda: planner.start(side), on_base=on_base)  # A fault comes again when the plan is finished.

    def _head(
        self, instance: Instance, check_from: SideInstance, compared: bool
    ) -> tuple[CompiledPlan | BenchmarkError, tuple[str, ...]]:
        key = (instance, check_from, compared)
        if key not in self._heads:
            inherited = attempt(lambda: _inherited(instance, check_from, compared), on_base=False)
            if isinstance(inherited, BenchmarkError):
                return inherited, ()
            cache = self._selection.cache
            planned = attempt(lambda: self._sides.head.finish(instance, inherited.layout, cache), on_base=False)
            self._heads[key] = planned, inherited.notes
        return self._heads[key]

    def _base(self, pair: Pair) -> CompiledPlan | BenchmarkError | None:
        """Return base's plan in head's cache mode, since times in different modes cannot be compared."""
        planner, instance = self._sides.base, pair.base
        if not planner or not isinstance(instance, Instance):
            return instance if isinstance(instance, BenchmarkError) else None
        if instance is pair.head and attempt(lambda: self._same_modules(planner, instance), on_base=True) is True:
            return self._head(instance, pair.check_from, compared=True)[0]
        cache = self._selection.cache or (pair.head.recipe.cache if isinstance(pair.head, Instance) else None)
        if (instance, cache) not in self._bases:
            self._bases[instance, cache] = attempt(
                lambda: planner.finish(instance, instance.layout, cache), on_base=True
            )
        return self._bases[instance, cache]

    def _same_modules(self, base: SuitePlanner, instance: Instance) -> bool:
        before, after = (
            [module.identity for module in planner.modules(instance)] for planner in (base, self._sides.head)
        )
        return before == after

    def _settle(self, pair: Pair) -> Result | _PendingBenchmark:
        self._check_time()
        try:
            return self._compare(pair)
        except MissingBuildError as error:  # One side is never timed without the other.
            verdict = classify(SideOutcome.UNKNOWN, SideOutcome.UNKNOWN).verdict
            return Result(benchmark=pair.benchmark, verdict=verdict, detail=f"not measured: {error}")

    def _compare(self, pair: Pair) -> Result | _PendingBenchmark:
        base = self._base(pair)
        compared = isinstance(base, CompiledPlan) and (self._sides.shared or not base.undeclared)
        head, notes = (
            self._head(pair.head, pair.check_from, compared) if isinstance(pair.head, Instance) else (pair.head, ())
        )
        base, head = _fault_undeclared(base, head, self._sides.shared)
        if not isinstance(head, CompiledPlan):
            return self._unmeasured(pair, None if pair.new_variant else base, head)
        if isinstance(base, BenchmarkError):
            cause = "is unsupported here" if isinstance(base, UnsupportedError) else "does not build"
            notes = (f"base {cause}: {shortened(str(base).splitlines()[0], 300)}", *notes)
            return _PendingBenchmark(pair.benchmark, None, head, pair.threshold, notes)
        if pair.new_variant:
            notes = (f"the variant {pair.new_variant} is new, and is compared with base's default", *notes)
        if base is None or base.digest != head.digest or self._selection.all:
            return _PendingBenchmark(
                pair.benchmark, base, head, pair.threshold, notes, self._reverting_override(pair, base, head)
            )
        return Result(
            benchmark=pair.benchmark,
            verdict=Verdict.UNCHANGED,
            detail="; ".join(notes),
            threshold=pair.threshold,
            base_plan=base.digest,
            head_plan=head.digest,
            flops=head.flops,
            bytes=head.bytes,
        )

    def _reverting_override(self, pair: Pair, base: CompiledPlan | None, head: CompiledPlan) -> dict[str, Any]:
        """Return the keys of an override under which head's `default` has base's plan, if there is one."""
        before, after = pair.base, pair.head
        if base is None or base.digest == head.digest or not pair.benchmark.is_default:
            return {}
        if not isinstance(before, Instance) or not isinstance(after, Instance):
            return {}
        try:
            if (found := revert_override(before, after)) is None:
                return {}
            self._sides.head.start(found[1])
            planned, _ = self._head(found[1], before, compared=True)
        except (BenchmarkError, InputError, MissingBuildError):
            return {}
        return found[0] if isinstance(planned, CompiledPlan) and planned.digest == base.digest else {}

    def _unmeasured(
        self, pair: Pair, base: CompiledPlan | BenchmarkError | None, head: BenchmarkError | None
    ) -> Result:
        same_fault = (
            isinstance(base, BenchmarkError)
            and head is not None
            and _without_locations(base) == _without_locations(head)
        )
        verdict, coverage_lost = classify(
            _outcome(base), _outcome(head), same_fault=same_fault and not self._sides.shared
        )
        return Result(
            benchmark=pair.benchmark,
            verdict=verdict,
            detail=str(head or "head does not have this benchmark"),
            threshold=pair.threshold,
            coverage_lost=coverage_lost,
            base_plan=base.digest if isinstance(base, CompiledPlan) else None,
        )

    def _measurement(self, arms: list[list[_PendingBenchmark]]) -> Measurement:
        base = arms[0][0].base
        for planned in (*([base] if base else []), *(entries[0].head for entries in arms)):
            self.modules |= planned.modules
        return Measurement(
            base=base.plan if base else None,
            arms=tuple(map(_arm, arms)),
            threshold=min(entry.threshold for entries in arms for entry in entries),
        )


def _outcome(side: CompiledPlan | BenchmarkError | None) -> SideOutcome:
    if isinstance(side, BenchmarkError):
        return SideOutcome.UNSUPPORTED if isinstance(side, UnsupportedError) else SideOutcome.FAILED
    return SideOutcome.SOUND if side else SideOutcome.ABSENT


def _arm(entries: list[_PendingBenchmark]) -> Arm:
    head = entries[0].head
    return Arm(
        benchmarks=tuple(entry.benchmark for entry in entries),
        plan=head.plan,
        flops=head.flops,
        bytes=head.bytes,
        undo=entries[0].undo,
        note="; ".join(dict.fromkeys(note for entry in entries for note in entry.notes)),
    )


def _inherited(instance: Instance, check_from: SideInstance, compared: bool) -> InheritedLayout:
    own = instance.layout
    if check_from is None:
        return InheritedLayout(own)
    allowed: float | BenchmarkError | None = None
    if isinstance(check_from, Instance):
        theirs = attempt(lambda: check_from.layout, on_base=True)
        if not isinstance(theirs, BenchmarkError):
            return inherit(theirs, own, compared)
        allowed = attempt(lambda: tolerance(check_from.recipe, check_from.scope), on_base=True)
    note = "base's manifest cannot describe this case, so head's reference was used with base's tolerance"
    return InheritedLayout(with_tolerance(own, None if isinstance(allowed, BenchmarkError) else allowed), (note,))


def _fault_undeclared(
    base: CompiledPlan | BenchmarkError | None, head: CompiledPlan | BenchmarkError | None, shared: bool
) -> tuple[CompiledPlan | BenchmarkError | None, CompiledPlan | BenchmarkError | None]:
    """Make a fault of each name that no shader declares. Under one manifest, it is enough that one side does."""
    if (
        shared
        and isinstance(base, CompiledPlan)
        and isinstance(head, CompiledPlan)
        and (base.undeclared or head.undeclared)
    ):
        both = base.undeclared.keys() & head.undeclared.keys()
        base, head = (
            replace(side, undeclared={name: side.undeclared[name] for name in sorted(both)}) for side in (base, head)
        )
    base, head = (
        BenchmarkError("\n".join(list(side.undeclared.values())[:20]))
        if isinstance(side, CompiledPlan) and side.undeclared
        else side
        for side in (base, head)
    )
    return base, head


def _without_locations(fault: BenchmarkError) -> list[str]:
    """Return a fault's text without its files, lines and warnings, which an unrelated edit may move."""
    lines = (line for line in str(fault).splitlines() if ": warning: " not in line and not line.endswith("generated."))
    return [re.sub(r"^.*?:\d+: (?=error: )", "", line) for line in lines]
