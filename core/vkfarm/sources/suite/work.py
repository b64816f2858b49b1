"""A pool's work: the measurements to take, and the results that need no device."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from vkfarm.errors import InputError, VkfarmError
from vkfarm.model import limits
from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.classify import SideOutcome, classify
from vkfarm.model.faults import Fault, Unsupported
from vkfarm.model.job import Arm, Measurement, ShaderJob
from vkfarm.model.result import Result, Verdict
from vkfarm.model.run import Selection
from vkfarm.sources.base import Work
from vkfarm.sources.suite.inheritance import Inherited, inherit, with_tolerance
from vkfarm.sources.suite.kernel_case import Instance
from vkfarm.sources.suite.layout import tolerance
from vkfarm.sources.suite.pairing import Pair, Side, attempt
from vkfarm.sources.suite.planner import Planned, SuitePlanner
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
class _Entry:
    benchmark: BenchmarkName
    base: Planned | None
    head: Planned
    threshold: float
    notes: tuple[str, ...]
    undo: dict[str, Any] = field(default_factory=dict)


class WorkBuilder:
    """Turns pairs into work."""

    def __init__(self, sides: Sides, selection: Selection, ranking: bool) -> None:
        self.modules: dict[str, bytes] = {}
        """Those that the measurements need."""
        self._sides = sides
        self._selection = selection
        self._ranking = ranking
        self._deadline = 0.0
        # The plans of the case in hand, which `default` shares with the variant that it selects.
        self._heads: dict[tuple[Instance, Side, bool], tuple[Planned | Fault, tuple[str, ...]]] = {}
        self._bases: dict[tuple[Instance, str | None], Planned | Fault] = {}

    def work(self, problems: Iterable[list[Pair]]) -> Work:
        """All builds are started before the first is waited for."""
        self._deadline = time.thread_time() + limits.PLANNING_SECONDS
        started = [self._started(pairs) for pairs in problems]
        results: list[Result] = []
        measurements: list[Measurement] = []
        started.reverse()
        while started:
            self._heads.clear()
            self._bases.clear()
            arms: dict[tuple[str, str], list[_Entry]] = {}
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
        """Each part of a manifest has its limit, but their product needs one too."""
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
    def _start(planner: SuitePlanner | None, side: Side, *, on_base: bool) -> None:
        if planner and isinstance(side, Instance):
            attempt(lambda: planner.start(side), on_base=on_base)  # A fault comes again when the plan is finished.

    def _head(self, draft: Instance, rules: Side, compared: bool) -> tuple[Planned | Fault, tuple[str, ...]]:
        key = (draft, rules, compared)
        if key not in self._heads:
            inherited = attempt(lambda: _inherited(draft, rules, compared), on_base=False)
            if isinstance(inherited, Fault):
                return inherited, ()
            cache = self._selection.cache
            planned = attempt(lambda: self._sides.head.finish(draft, inherited.layout, cache), on_base=False)
            self._heads[key] = planned, inherited.notes
        return self._heads[key]

    def _base(self, pair: Pair) -> Planned | Fault | None:
        """Base is timed in head's cache mode, since times in different modes cannot be compared."""
        planner, draft = self._sides.base, pair.base
        if not planner or not isinstance(draft, Instance):
            return draft if isinstance(draft, Fault) else None
        if draft is pair.head and attempt(lambda: self._same_modules(planner, draft), on_base=True) is True:
            return self._head(draft, pair.rules, compared=True)[0]
        cache = self._selection.cache or (pair.head.recipe.cache if isinstance(pair.head, Instance) else None)
        if (draft, cache) not in self._bases:
            self._bases[draft, cache] = attempt(lambda: planner.finish(draft, draft.layout, cache), on_base=True)
        return self._bases[draft, cache]

    def _same_modules(self, base: SuitePlanner, draft: Instance) -> bool:
        before, after = ([module.identity for module in each.modules(draft)] for each in (base, self._sides.head))
        return before == after

    def _settle(self, pair: Pair) -> Result | _Entry:
        self._check_time()
        try:
            return self._compare(pair)
        except MissingBuildError as error:  # One side is never timed without the other.
            verdict = classify(SideOutcome.UNKNOWN, SideOutcome.UNKNOWN).verdict
            return Result(benchmark=pair.benchmark, verdict=verdict, detail=f"not measured: {error}")

    def _compare(self, pair: Pair) -> Result | _Entry:
        base = self._base(pair)
        compared = isinstance(base, Planned) and (self._sides.shared or not base.strays)
        head, notes = (
            self._head(pair.head, pair.rules, compared) if isinstance(pair.head, Instance) else (pair.head, ())
        )
        base, head = _without_strays(base, head, self._sides.shared)
        if not isinstance(head, Planned):
            return self._unmeasured(pair, None if pair.new_variant else base, head)
        if isinstance(base, Fault):
            cause = "is unsupported here" if isinstance(base, Unsupported) else "does not build"
            notes = (f"base {cause}: {shortened(str(base).splitlines()[0], 300)}", *notes)
            return _Entry(pair.benchmark, None, head, pair.threshold, notes)
        if pair.new_variant:
            notes = (f"the variant {pair.new_variant} is new, and is compared with base's default", *notes)
        if base is None or base.digest != head.digest or self._selection.all:
            return _Entry(pair.benchmark, base, head, pair.threshold, notes, self._undo(pair, base, head))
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

    def _undo(self, pair: Pair, base: Planned | None, head: Planned) -> dict[str, Any]:
        """The keys of an override under which head's `default` has base's plan, if there are such."""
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
        except (Fault, InputError, MissingBuildError):
            return {}
        return found[0] if isinstance(planned, Planned) and planned.digest == base.digest else {}

    def _unmeasured(self, pair: Pair, base: Planned | Fault | None, head: Fault | None) -> Result:
        same_fault = isinstance(base, Fault) and head is not None and _gist(base) == _gist(head)
        verdict, coverage_lost = classify(
            _outcome(base), _outcome(head), same_fault=same_fault and not self._sides.shared
        )
        return Result(
            benchmark=pair.benchmark,
            verdict=verdict,
            detail=str(head or "head does not have this benchmark"),
            threshold=pair.threshold,
            coverage_lost=coverage_lost,
            base_plan=base.digest if isinstance(base, Planned) else None,
        )

    def _measurement(self, arms: list[list[_Entry]]) -> Measurement:
        base = arms[0][0].base
        for planned in (*([base] if base else []), *(entries[0].head for entries in arms)):
            self.modules |= planned.modules
        return Measurement(
            base=base.plan if base else None,
            arms=tuple(map(_arm, arms)),
            threshold=min(entry.threshold for entries in arms for entry in entries),
        )


