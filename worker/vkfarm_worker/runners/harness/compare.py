"""From two programs to a verdict for each of their rows.

One invocation of each side is one replicate, since the spread within an invocation understates that between two.
"""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from vkfarm.formats import Match, Row, match_rows
from vkfarm.model.result import Result, Samples, Verdict
from vkfarm.sources.harness import names
from vkfarm.sources.harness.task import HarnessTask
from vkfarm.stats import stopping
from vkfarm.stats.ordering import mirrored_orders
from vkfarm.util.text import count
from vkfarm_worker.runners.harness.program import HarnessOutput, ProgramError

ALONE = 3
"""The invocations that time a head with nothing to be compared with."""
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
        """A row that once had no time stays so."""
        if row is None or row.us is None:
            return row
        return self.output.rows.get(row.name) or _ABSENT.model_copy(update={"name": row.name})


@dataclass
class _RowState:
    name: str
    before: Row | None
    after: Row | None
    note: str
    found: list[Samples] = field(default_factory=list)
    confirming: list[Samples] | None = None
    times: list[float] = field(default_factory=list)
    """Head's, for when there turns out to be no base."""
    judgement: stopping.Judgement | None = None
    cut_short: bool = False
    """Base had a time at first, and then none. What was found until then stands."""

    @property
    def timed(self) -> bool:
        return bool(self.after and self.after.us)

    @property
    def paired(self) -> bool:
        return self.timed and bool(self.before and self.before.us)

    @property
    def open(self) -> bool:
        return self.paired and (self.judgement is None or self.judgement.verdict is Verdict.UNDECIDED)

    def follow(self, old: _Side, new: _Side) -> None:
        self.after = new.latest(self.after)
        if not old.fault and (before := old.latest(self.before)) and before.us:
            self.before = before
        elif self.paired:
            self.cut_short = True

    def take(self, rule: stopping.Rule) -> None:
        """Count the latest invocations. A change must show again in later ones, judged apart from the earlier."""
        if self.after is None or self.after.us is None:
            return
        self.times.append(self.after.us)
        if not self.open or self.cut_short or self.before is None or self.before.us is None:
            return
        samples = Samples(base=(self.before.us,), head=(self.after.us,))
        if self.confirming is None:
            self.found.append(samples)
            self.judgement = stopping.judge(self.found, rule)
            self.confirming = [] if stopping.needs_confirming(self.judgement.verdict) else None
        else:
            self.confirming.append(samples)
        if self.confirming is not None:
            self.judgement = stopping.conclude(self.found, self.confirming, rule)

    def wants(self, budgets_spent: float) -> bool:
        if self.cut_short:
            return False
        if not self.paired:
            return self.timed and len(self.times) < (ALONE if budgets_spent < 1 else 1)
        if self.confirming is None:
            return self.open and (not self.found or (budgets_spent < 1 and len(self.found) < stopping.MAX_REPLICATES))
        return self.open and budgets_spent < 2 and len(self.confirming) < stopping.MAX_REPLICATES


def compare_programs(
    task: HarnessTask,
    base: Program | ProgramError | None,
    head: Program | ProgramError,
    comparisons: int,
    clock: Callable[[], float] = time.monotonic,
    rng: random.Random | None = None,
) -> list[Result]:
    """At least one result. The harness counts once in `comparisons`, and its rows divide that share of the errors."""
    old, new = (_Side(fault=each) if isinstance(each, ProgramError) else _Side(each) for each in (base, head))
    for side in (old, new):
        side.invoke(first=True)  # It tells the rows and warms the device, and its times are not used.
    entries = [] if new.fault else _entries(task, old, new)
    rule = stopping.Rule(task.threshold, max(comparisons, 1) * max(sum(entry.paired for entry in entries), 1))
    start, rng = clock(), rng or random.Random()
    orders: list[list[int]] = []
    while not new.fault and any(entry.wants((clock() - start) / task.harness.budget) for entry in entries):
        orders = orders or mirrored_orders((0, 1), 2, rng)
        for arm in orders.pop():
            (old, new)[arm].invoke()
        for entry in entries:
            entry.follow(old, new)
            entry.take(rule)
    if new.fault:
        return _faulted(task, old.fault, new.fault)
    notes = [new.output.note, _about_base(old.fault)]
    results = [_result(task, entry, notes) for entry in entries]
    printed = {entry.name for entry in entries}
    for row in names.spelt_out(task.only, task.name):
        if row == names.WHOLE:  # As a bisection asks, when it follows a failed check.
            results.append(task.result(row, Verdict.NEW, "head builds, passes its check and runs", notes[1]))
        elif row not in printed:
            results.append(task.result(row, Verdict.UNSUPPORTED, "the program prints no such row", notes[1]))
    return results or task.whole(Verdict.UNSUPPORTED, "the program prints no row that --only matches")


