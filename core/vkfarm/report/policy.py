"""Whether a run passes: its exit status, the state of its check, its colour and its label on the dashboard.

`RULES` is the whole policy. To add a reason to fail, add a row there, and to the tables in
docs/reference/reports.md and docs/farm/github.md.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Literal, NamedTuple

from vkfarm.model.gap import GapKind
from vkfarm.model.result import Result, Verdict
from vkfarm.model.run import ExitStatus
from vkfarm.report.explanation import Explained
from vkfarm.report.gaps import TITLES, benchmarks_with, gaps_of, has_known_fault
from vkfarm.report.headline import omissions
from vkfarm.report.model import Report
from vkfarm.report.searches import BisectionOutcome, TuningOutcome, TuningSummary

ACCEPTABLE = frozenset(
    (
        *(GapKind.UNCHECKED, GapKind.OTHER_PROBLEM, GapKind.OTHER_REFERENCE, GapKind.UNTIMED_WORK),
        *(GapKind.NO_BASE, GapKind.COVERAGE_LOST),
    )
)
"""These gaps may be what the commit means to do. They leave a run incomplete until it is accepted."""
MISSING = frozenset((GapKind.UNDECIDED, GapKind.NOT_RUN))
"""These gaps are results that are missing, for which no acceptance makes up."""


class CheckState(StrEnum):
    """The state of a commit's check on a forge, from the worst to the best."""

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

    @property
    def severity(self) -> int:
        """Return the rank by which one check stands for several runs: the highest is shown."""
        return -list(CheckState).index(self)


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


def _open_gaps(result: Result, report: Report) -> set[GapKind]:
    """Return the kinds of gap that the commit answers for. Only the main branch answers for an unchanged plan."""
    inherited = result.verdict is Verdict.UNCHANGED and not report.on_main_branch
    return set() if inherited else {gap.kind for gap in gaps_of(result)}


def needs_acceptance(report: Report) -> bool:
    """Return whether an acceptance would cover anything in the run."""
    return bool(acceptable_findings(report))


def acceptable_findings(report: Report) -> set[tuple[str, str, str]]:
    """Return all that an acceptance would cover: each pool and benchmark, with its verdict or its kind of gap."""
    return {
        (part.pool.key, result.benchmark, finding)
        for part in report.pools
        for result in part.results
        for finding in (*[result.verdict] * is_regression(result), *_open_gaps(result, report) & ACCEPTABLE)
    }


def is_accepted(report: Report) -> bool:
    """Return whether the run has an acceptance that leaves nothing out."""
    if report.acceptance is None:
        return False
    return report.acceptance.covers is None or acceptable_findings(report).issubset(report.acceptance.covers)


def accepted_by(report: Report) -> str:
    """Return the words that lead up to the reason of the run's acceptance, or an empty string if it has none."""
    if report.acceptance is None:
        return ""
    return f"{'Accepted' if is_accepted(report) else 'Accepted in part'} by {report.acceptance.author}"


def how_to_accept(report: Report) -> str:
    """Return the sentence that offers an acceptance, or an empty string where none would help."""
    if is_accepted(report) or report.kind != "compare" or not needs_acceptance(report):
        return ""
    if report.run is not None and report.head:
        command = f"/vkfarm accept {report.head.hash[:7]} REASON"
        return f"If this is meant, a maintainer can comment `{command}`, or post to `/api/acceptances`."
    # Without a farm there is only the exit status, and that keeps a regression whatever is accepted.
    helps = report.source == "local" and exit_status(report) is ExitStatus.INCOMPLETE
    return "If this is meant, run the command again with `--accept REASON`." if helps else ""


def blemish(result: Result) -> str:
    """Return a few words on what keeps a result from being drawn green, or an empty string."""
    if gaps := gaps_of(result):
        return TITLES[gaps[0].kind]
    if result.verdict is Verdict.SLOWER and not result.benchmark.is_default:
        return "slower variant"
    return str(result.verdict) if result.verdict.is_problem else ""


def is_untouched(run: RunFacts) -> bool:
    """Return whether the commit touched no kernel and no watched path, so that all the run says was true of base."""
    report = run.report
    finished = report.state == "done" and all(pool.state == "done" for pool in report.pools)
    if not finished or report.uncovered or run.filtered or run.search_status is not None:
        return False
    if benchmarks_with(report, GapKind.LOOSENED):
        return False
    return all(result.verdict is Verdict.UNCHANGED or _was_unusable_before(result, run) for result in run.results)


