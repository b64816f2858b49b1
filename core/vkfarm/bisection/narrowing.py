"""Narrowing follows one benchmark on one pool through a range of commits."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from vkfarm.model.result import Result, Verdict
from vkfarm.report.searches import StepFinding

MOST_COMPARISONS = 64
"""The limit is for one benchmark on one pool. A step among a thousand commits takes about fifteen."""


class Span(NamedTuple):
    """A span is two places in the range, where 0 is the good commit."""

    base: int
    head: int


@dataclass(frozen=True)
class RangeComparison:
    finding: StepFinding
    span: Span
    result: Result | None
    """The result for the span's two ends, if they were compared."""
    detail: str = ""


Found = list[RangeComparison | Span]
"""A bare span is a comparison that must be made before more can be said."""


class Narrowing:
    """A narrowing replays the answers from the start, so that they are its only state.

    `digest_at` is equal for commits with equal plans, and empty for a commit that has no plan.
    """

    def __init__(
        self, last: int, sought: Verdict, digest_at: Callable[[int], str], answers: Mapping[Span, Result]
    ) -> None:
        self._last, self._sought, self._digest_at = last, sought, digest_at
        self._answers = {(digest_at(span.base), digest_at(span.head)): result for span, result in answers.items()}
        faulty = (
            head
            for (_, head), result in self._answers.items()
            if result.verdict.cannot_run and result.verdict != sought
        )
        self._unusable = {"", *faulty}
        self._at_limit = len(answers) >= MOST_COMPARISONS
        self._undecided = 0
        self._faster: list[Span] = []
        """These spans are faster as a whole, and have yet to be searched for a loss that the gain hides."""
        self._gains: dict[Span, Result] = {}
        self.found = self._search()

    def has_remainder(self) -> bool:
        """Return whether the range is slower than its steps and gains explain, at the far end of every interval."""
        steps = [step for step in self.found if isinstance(step, RangeComparison)]
        parts = [step.result for step in steps] + [
            gain
            for span, gain in self._gains.items()
            if not any(step.span.base <= span.base and span.head <= step.span.head for step in steps)
        ]
        overall = self._answer(Span(0, self._last))
        intervals = [part.interval for part in parts if part and part.interval]
        if not overall or not overall.interval or len(intervals) < len(parts):
            return False
        return (1 + overall.interval[0]) / math.prod(1 + high for _, high in intervals) - 1 > (overall.threshold or 0)

    def _search(self) -> Found:
        """Follow the slowdown first, so that the search of the gains cannot use up its comparisons."""
        found = self._measured(Span(0, self._last))
        if self._sought == Verdict.SLOWER and not any(isinstance(step, Span) for step in found):
            while self._faster:
                found += self._inside(self._faster.pop(), is_gain=True)
        return found

    def _answer(self, span: Span) -> Result | None:
        return self._answers.get((self._digest_at(span.base), self._digest_at(span.head)))

    def _ask(self, span: Span, within: Span) -> Found:
        if self._at_limit:
            return [
                RangeComparison(
                    "undecided", within, self._answer(within), f"{MOST_COMPARISONS} comparisons are the limit"
                )
            ]
        return [span]

    def _suspect(self, span: Span, result: Result) -> bool:
        """Return whether a comparison is worth following now. An undecided one is, if it leans towards slower."""
        if result.verdict == Verdict.FASTER:
            self._faster.append(span)
        if self._sought == Verdict.WRONG or result.verdict == self._sought or result.verdict.is_no_slower:
            return result.verdict == self._sought
        self._undecided += 1
        return (result.change or 0) > (result.threshold or 0) / 2

    def _measured(self, span: Span) -> Found:
        """Return the steps in a span, after a look at its two ends."""
        if (result := self._answer(span)) is None:
            return self._ask(span, span)
        if not self._suspect(span, result):
            return []
        undecided = self._undecided
        found = self._inside(span)
        if result.verdict != self._sought or not all(
            isinstance(step, RangeComparison) and step.finding == "gradual" for step in found
        ):
            return found
        if self._sought == Verdict.WRONG:
            return [
                RangeComparison("undecided", span, result, "the wrong output did not show again between two neighbours")
            ]
        if self._undecided > undecided:
            return [RangeComparison("undecided", span, result, "comparisons within them were too noisy")]
        return [RangeComparison("gradual", span, result)]

    def _inside(self, span: Span, *, is_gain: bool = False) -> Found:
        base, head = span
        while (middle := self._middle(Span(base, head))) is not None:
            if self._digest_at(middle) == self._digest_at(base):
                base = middle
            elif self._digest_at(middle) == self._digest_at(head):
                head = middle
            elif (first_half := self._answer(Span(base, middle))) is None:
                return self._ask(Span(base, middle), Span(base, head))
            elif not is_gain and not self._suspect(Span(base, middle), first_half):
                base = middle  # The change must lie in the second half, so that need not be compared.
            elif self._sought == Verdict.WRONG:
                head = middle
            else:
                return self._measured(Span(base, middle)) + self._measured(Span(middle, head))
        if is_gain and (gain := self._answer(span)):
            self._gains[Span(base, head)] = gain
            return []
        return self._neighbours(Span(base, head))

    def _middle(self, span: Span) -> int | None:
        """Return the commit nearest to the middle that can run."""
        inner = sorted(range(span.base + 1, span.head), key=lambda place: abs(2 * place - span.base - span.head))
        return next((place for place in inner if self._digest_at(place) not in self._unusable), None)

    def _neighbours(self, span: Span) -> Found:
        """Judge two commits between which nothing can run. Only their own comparison puts the blame on a commit."""
        if (result := self._answer(span)) is None:
            return self._ask(span, span)
        if not self._suspect(span, result):
            return []
        step = RangeComparison("culprit", span, result)
        if result.verdict != self._sought:
            return [replace(step, finding="undecided", detail="the comparison was too noisy")]
        if span.head - span.base > 1:
            return [replace(step, finding="several", detail="all but the last do not build or run")]
        return [step]
