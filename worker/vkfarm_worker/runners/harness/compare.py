"""This module compares two programs, and gives a verdict for each of their rows.

One invocation of each side is one replicate, since the spread within an invocation understates that between two.
"""

import math
import random
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from vkfarm.formats import Match, Row, match_rows
from vkfarm.model.classify import SideOutcome, base_gaps, classify, timed_verdict
from vkfarm.model.gap import Gap, GapKind
from vkfarm.model.result import Result, Samples, Verdict
from vkfarm.sources.harness import names
from vkfarm.sources.harness.task import HarnessTask
from vkfarm.stats import stopping
from vkfarm.stats.ordering import mirrored_orders
from vkfarm.stats.sequential import SequentialTest, find_and_confirm
from vkfarm.util.text import count
from vkfarm_worker.runners.harness.program import HarnessOutput, ProgramError

ALONE = 3
"""A head that has nothing to be compared with is timed over this many invocations."""
_ABSENT = Row(name="", state="failed", reason="a later invocation did not print this row")


class Program(Protocol):
    def check(self) -> None: ...
    def invoke(self) -> HarnessOutput: ...


@dataclass
class _Side:
    program: Program | None = None
    fault: ProgramError | None = None
    output: HarnessOutput = field(default_factory=lambda: HarnessOutput({}))

    def invoke(self, *, first: bool = False) -> None:
        if self.program and not self.fault:
            try:
                if first:
                    self.program.check()
                self.output = self.program.invoke()
            except ProgramError as error:
                self.fault = error

    def latest(self, row: Row | None) -> Row | None:
        """Return the row as the latest invocation printed it. A row that once had no time stays so."""
        if row is None or row.us is None:
            return row
        return self.output.rows.get(row.name) or _ABSENT.model_copy(update={"name": row.name})


@dataclass
class _RowState:
    """This holds one row's latest state on each side, and its test."""

    name: str
    before: Row | None
    after: Row | None
    note: str
    test: SequentialTest
    times: list[float] = field(default_factory=list)
    """These are head's times, which are reported if base has none."""
    cut_short: bool = False
    """Base had a time at first, and then none. What was found until then stands."""

    @property
    def timed(self) -> bool:
        return bool(self.after and self.after.us)

    @property
    def paired(self) -> bool:
        return self.timed and bool(self.before and self.before.us)

    def follow(self, old: _Side, new: _Side) -> Samples | None:
        """Read the row from each side's latest invocation, and return its samples if its test still counts them."""
        self.after = new.latest(self.after)
        if not old.fault and (before := old.latest(self.before)) and before.us:
            self.before = before
        elif self.paired:
            self.cut_short = True
        if self.after is None or not self.after.us:
            return None
        self.times.append(self.after.us)
        if self.cut_short or not self.test.is_undecided or self.before is None or not self.before.us:
            return None
        return Samples(base=(self.before.us,), head=(self.after.us,))


@dataclass
class _HarnessExperiment:
    """This is two programs' `Experiment`. It has a test for each row."""

    old: _Side
    new: _Side
    rows: list[_RowState]
    budgets_spent: Callable[[], float]
    rng: random.Random
    tick: Callable[[str], None]
    _orders: list[list[int]] = field(default_factory=list)
    uses_fresh_processes = True

    @property
    def tests(self) -> list[SequentialTest]:
        return [row.test for row in self.rows]

    def requires_replicate(self) -> bool:
        wanted = ALONE if self.budgets_spent() < 1 else 1
        return not self.new.fault and any(row.timed and not row.paired and len(row.times) < wanted for row in self.rows)

    def can_afford(self, test: int) -> bool:
        """Finding a change may take one budget, and confirming it may run on to the end of a second."""
        row = self.rows[test]
        in_time = not row.test.finding or self.budgets_spent() < (1 if row.test.confirming is None else 2)
        return in_time and row.paired and not row.cut_short and not self.new.fault

    def take_replicate(self) -> list[Samples | None]:
        still_open = sum(row.paired and row.test.needs_replicate for row in self.rows)
        spent = f"{100 * self.budgets_spent():.0f} % of the budget spent"
        self.tick(f"{still_open} of {count(len(self.rows), 'row')} undecided, {spent}")
        self._orders = self._orders or mirrored_orders((0, 1), 2, self.rng)
        for arm in self._orders.pop():
            (self.old, self.new)[arm].invoke()
        return [row.follow(self.old, self.new) for row in self.rows]


def compare_programs(
    task: HarnessTask,
    base: Program | ProgramError | None,
    head: Program | ProgramError,
    comparisons: int,
    clock: Callable[[], float] = time.monotonic,
    rng: random.Random | None = None,
    tick: Callable[[str], None] = lambda _: None,
) -> list[Result]:
    """Return at least one result. The harness counts once in `comparisons`, and its rows divide that share.

    `tick` is told how far it has come before each replicate.
    """
    old, new = (_Side(fault=side) if isinstance(side, ProgramError) else _Side(side) for side in (base, head))
    for side in (old, new):
        side.invoke(first=True)  # It tells the rows and warms the device, and its times are not used.
    matches = {} if new.fault else _matches(task, old, new)
    pairs = sum(all(row and row.us for row in (match.before, match.after)) for match in matches.values())
    rule = stopping.Rule(task.threshold, max(comparisons, 1) * max(pairs, 1))
    states = [_RowState(name, *match, SequentialTest(rule)) for name, match in matches.items()]
    start = clock()

    def budgets_spent() -> float:
        return (clock() - start) / task.harness.budget

    find_and_confirm(_HarnessExperiment(old, new, states, budgets_spent, rng or random.Random(), tick))
    if new.fault:
        return faulted(task, old.fault, new.fault)
    notes = [new.output.note, about_base(old.fault)]
    lacks_base = bool(old.fault) or (task.base is not None and base is None and not task.is_first_check)
    return [*(_result(task, state, notes, lacks_base) for state in states), *unanswered(task, matches, notes[1])]


