"""Pairs of instances become a pool's work: the measurements to take, and the results that need no device."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from vkfarm.errors import BenchmarkError, InputError, UnsupportedError, VkfarmError
from vkfarm.model import limits
from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.classify import SideOutcome, classify
from vkfarm.model.comparison import unchecked
from vkfarm.model.gap import NEVER_COMPARED, NO_BASE, Gap, GapKind
from vkfarm.model.job import Arm, Measurement, OwnCheck, ShaderJob
from vkfarm.model.plan import Check
from vkfarm.model.result import Result, Verdict
from vkfarm.model.run import Selection
from vkfarm.sources.base import Work
from vkfarm.sources.suite import manifest_changes
from vkfarm.sources.suite.inheritance import InheritedLayout, inherit, with_limits
from vkfarm.sources.suite.kernel_case import Instance
from vkfarm.sources.suite.layout import stated_limits
from vkfarm.sources.suite.pairing import Pair, SideInstance, attempt
from vkfarm.sources.suite.planner import CompiledPlan, SuitePlanner
from vkfarm.sources.suite.revert_override import revert_override
from vkfarm.util.text import listed, shortened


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
    gaps: tuple[Gap, ...] = ()
    own_check: OwnCheck | None = None
    undo: dict[str, Any] = field(default_factory=dict)
    purpose: Literal["change", "new_case", "first_check"] = "change"

    @property
    def key(self) -> tuple[object, ...]:
        """Return what the benchmarks that share an arm have in common."""
        own = self.own_check.plan.digest if self.own_check else ""
        return self.base.digest if self.base else "", self.head.digest, own, self.purpose, self.gaps


class _Head(NamedTuple):
    """Head's plan under base's check, with what follows from the differences between the two manifests."""

    planned: CompiledPlan | BenchmarkError | None
    notes: tuple[str, ...] = ()
    gaps: tuple[Gap, ...] = ()
    own_check: OwnCheck | None = None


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
        self._heads: dict[tuple[Instance, SideInstance, bool], _Head] = {}
        self._bases: dict[tuple[Instance, str | None], CompiledPlan | BenchmarkError] = {}

    def work(self, cases: Iterable[list[Pair]], owes_check: Callable[[str], bool]) -> Work:
        """Return the work for the pairs of each case. All builds are started before the first is waited for.

        `owes_check` says of a plan's digest whether the pool should measure it even if it is unchanged.
        """
        self._deadline = time.thread_time() + limits.PLANNING_SECONDS
        started = [self._started(pairs) for pairs in cases]
        results: list[Result] = []
        measurements: list[Measurement] = []
        started.reverse()
        while started:
            self._heads.clear()
            self._bases.clear()
            arms: dict[tuple[object, ...], list[_PendingBenchmark]] = {}
            for pair in started.pop():
                outcome = self._settle(pair, owes_check)
                if isinstance(outcome, Result):
                    results.append(outcome)
                else:
                    arms.setdefault(outcome.key, []).append(outcome)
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

    def _head(self, instance: Instance, check_from: SideInstance, compared: bool) -> _Head:
        key = (instance, check_from, compared)
        if key not in self._heads:
            head = attempt(lambda: self._plan_head(instance, check_from, compared), on_base=False)
            self._heads[key] = _Head(head) if isinstance(head, BenchmarkError) else head
        return self._heads[key]

    def _plan_head(self, instance: Instance, check_from: SideInstance, compared: bool) -> _Head:
        inherited = _inherited(instance, check_from, compared)
        planned = self._sides.head.finish(instance, inherited.layout, self._selection.cache)
        if inherited.sides is None or not isinstance(check_from, Instance):
            return _Head(planned, inherited.notes)
        before, after = inherited.sides
        advice = manifest_changes.layout_advice(check_from, instance)
        gaps = manifest_changes.loosened(before, after)
        if compared:
            gaps += manifest_changes.other_problem(before, after, fits=inherited.fits, advice=advice)
            gaps += manifest_changes.precomputed(before, inherited.layout)
        own_check = None
        if manifest_changes.changes_check(before, after):
            own = self._sides.head.finish(instance, instance.layout, self._selection.cache)
            states_outputs = unchecked(planned.plan, None) and not unchecked(own.plan, None)
            may_replace = states_outputs or manifest_changes.changes_expectation(before, after)
            gap = manifest_changes.other_reference(advice) if may_replace else None
            own_check = OwnCheck(plan=own.plan, gap=gap) if own.digest != planned.digest else None
        return _Head(planned, inherited.notes, tuple(gaps), own_check)

    def _base(self, pair: Pair) -> CompiledPlan | BenchmarkError | None:
        """Return base's plan in head's cache mode, since times in different modes cannot be compared."""
        planner, instance = self._sides.base, pair.base
        if not planner or not isinstance(instance, Instance):
            return instance if isinstance(instance, BenchmarkError) else None
        if instance is pair.head and attempt(lambda: self._same_modules(planner, instance), on_base=True) is True:
            return self._head(instance, pair.check_from, compared=True).planned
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

    def _settle(self, pair: Pair, owes_check: Callable[[str], bool]) -> Result | _PendingBenchmark:
        self._check_time()
        try:
            return self._compare(pair, owes_check)
        except MissingBuildError as error:  # One side is never timed without the other.
            verdict = classify(SideOutcome.UNKNOWN, SideOutcome.UNKNOWN).verdict
            gap = Gap(kind=GapKind.NOT_RUN, message=str(error))
            return Result(benchmark=pair.benchmark, verdict=verdict, detail=f"not measured: {error}", gaps=(gap,))

    def _compare(self, pair: Pair, owes_check: Callable[[str], bool]) -> Result | _PendingBenchmark:
        base = self._base(pair)
        compared = isinstance(base, CompiledPlan) and (self._sides.shared or not base.undeclared)
        found = (
            self._head(pair.head, pair.check_from, compared) if isinstance(pair.head, Instance) else _Head(pair.head)
        )
        base, head = _fault_undeclared(base, found.planned, self._sides.shared)
        if not isinstance(head, CompiledPlan):
            return self._unmeasured(pair, None if pair.new_variant else base, head)
        gaps = (*found.gaps, *manifest_changes.raised_threshold(pair.threshold, pair.head_threshold))
        gaps += tuple(manifest_changes.made_robust(pair.check_from, pair.head))
        pending = _PendingBenchmark(pair.benchmark, None, head, pair.threshold, found.notes, gaps, found.own_check)
        if not isinstance(base, CompiledPlan):
            return self._without_base(pair, pending, base)
        if pair.new_variant:
            note = f"the variant {pair.new_variant} is new, and is compared with base's default"
            pending = replace(pending, notes=(note, *pending.notes))
        if base.digest != head.digest or found.own_check or self._selection.all:
            gaps = (*gaps, *self._untimed_work(pair, base, head))
            if base.digest != head.digest:
                gaps = (*gaps, *_unchecked(pending, base))
            return replace(pending, base=base, gaps=gaps, undo=self._reverting_override(pair, base, head))
        if owes_check(head.digest):
            gaps = (*gaps, NEVER_COMPARED) if _unchecked(pending, None) else gaps
            return replace(pending, purpose="first_check", gaps=gaps)
        return Result(
            benchmark=pair.benchmark,
            verdict=Verdict.UNCHANGED,
            detail="; ".join(pending.notes),
            threshold=pair.threshold,
            gaps=gaps,
            base_plan=base.digest,
            head_plan=head.digest,
            flops=head.flops,
            bytes=head.bytes,
        )

    def _without_base(self, pair: Pair, pending: _PendingBenchmark, fault: BenchmarkError | None) -> _PendingBenchmark:
        """Return the work for a benchmark that base lacks or cannot run."""
        if self._sides.base is None:
            return pending
        if fault:
            unsupported = isinstance(fault, UnsupportedError)
            cause = "is unsupported here" if unsupported else "does not build"
            notes = (f"base {cause}: {shortened(str(fault).splitlines()[0], 300)}", *pending.notes)
            pending = replace(pending, notes=notes, gaps=pending.gaps if unsupported else (*pending.gaps, NO_BASE))
        elif _unchecked(pending, None) and (witness := self._base_on_new_case(pair)):
            notes = ("the case is new and has no reference, so base's shader gives its expected output", *pending.notes)
            pending = replace(pending, base=witness, notes=notes, purpose="new_case")
        return replace(pending, gaps=(*pending.gaps, *_unchecked(pending, pending.base)))

    def _base_on_new_case(self, pair: Pair) -> CompiledPlan | None:
        planner, instance = self._sides.base, pair.check_from
        if not (planner and isinstance(instance, Instance) and instance.serves):
            return None
        self._start(planner, instance, on_base=True)
        planned = self._base(replace(pair, base=instance))
        return planned if isinstance(planned, CompiledPlan) and not planned.undeclared else None

    def _untimed_work(self, pair: Pair, base: CompiledPlan, head: CompiledPlan) -> list[Gap]:
        """Return a gap if head has an untimed pass that base lacks, or edits one along with the timed ones."""
        planner, before, after = self._sides.base, pair.base, pair.head
        if not (planner and isinstance(before, Instance) and isinstance(after, Instance)):
            return []
        if all(step.timed for step in head.plan.passes):
            return []
        old = list(zip(base.plan.passes, planner.source_digests(before), strict=True))
        spare = [(step.spirv, source) for step, source in old if not step.timed]
        timed_before, timed_after = ([step for step in side.plan.passes if step.timed] for side in (base, head))
        if timed_before == timed_after and len(head.plan.passes) <= len(base.plan.passes):
            return []
        paths = []
        sources = self._sides.head.source_digests(after)
        for step, source, resolved in zip(head.plan.passes, sources, after.passes, strict=True):
            if not step.timed:
                if known := next((entry for entry in spare if step.spirv == entry[0] or source == entry[1]), None):
                    spare.remove(known)
                else:
                    paths.append(resolved.build.path)
        message = (
            f"Head has untimed work that base lacks, in {listed(paths)}. "
            "Remove `timed = false` from that pass, or edit an untimed pass in a commit of its own."
        )
        return [Gap(kind=GapKind.UNTIMED_WORK, message=message)] if paths else []

    def _is_untouched(self, pair: Pair) -> bool:
        """Return whether a benchmark that has no plan has the same sources and the same manifest entry as in base."""
        planner, before, after = self._sides.base, pair.base, pair.head
        if not (planner and isinstance(before, Instance) and isinstance(after, Instance)):
            return True

        def described(side: SuitePlanner, instance: Instance) -> tuple[object, ...]:
            return instance.recipe, instance.parameters, instance.defines, side.source_digests(instance)

        return (
            attempt(lambda: described(planner, before) == described(self._sides.head, after), on_base=True) is not False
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
            planned = self._head(found[1], before, compared=True).planned
        except (BenchmarkError, InputError, MissingBuildError):
            return {}
        return found[0] if isinstance(planned, CompiledPlan) and planned.digest == base.digest else {}

    def _unmeasured(
        self, pair: Pair, base: CompiledPlan | BenchmarkError | None, head: BenchmarkError | None
    ) -> Result:
        suite = self._sides.head.suite
        if suite.is_external and _outcome(base) == _outcome(head) == SideOutcome.FAILED:
            causes = str(head) if str(base) == str(head) else f"in base, {base}\nin head, {head}"
            raise InputError(f"{suite.name}: {pair.benchmark} fits neither base nor head: {causes}")
        same_fault = isinstance(base, BenchmarkError) and str(base) == str(head) and self._is_untouched(pair)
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
        purpose=entries[0].purpose,
        own_check=entries[0].own_check,
        gaps=entries[0].gaps,
        note="; ".join(dict.fromkeys(note for entry in entries for note in entry.notes)),
    )


def _inherited(instance: Instance, check_from: SideInstance, compared: bool) -> InheritedLayout:
    own = instance.layout
    if check_from is None:
        return InheritedLayout(own)
    allowed: Check | BenchmarkError = Check()
    if isinstance(check_from, Instance):
        theirs = attempt(lambda: check_from.layout, on_base=True)
        if not isinstance(theirs, BenchmarkError):
            return inherit(theirs, own, compared)
        allowed = attempt(lambda: stated_limits(check_from.recipe, check_from.scope), on_base=True)
    note = "base's manifest cannot describe this case, so head's reference was used with base's tolerance"
    return InheritedLayout(with_limits(own, Check() if isinstance(allowed, BenchmarkError) else allowed), (note,))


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


def _unchecked(pending: _PendingBenchmark, base: CompiledPlan | None) -> list[Gap]:
    """Return the gap of a head that neither base's check nor its own holds to anything."""
    if pending.own_check and not unchecked(pending.own_check.plan, None):
        return []
    return unchecked(pending.head.plan, base.plan if base else None)
