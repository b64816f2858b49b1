"""How a run stands: what decides the colour of its comment and of its check."""

from enum import StrEnum

from vkfarm.model.record import Record
from vkfarm.model.result import Result, Verdict
from vkfarm.report.headline import omissions
from vkfarm.report.model import Report, is_regression


class Acceptance(Record):
    """Somebody with the right to has acknowledged a commit's regressions."""

    author: str
    reason: str


class CheckState(StrEnum):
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


def check_state(report: Report, *, accepted: bool = False, filtered: bool = False) -> CheckState:
    """An acceptance sets regressions aside, and never makes up for missing results."""
    results = [result for _, result in report.results()]
    if report.state == "refused":
        return CheckState.REFUSED
    if not accepted and any(map(is_regression, results)):
        return CheckState.REGRESSED
    if report.state == "cancelled":
        return CheckState.CANCELLED
    if report.state != "done" or any(pool.required and pool.state != "done" for pool in report.pools):
        return CheckState.PENDING
    unsure = any(result.verdict == Verdict.UNDECIDED or result.coverage_lost for result in results)
    if filtered or unsure or (report.nothing_ran and not report.summary):
        return CheckState.INCOMPLETE
    return CheckState.PARTIAL if omissions(report) or any(map(has_known_fault, results)) else CheckState.PASSED


def has_known_fault(result: Result) -> bool:
    """Its plan is unchanged, and was at fault when it last ran."""
    return result.verdict == Verdict.UNCHANGED and "last_verdict" in result.conditions
