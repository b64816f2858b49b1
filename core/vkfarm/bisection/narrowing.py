"""Narrowing follows one benchmark on one pool through a range of commits."""

from collections.abc import Callable, Mapping, Sequence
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

    def found(self) -> Found:
        return self._measured(Span(0, self._last))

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

    def _suspect(self, result: Result) -> bool:
        """Return whether a comparison is worth following. An undecided one is, if it leans towards slower."""
        if self._sought == Verdict.WRONG or result.verdict == self._sought or result.verdict.is_no_slower:
            return result.verdict == self._sought
        self._undecided += 1
        return (result.change or 0) > (result.threshold or 0) / 2

    def _measured(self, span: Span) -> Found:
        """Return the steps in a span, after a look at its two ends."""
        if (result := self._answer(span)) is None:
            return self._ask(span, span)
        if not self._suspect(result):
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

    def _inside(self, span: Span) -> Found:
        base, head = span
        while (middle := self._middle(Span(base, head))) is not None:
            if self._digest_at(middle) == self._digest_at(base):
                base = middle
            elif self._digest_at(middle) == self._digest_at(head):
                head = middle
            elif (first_half := self._answer(Span(base, middle))) is None:
                return self._ask(Span(base, middle), Span(base, head))
            elif not self._suspect(first_half):
                base = middle  # The change must lie in the second half, so that need not be compared.
            elif self._sought == Verdict.WRONG:
                head = middle
            else:
                return self._measured(Span(base, middle)) + self._measured(Span(middle, head))
        return self._neighbours(Span(base, head))

    def _middle(self, span: Span) -> int | None:
        """Return the commit nearest to the middle that can run."""
        inner = sorted(range(span.base + 1, span.head), key=lambda place: abs(2 * place - span.base - span.head))
        return next((place for place in inner if self._digest_at(place) not in self._unusable), None)

    def _neighbours(self, span: Span) -> Found:
        """Judge two commits between which nothing can run. Only their own comparison puts the blame on a commit."""
        if (result := self._answer(span)) is None:
            return self._ask(span, span)
        if not self._suspect(result):
            return []
        step = RangeComparison("culprit", span, result)
        if result.verdict != self._sought:
            return [replace(step, finding="undecided", detail="the comparison was too noisy")]
        if span.head - span.base > 1:
            return [replace(step, finding="several", detail="all but the last do not build or run")]
        return [step]


def unexplained(overall: Result, steps: Sequence[RangeComparison]) -> bool:
    """Return whether the range is slower by more than its steps explain, at the far end of every interval."""
    if not overall.interval or not all(step.result and step.result.interval for step in steps):
        return False
    rest = 1 + overall.interval[0]
    for step in steps:
        assert step.result and step.result.interval
        rest /= 1 + step.result.interval[1]
    return rest - 1 > (overall.threshold or 0)