def _was_unusable_before(result: Result, run: RunFacts) -> bool:
    untouched = result.head_plan == result.base_plan if result.head_plan else not run.edited
    return result.verdict.may_be_inherited and untouched and not result.coverage_lost


def _is_refused(run: RunFacts) -> bool:
    return run.report.state == "refused"


def _main_branch_is_faulty(run: RunFacts) -> bool:
    """The main branch answers for the faults that it inherits, and a pull request does not."""
    return run.report.on_main_branch and any(map(has_known_fault, run.results))


def _only_inherits_gaps(run: RunFacts) -> bool:
    return is_untouched(run) and any(map(blemish, run.results))


def _has_regression(run: RunFacts) -> bool:
    return run.search_status is ExitStatus.REGRESSED or any(map(is_regression, run.results))


def _has_open_regression(run: RunFacts) -> bool:
    return not is_accepted(run.report) and _has_regression(run)


def _is_cancelled(run: RunFacts) -> bool:
    return run.report.state == "cancelled"


def _awaits_results(run: RunFacts) -> bool:
    return run.report.state != "done" or any(pool.required and pool.state != "done" for pool in run.report.pools)


def _is_inconclusive(run: RunFacts) -> bool:
    if run.search_status is not None:
        return run.search_status is ExitStatus.INCOMPLETE
    kinds = {kind for result in run.results for kind in _open_gaps(result, run.report)}
    if is_accepted(run.report) and needs_acceptance(run.report):
        return bool(kinds & MISSING)
    return bool(kinds & (MISSING | ACCEPTABLE)) or run.report.nothing_ran


def _is_filtered(run: RunFacts) -> bool:
    return run.filtered


def _has_gaps(run: RunFacts) -> bool:
    # A ranking's slower variants are its answer, and so are those that a search tried.
    judged = run.results if run.report.kind == "compare" else ()
    return bool(omissions(run.report)) or any(map(blemish, judged))


class PolicyRule(NamedTuple):
    applies: Callable[[RunFacts], bool]
    exit_status: ExitStatus | None
    check_state: CheckState | None
    colour: Colour | None


# Each column is decided by the first row that applies and has an entry in it. A `None` is a difference by design:
# - An untouched commit can be merged even if nothing could run, so that a change to documents is never blocked.
# - An acceptance lets a commit be merged, but its regressions still fail the command, and it is never green.
# - A filter is what the command's user asked for, but it cannot turn a check green.
# fmt: off
RULES = (
    PolicyRule(_is_refused,            ExitStatus.BAD_INPUT,  CheckState.REFUSED,    Colour.ERROR),
    PolicyRule(_main_branch_is_faulty, ExitStatus.REGRESSED,  CheckState.REGRESSED,  Colour.RED),
    PolicyRule(_only_inherits_gaps,    None,                  CheckState.PARTIAL,    None),
    PolicyRule(is_untouched,           None,                  CheckState.PASSED,     None),
    PolicyRule(_has_open_regression,   ExitStatus.REGRESSED,  CheckState.REGRESSED,  Colour.RED),
    PolicyRule(_has_regression,        ExitStatus.REGRESSED,  None,                  None),
    PolicyRule(_is_cancelled,          ExitStatus.INCOMPLETE, CheckState.CANCELLED,  Colour.GREY),
    PolicyRule(_awaits_results,        ExitStatus.INCOMPLETE, CheckState.PENDING,    Colour.WAITING),
    PolicyRule(_is_inconclusive,       ExitStatus.INCOMPLETE, CheckState.INCOMPLETE, Colour.YELLOW),
    PolicyRule(_is_filtered,           None,                  CheckState.INCOMPLETE, Colour.YELLOW),
    PolicyRule(_has_gaps,              ExitStatus.PASSED,     CheckState.PARTIAL,    Colour.YELLOW),
    PolicyRule(lambda run: True,       ExitStatus.PASSED,     CheckState.PASSED,     Colour.GREEN),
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
    if report.summary:
        return DashboardLabel("accent", "done")
    status = exit_status(report)
    if is_accepted(report) and needs_acceptance(report) and check_state(RunFacts(report)) is CheckState.PARTIAL:
        return DashboardLabel("unsure", "accepted")
    if status is ExitStatus.PASSED and colour(RunFacts(report)) is not Colour.GREEN:
        return DashboardLabel("unsure", "passed, with gaps")
    return _LABELS[status]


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
