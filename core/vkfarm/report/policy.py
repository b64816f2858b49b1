"""Whether a run passes: its exit status, the state of its check, its colour and its label on the dashboard.

`RULES` is the whole policy. To add a reason to fail, add a row there, and to the tables in docs/reports.md and
docs/github.md.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Literal, NamedTuple

from vkfarm.model.record import Record
from vkfarm.model.result import Result, Verdict
from vkfarm.model.run import ExitStatus
from vkfarm.report.explanation import Explained
from vkfarm.report.headline import omissions
from vkfarm.report.model import Report
from vkfarm.report.searches import BisectionOutcome, TuningOutcome, TuningSummary


class Acceptance(Record):
    """A maintainer's acknowledgement of a commit's regressions."""

    author: str
    reason: str


class CheckState(StrEnum):
    """The state of a commit's check on a forge."""

    REFUSED = "refused"
    REGRESSED = "regressed"
    CANCELLED = "cancelled"
    PENDING = "pending"
    """Results that are required may still come."""
    INCOMPLETE = "incomplete"
    """Results that are required will not come."""
    PARTIAL = "partial"
    """The run passes, but something that is not required went unmeasured."""
    PASSED = "passed"

    @property
    def is_failure(self) -> bool:
        """The commit itself is at fault."""
        return self in (CheckState.REFUSED, CheckState.REGRESSED)


class Colour(StrEnum):
    """The colour of a run's headline. The values are the icons that open a comment."""

    ERROR = "❌"
    RED = "🔴"
    GREY = "⚪"
    WAITING = "⏳"
    YELLOW = "🟡"
    GREEN = "🟢"


@dataclass(frozen=True)
class RunFacts:
    """A report, with what else the rules need to know about its run."""

    report: Report
    accepted: bool = False
    filtered: bool = False
    """The run was limited by `--only`."""
    edited: bool = False
    """The sources or the manifest changed, of a kernel that is not `unchanged`."""

    @cached_property
    def results(self) -> list[Result]:
        return [result for _, result in self.report.results()]

    @property
    def search_status(self) -> ExitStatus | None:
        """Return the status that a finished search recorded, or None for any other run."""
        outcome = self.report.outcome
        finished = self.report.state == "done"
        return outcome.status if finished and isinstance(outcome, TuningOutcome | BisectionOutcome) else None


def is_regression(result: Result) -> bool:
    """Return whether a result fails its run. A slower variant does not, unless it is the one that runs by default."""
    return result.verdict.is_new_fault or (result.verdict is Verdict.SLOWER and result.benchmark.is_default)


def has_known_fault(result: Result) -> bool:
    """Return whether a result's plan is unchanged, and was at fault when it last ran."""
    return result.verdict is Verdict.UNCHANGED and "last_verdict" in result.conditions


def is_untouched(run: RunFacts) -> bool:
    """Return whether the commit touched no kernel and no watched path, so that all the run says was true of base."""
    report = run.report
    finished = report.state == "done" and all(pool.state == "done" for pool in report.pools)
    if not finished or report.uncovered or run.filtered or run.search_status is not None:
        return False
    return all(result.verdict is Verdict.UNCHANGED or _was_unusable_before(result, run) for result in run.results)


def _was_unusable_before(result: Result, run: RunFacts) -> bool:
    unusable = result.verdict in (Verdict.UNSUPPORTED, Verdict.BROKEN)
    return unusable and not (run.edited or result.coverage_lost or result.head_plan)


def _is_refused(run: RunFacts) -> bool:
    return run.report.state == "refused"


def _has_regression(run: RunFacts) -> bool:
    return run.search_status is ExitStatus.REGRESSED or any(map(is_regression, run.results))


def _has_open_regression(run: RunFacts) -> bool:
    return not run.accepted and _has_regression(run)


def _is_cancelled(run: RunFacts) -> bool:
    return run.report.state == "cancelled"


def _awaits_results(run: RunFacts) -> bool:
    return run.report.state != "done" or any(pool.required and pool.state != "done" for pool in run.report.pools)


def _is_inconclusive(run: RunFacts) -> bool:
    if run.search_status is not None:
        return run.search_status is ExitStatus.INCOMPLETE
    unsure = any(result.verdict is Verdict.UNDECIDED or result.coverage_lost for result in run.results)
    return unsure or run.report.nothing_ran


def _is_filtered(run: RunFacts) -> bool:
    return run.filtered


def _has_gaps(run: RunFacts) -> bool:
    return bool(omissions(run.report)) or any(map(has_known_fault, run.results))