def unanswered(task: HarnessTask, answered: Collection[str], note: str) -> list[Result]:
    """Return a result for each row that `--only` names in vain, or one for the whole harness if there is no other."""
    results = []
    for row in names.spelt_out(task.only, task.name):
        if row == names.WHOLE:  # As a bisection asks, when it follows a failed check.
            results.append(task.result(row, Verdict.NEW, "head builds, passes its check and runs", note))
        elif row not in answered:
            results.append(task.result(row, Verdict.UNSUPPORTED, "the program prints no such row", note))
    if results or answered:
        return results
    return task.whole(Verdict.UNSUPPORTED, "the program prints no row that --only matches")


def _matches(task: HarnessTask, old: _Side, new: _Side) -> dict[str, Match]:
    matches: dict[str, Match] = {}
    wanted = set(names.selected_rows(task.only, task.name, [*old.output.rows, *new.output.rows]))
    for match in match_rows(list(old.output.rows.values()), list(new.output.rows.values())):
        known = [row.name for row in (match.after, match.before) if row]
        # A row whose parameters have changed is still found under the name that it had.
        if chosen := [name for name in known if name in wanted]:
            matches[chosen[0]] = match
    return matches


def about_base(fault: ProgramError | None) -> str:
    return f"base {'is wrong' if fault.outcome is SideOutcome.WRONG else 'failed'}: {fault}" if fault else ""


def faulted(task: HarnessTask, base: ProgramError | None, head: ProgramError) -> list[Result]:
    base_outcome = base.outcome if base else SideOutcome.UNKNOWN
    verdict = classify(base_outcome, head.outcome, same_fault=task.is_untouched).verdict
    if verdict is Verdict.BROKEN:
        return task.whole(verdict, f"base has the same fault: {head}\n{head.log}".strip())
    text = "; ".join(filter(None, [str(head), about_base(base)]))
    return task.whole(verdict, f"{text}\n{head.log}".strip(), gaps=base_gaps(base_outcome, verdict))


def _outcome(row: Row | None) -> SideOutcome:
    if row is None:
        return SideOutcome.ABSENT
    if row.state in ("unsupported", "skipped"):
        return SideOutcome.UNSUPPORTED
    return SideOutcome.SOUND if row.us else SideOutcome.FAILED


def other_problem(before: Row | None, after: Row | None) -> list[Gap]:
    """Return a gap if the two sides state different work for a row. Programs round what they print."""
    if not (before and after and before.flops and after.flops) or math.isclose(before.flops, after.flops, rel_tol=0.02):
        return []
    message = (
        f"Head's row does {after.flops:.3g} operations and base's did {before.flops:.3g}. "
        "Keep base's row, and give the new size a row with another name."
    )
    return [Gap(kind=GapKind.OTHER_PROBLEM, message=message)]


def _result(task: HarnessTask, state: _RowState, notes: list[str], lacks_base: bool) -> Result:
    before, after, test, judged = state.before, state.after, state.test, state.test.judgement
    interrupted = state.cut_short and state.paired and test.is_undecided
    head = _outcome(after)
    base = SideOutcome.FAILED if lacks_base and before is None else _outcome(before)
    base = SideOutcome.UNKNOWN if interrupted else head if task.is_first_check else base
    gaps = [*task.gaps, *other_problem(before, after)] if head is SideOutcome.SOUND else []
    timed = timed_verdict(judged.verdict if judged else Verdict.UNDECIDED, gaps)
    verdict, coverage_lost = classify(
        base, head, same_fault=task.is_untouched, timed=Verdict.UNCHANGED if task.is_first_check else timed
    )
    result = partial(
        task.result, state.name, verdict, coverage_lost=coverage_lost, gaps=[*gaps, *base_gaps(base, verdict)]
    )
    if after is None:
        return result("head does not print this row")
    if verdict is Verdict.UNSUPPORTED:
        return result(after.reason or after.state)
    if verdict.is_fault:
        return result(f"base has the same fault: {after.reason}" if verdict is Verdict.BROKEN else after.reason)
    if interrupted:
        return result("base stopped giving a time before the verdict", *notes)
    work = {"flops": after.flops, "bytes": after.bytes}
    if judged is None:
        untimed = f"base has no time: {before.reason or before.state}" if before else ""
        samples = [Samples(head=(us,)) for us in state.times]
        return result(
            untimed, *notes, head_us=stopping.typical([alone.head for alone in samples]), samples=samples, **work
        )
    why_undecided = f"no verdict after {count(len(test.replicates), 'replicate')}"
    if test.confirming is not None:
        why_undecided = "a change was seen, but further invocations did not confirm it"
    return result(
        *(state.note, why_undecided if test.is_undecided else "", *notes),
        **{name: getattr(judged, name) for name in ("change", "interval", "base_us", "head_us")},
        **work,
        samples=test.replicates,
        conditions={"confirming_set_ups": len(test.confirming)} if test.confirming else {},
    )
