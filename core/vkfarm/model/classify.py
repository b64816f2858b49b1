"""The one rule that turns the outcomes of base and head into a verdict."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from vkfarm.model.gap import NO_BASE, Gap
from vkfarm.model.result import Verdict


class SideOutcome(Enum):
    """What became of a benchmark on one side, base or head."""

    ABSENT = auto()
    """The side does not have the benchmark."""
    UNSUPPORTED = auto()
    FAILED = auto()
    WRONG = auto()
    UNKNOWN = auto()
    """The side could not be measured, through no fault of its own."""
    SOUND = auto()


class Classification(NamedTuple):
    verdict: Verdict
    coverage_lost: bool = False


def classify(
    base: SideOutcome, head: SideOutcome, *, same_fault: bool = False, timed: Verdict = Verdict.UNDECIDED
) -> Classification:
    """Return the verdict for a benchmark, from what became of it on each side.

    `same_fault` says that the change did not touch the benchmark, so that head's fault is base's too.
    `timed` is the verdict on the two sides' times, and counts only when both sides are sound.
    """
    if head is SideOutcome.ABSENT:
        return Classification(Verdict.REMOVED, coverage_lost=base is SideOutcome.SOUND)
    if head is SideOutcome.UNSUPPORTED:
        return Classification(Verdict.UNSUPPORTED, coverage_lost=base is SideOutcome.SOUND)
    if head in (SideOutcome.WRONG, SideOutcome.FAILED):
        own = Verdict.WRONG if head is SideOutcome.WRONG else Verdict.FAILED
        return Classification(Verdict.BROKEN if same_fault else own)
    if SideOutcome.UNKNOWN in (base, head):
        return Classification(Verdict.UNDECIDED)
    return Classification(timed if base is SideOutcome.SOUND else Verdict.NEW)


def base_gaps(base: SideOutcome, verdict: Verdict) -> list[Gap]:
    """Return the gap of a head that ran beside a base that is at fault. Head may be wrong, but is not the first."""
    faulty = base in (SideOutcome.FAILED, SideOutcome.WRONG)
    return [NO_BASE] if faulty and verdict.needs_no_base else []


def timed_verdict(verdict: Verdict, gaps: Iterable[Gap]) -> Verdict:
    """Return the verdict on two times. A head that does other work than base is `new`, however long it takes."""
    return Verdict.NEW if any(gap.kind.spoils_timing for gap in gaps) else verdict