def _entries(task: HarnessTask, old: _Side, new: _Side) -> list[_RowState]:
    matches: dict[str, Match] = {}
    wanted = set(names.selected_rows(task.only, task.name, [*old.output.rows, *new.output.rows]))
    for match in match_rows(list(old.output.rows.values()), list(new.output.rows.values())):
        known = [row.name for row in (match.after, match.before) if row]
        # A row whose parameters have changed is still found under the name that it had.
        if chosen := [name for name in known if name in wanted]:
            matches[chosen[0]] = match
    return [_RowState(name, *match) for name, match in matches.items()]


def _about_base(fault: ProgramError | None) -> str:
    return f"base {'is wrong' if fault.verdict is Verdict.WRONG else 'failed'}: {fault}" if fault else ""


def _faulted(task: HarnessTask, base: ProgramError | None, head: ProgramError) -> list[Result]:
    if base and base.excuses(head):
        return task.whole(Verdict.BROKEN, f"base has the same fault: {head}\n{head.log}".strip())
    otherwise = ", but with other complaints" if str(base) == str(head) else ""
    text = "; ".join(filter(None, [str(head), _about_base(base) + otherwise]))
    return task.whole(head.verdict, f"{text}\n{head.log}".strip())


def _result(task: HarnessTask, entry: _RowState, notes: list[str]) -> Result:
    before, after = entry.before, entry.after
    lost = bool(before and before.us)
    if after is None:
        return task.result(entry.name, Verdict.REMOVED, "head does not print this row", coverage_lost=lost)
    if after.state in ("unsupported", "skipped"):
        return task.result(entry.name, Verdict.UNSUPPORTED, after.reason or after.state, coverage_lost=lost)
    if not entry.timed:
        if before and (before.state, before.reason) == (after.state, after.reason):
            return task.result(entry.name, Verdict.BROKEN, f"base has the same fault: {after.reason}")
        return task.result(entry.name, Verdict.FAILED, after.reason)
    work = {"flops": after.flops, "bytes": after.bytes}
    if entry.cut_short and entry.open:
        return task.result(entry.name, Verdict.UNDECIDED, "base stopped giving a time before the verdict", *notes)
    if not entry.paired or entry.judgement is None:
        untimed = f"base has no time: {before.reason or before.state}" if before else ""
        times = [(each,) for each in entry.times]
        alone = {"head_us": stopping.typical(times), "samples": [Samples(head=each) for each in times]}
        return task.result(entry.name, Verdict.NEW, untimed, *notes, **alone, **work)
    judged, samples = entry.judgement, [*entry.found, *(entry.confirming or ())]
    doubt = f"no verdict after {count(len(samples), 'replicate')}"
    if entry.confirming is not None:
        doubt = "a change was seen, but further invocations did not confirm it"
    return task.result(
        entry.name,
        judged.verdict,
        *(entry.note, doubt if entry.open else "", *notes),
        **{name: getattr(judged, name) for name in ("change", "interval", "base_us", "head_us")},
        **work,
        samples=samples,
        conditions={"confirming_set_ups": len(entry.confirming)} if entry.confirming else {},
    )
