"""What a bisection has found: its headline, its notes, and the keys that its JSON gains."""

from collections.abc import Iterator, Sequence

from vkfarm.bisection.bisection import MOST_TRAILS, Bisection, Target
from vkfarm.bisection.narrowing import RangeComparison, unexplained
from vkfarm.git.repository import Commit
from vkfarm.model.result import Verdict
from vkfarm.model.run import ExitStatus
from vkfarm.report import figures
from vkfarm.report.headline import headline, omissions
from vkfarm.report.policy import exit_status
from vkfarm.report.searches import BisectionOutcome, BisectionStep, Finding
from vkfarm.util.text import count, listed

LISTED = 20
"""So many commits of a step are named with their subjects."""


class Findings:
    """Of a course that wants no more comparisons, or so far."""

    def __init__(self, course: Bisection) -> None:
        self._course = course
        found = [(trail, each) for trail in course.trails for each in course.found(trail)]
        steps = [(trail, each) for trail, each in found if isinstance(each, RangeComparison)]
        self._steps = sorted(steps, key=lambda pair: (pair[1].finding != "culprit", pair[1].span))
        self._finished = len(steps) == len(found)

    def summary(self) -> str:
        course = self._course
        if not self._finished:
            commits = count(len(course.commits) - 1, "commit")
            return f"bisecting {commits}: {count(course.comparisons, 'comparison')} so far"
        if not course.trails:
            what = "no slowdown" if exit_status(course.whole) is ExitStatus.PASSED else "nothing"
            return f"{what} to bisect: {headline(course.whole)}"
        parts = []
        for verdict in (Verdict.WRONG, Verdict.SLOWER):
            if culprits := self._commits("culprit", verdict):
                named = [f"{each.hash[:7]} ({each.subject[:60]})" for each in culprits]
                parts.append(f"{verdict} since {listed(named)}")
        if several := self._commits("several"):
            parts.append(f"a step lies among {count(len(several), 'commit')} that cannot be told apart")
        if gradual := self._commits("gradual"):
            parts.append(f"gradually slower over {count(len(gradual), 'commit')}, with no one of them to blame")
        if undecided := self._commits("undecided"):
            parts.append(f"undecided for {count(len(undecided), 'commit')}")
        if gaps := omissions(course.whole):
            parts.append(f"not measured: {', '.join(gaps)}")
        return "; ".join(parts)

    def outcome(self) -> BisectionOutcome:
        narrowed = (step for _, step in self._steps if step.finding != "gradual")
        return BisectionOutcome(
            status=exit_status(self._course.whole),
            culprits=[commit.hash for commit in self._commits("culprit")],
            suspects=[commit.hash for commit in self._commits("several")],
            steps=[self._entry(trail, step) for trail, step in self._steps],
            subjects={commit.hash: commit.subject for step in narrowed for commit in self._within(step)[:LISTED]},
            commits=len(self._course.commits) - 1,
            comparisons=self._course.comparisons,
        )

    def notes(self) -> list[str]:
        return [*self._course.whole.notes, *self._own_notes()] if self._finished else []

    def _own_notes(self) -> Iterator[str]:
        course = self._course
        for commit in self._commits("culprit"):
            if len(commit.parents) > 1:
                branch = f"$(git merge-base {commit.hash[:7]}^1 {commit.hash[:7]}^2) {commit.parents[1][:7]}"
                yield f"{commit.hash[:7]} is a merge. To look within its branch: vkfarm bisect {branch}"
        for trail in course.trails:
            if unexplained(trail.whole, [step for each, step in self._steps if each is trail]):
                yield (
                    f"{trail.whole.benchmark} on {trail.pool.label} is {figures.change(trail.whole)} over the whole "
                    "range, more than these steps explain. The rest is gradual, or hidden by a gain near it."
                )
        if failed := sorted({each.benchmark for _, each in course.whole.results() if each.verdict == Verdict.FAILED}):
            yield f"Not followed, since it fails at the bad commit: {listed(failed)}."
        if course.unfollowed:
            left = count(course.unfollowed, "more benchmark")
            yield f"Only the worst {MOST_TRAILS} on each device were followed. --only chooses among {left}."

    def _within(self, step: RangeComparison) -> Sequence[Commit]:
        return self._course.commits[step.span.base + 1 : step.span.head + 1]

    def _commits(self, finding: Finding, verdict: Verdict | None = None) -> list[Commit]:
        """In the order of the history."""
        steps = (
            step for trail, step in self._steps if step.finding == finding and verdict in (None, trail.whole.verdict)
        )
        places = {place for step in steps for place in range(step.span.base + 1, step.span.head + 1)}
        return [self._course.commits[place] for place in sorted(places)]

    def _entry(self, trail: Target, step: RangeComparison) -> BisectionStep:
        shown = {"verdict", "change", "interval", "base_us", "head_us"}
        return BisectionStep(
            benchmark=trail.whole.benchmark,
            pool=trail.pool.key,
            device=trail.pool.summary,
            finding=step.finding,
            base=self._course.commits[step.span.base].hash,
            head=self._course.commits[step.span.head].hash,
            commits=[commit.hash for commit in self._within(step)],
            detail=step.detail,
            **(step.result.model_dump(include=shown) if step.result else {}),
        )