class PolicyRule(NamedTuple):
    applies: Callable[[RunFacts], bool]
    exit_status: ExitStatus | None
    check_state: CheckState | None
    colour: Colour | None


# Each column is decided by the first row that applies and has an entry in it. A `None` is a difference by design:
# - An untouched commit passes its check even if nothing could run, so that a change to documents can be merged.
# - An acceptance lets a commit be merged, but its regressions still fail the command. It never makes up for gaps.
# - A filter is what the command's user asked for, but it cannot turn a check green.
# fmt: off
RULES = (
    PolicyRule(_is_refused,          ExitStatus.BAD_INPUT,  CheckState.REFUSED,    Colour.ERROR),
    PolicyRule(is_untouched,         None,                  CheckState.PASSED,     None),
    PolicyRule(_has_open_regression, ExitStatus.REGRESSED,  CheckState.REGRESSED,  Colour.RED),
    PolicyRule(_has_regression,      ExitStatus.REGRESSED,  None,                  None),
    PolicyRule(_is_cancelled,        ExitStatus.INCOMPLETE, CheckState.CANCELLED,  Colour.GREY),
    PolicyRule(_awaits_results,      ExitStatus.INCOMPLETE, CheckState.PENDING,    Colour.WAITING),
    PolicyRule(_is_inconclusive,     ExitStatus.INCOMPLETE, CheckState.INCOMPLETE, Colour.YELLOW),
    PolicyRule(_is_filtered,         None,                  CheckState.INCOMPLETE, Colour.YELLOW),
    PolicyRule(_has_gaps,            ExitStatus.PASSED,     CheckState.PARTIAL,    Colour.YELLOW),
    PolicyRule(lambda run: True,     ExitStatus.PASSED,     CheckState.PASSED,     Colour.GREEN),
)
# fmt: on


def _applying(run: RunFacts) -> Iterator[PolicyRule]:
    return (rule for rule in RULES if rule.applies(run))


def exit_status(report: Report) -> ExitStatus:
    return next(rule.exit_status for rule in _applying(RunFacts(report)) if rule.exit_status is not None)


def check_state(run: RunFacts) -> CheckState:
    return next(rule.check_state for rule in _applying(run) if rule.check_state is not None)


def colour(run: RunFacts) -> Colour:
    """Return the colour of the headline, in the comment and in the terminal."""
    return next(rule.colour for rule in _applying(run) if rule.colour is not None)


class DashboardLabel(NamedTuple):
    tone: Literal["good", "slower", "unsure", "accent"]
    """The class in the dashboard's style sheet."""
    text: str


_LABELS = {
    ExitStatus.PASSED: DashboardLabel("good", "✓ passed"),
    ExitStatus.REGRESSED: DashboardLabel("slower", "▲ regressed"),
    ExitStatus.INCOMPLETE: DashboardLabel("unsure", "? incomplete"),
}


def dashboard_label(report: Report) -> DashboardLabel:
    """Return the exit status in words. A search, and a run that is not done, show their state instead."""
    if not report.settled:
        return DashboardLabel("accent", f"● {report.state}")
    if report.state != "done":
        return DashboardLabel("unsure", report.state)
    return DashboardLabel("accent", "done") if report.summary else _LABELS[exit_status(report)]


def range_status(reports: Iterable[Report]) -> ExitStatus:
    """Return the status of a run for each commit of a range. One refused commit is a gap, not the user's mistake."""
    statuses = set(map(exit_status, reports))
    if ExitStatus.REGRESSED in statuses:
        return ExitStatus.REGRESSED
    return statuses.pop() if len(statuses) == 1 else ExitStatus.INCOMPLETE


def tuning_status(studies: Collection[TuningSummary]) -> ExitStatus:
    """Return the status of a tuning, which passes when every study has an answer, whether or not it found a gain."""
    complete = all(study.state == "done" for study in studies) and any(study.tried for study in studies)
    return ExitStatus.PASSED if complete else ExitStatus.INCOMPLETE


def explain_status(explained: Collection[Explained]) -> ExitStatus:
    """Return the status of `vkfarm explain`, which times nothing: only a head that does not build fails it."""
    states = {entry.state for entry in explained}
    if Verdict.FAILED in states:
        return ExitStatus.REGRESSED
    answered = Verdict.UNCHANGED in states or any(entry.statistics for entry in explained)
    return ExitStatus.PASSED if answered and "refused" not in states else ExitStatus.INCOMPLETE
