"""How a run stands: what decides the colour of its comment and of its check."""

from enum import StrEnum

from vkfarm.record import Record
from vkfarm.report.headline import omissions
from vkfarm.report.model import Report, is_regression
from vkfarm.result import Result, Verdict


class Acceptance(Record):
    """Somebody with the right to has acknowledged a commit's regressions."""

    author: str
    reason: str


class Standing(StrEnum):
    """The first that applies."""

    REFUSED = "refused"
    REGRESSED = "regressed"
    CANCELLED = "cancelled"
    PENDING = "pending"
    """Results that are required may still come."""
    INCOMPLETE = "incomplete"
    """Results that are required will not come."""
    PARTIAL = "partial"
    """It passes, but something that is not required went unmeasured."""
    PASSED = "passed"


def standing(report: Report, *, accepted: bool = False, filtered: bool = False) -> Standing:
    """An acceptance sets regressions aside, and never makes up for missing results."""
    results = [result for _, result in report.results()]
    if report.state == "refused":
        return Standing.REFUSED
    if not accepted and any(map(is_regression, results)):
        return Standing.REGRESSED
    if report.state == "cancelled":
        return Standing.CANCELLED
    if report.state != "done" or any(pool.required and pool.state != "done" for pool in report.pools):
        return Standing.PENDING
    unsure = any(result.verdict == Verdict.UNDECIDED or result.coverage_lost for result in results)
    if filtered or unsure or (report.nothing_ran and not report.summary):
        return Standing.INCOMPLETE
    return Standing.PARTIAL if omissions(report) or any(map(has_known_fault, results)) else Standing.PASSED


def has_known_fault(result: Result) -> bool:
    """Its plan is unchanged, and was at fault when it last ran."""
    return result.verdict == Verdict.UNCHANGED and "last_verdict" in result.conditions