def _outcome(side: Planned | Fault | None) -> SideOutcome:
    if isinstance(side, Fault):
        return SideOutcome.UNSUPPORTED if isinstance(side, Unsupported) else SideOutcome.FAILED
    return SideOutcome.SOUND if side else SideOutcome.ABSENT


def _arm(entries: list[_Entry]) -> Arm:
    head = entries[0].head
    return Arm(
        benchmarks=tuple(entry.benchmark for entry in entries),
        plan=head.plan,
        flops=head.flops,
        bytes=head.bytes,
        undo=entries[0].undo,
        note="; ".join(dict.fromkeys(note for entry in entries for note in entry.notes)),
    )


def _inherited(draft: Instance, rules: Side, compared: bool) -> Inherited:
    own = draft.layout
    if rules is None:
        return Inherited(own)
    allowed: float | Fault | None = None
    if isinstance(rules, Instance):
        theirs = attempt(lambda: rules.layout, on_base=True)
        if not isinstance(theirs, Fault):
            return inherit(theirs, own, compared)
        allowed = attempt(lambda: tolerance(rules.recipe, rules.scope), on_base=True)
    note = "base's manifest cannot describe this case, so head's reference was used with base's tolerance"
    return Inherited(with_tolerance(own, None if isinstance(allowed, Fault) else allowed), (note,))


def _without_strays(
    base: Planned | Fault | None, head: Planned | Fault | None, shared: bool
) -> tuple[Planned | Fault | None, Planned | Fault | None]:
    """Makes a fault of each name that no shader declares. Under one manifest, one side that declares it is enough."""
    if shared and isinstance(base, Planned) and isinstance(head, Planned) and (base.strays or head.strays):
        both = base.strays.keys() & head.strays.keys()
        base, head = (replace(side, strays={name: side.strays[name] for name in sorted(both)}) for side in (base, head))
    base, head = (
        Fault("\n".join(list(side.strays.values())[:20])) if isinstance(side, Planned) and side.strays else side
        for side in (base, head)
    )
    return base, head


def _gist(fault: Fault) -> list[str]:
    """A fault without its files, lines and warnings, which an unrelated edit may move."""
    lines = (line for line in str(fault).splitlines() if ": warning: " not in line and not line.endswith("generated."))
    return [re.sub(r"^.*?:\d+: (?=error: )", "", line) for line in lines]
