"""A bisection's findings give its headline, its notes, and the keys that its JSON gains."""

from collections.abc import Iterator, Sequence

from vkfarm.bisection.bisection import MOST_TARGETS, Bisection, Target
from vkfarm.bisection.narrowing import RangeComparison
from vkfarm.git.repository import Commit
from vkfarm.model.result import Verdict
from vkfarm.model.run import ExitStatus
from vkfarm.report import figures
from vkfarm.report.headline import headline, omissions
from vkfarm.report.policy import exit_status
from vkfarm.report.searches import BisectionOutcome, BisectionStep, StepFinding
from vkfarm.util.text import count, listed

MOST_NAMED = 20
"""At most this many commits of a step are named with their subjects."""


class BisectionFindings:
    """The culprits and other findings of a bisection, whether or not it has finished."""

    def __init__(self, bisection: Bisection) -> None:
        self._bisection = bisection
        self._narrowings = {target.key: bisection.narrowing(target) for target in bisection.targets}
        found = [(target, step) for target in bisection.targets for step in self._narrowings[target.key].found]
        steps = [(target, step) for target, step in found if isinstance(step, RangeComparison)]
        self._steps = sorted(steps, key=lambda pair: (pair[1].finding != "culprit", pair[1].span))
        self._finished = len(steps) == len(found)

    def summary(self) -> str:
        bisection = self._bisection
        if not self._finished:
            commits = count(len(bisection.commits) - 1, "commit")
            return f"bisecting {commits}: {count(bisection.comparisons, 'comparison')} so far"
        if not bisection.targets:
            what = "no slowdown" if exit_status(bisection.overall) is ExitStatus.PASSED else "nothing"
            return f"{what} to bisect: {headline(bisection.overall)}"
        parts = []
        for verdict in (verdict for verdict in Verdict if verdict.is_bisectable):
            if culprits := self._commits("culprit", verdict):
                named = [f"{commit.hash[:7]} ({commit.subject[:60]})" for commit in culprits]
                parts.append(f"{verdict} since {listed(named)}")
        if several := self._commits("several"):
            parts.append(f"a step lies among {count(len(several), 'commit')} that cannot be told apart")
        if gradual := self._commits("gradual"):
            parts.append(f"gradually slower over {count(len(gradual), 'commit')}, in parts too small to blame")
        if undecided := self._commits("undecided"):
            parts.append(f"undecided for {count(len(undecided), 'commit')}")
        if gaps := omissions(bisection.overall):
            parts.append(f"not measured: {', '.join(gaps)}")
        return "; ".join(parts)

    def outcome(self) -> BisectionOutcome:
        narrowed = (step for _, step in self._steps if step.finding != "gradual")
        return BisectionOutcome(
            status=exit_status(self._bisection.overall),
            culprits=[commit.hash for commit in self._commits("culprit")],
            suspects=[commit.hash for commit in self._commits("several")],
            steps=[self._entry(target, step) for target, step in self._steps],
            subjects={commit.hash: commit.subject for step in narrowed for commit in self._within(step)[:MOST_NAMED]},
            commits=len(self._bisection.commits) - 1,
            comparisons=self._bisection.comparisons,
        )

    def notes(self) -> list[str]:
        return [*self._bisection.overall.notes, *self._own_notes()] if self._finished else []

    def _own_notes(self) -> Iterator[str]:
        bisection = self._bisection
        for commit in self._commits("culprit"):
            if len(commit.parents) > 1:
                branch = f"$(git merge-base {commit.hash[:7]}^1 {commit.hash[:7]}^2) {commit.parents[1][:7]}"
                yield f"{commit.hash[:7]} is a merge. To look within its branch: vkfarm bisect {branch}"
        for target in bisection.targets:
            if self._has_remainder(target):
                yield (
                    f"{target.result.benchmark} on {target.pool.label} is {figures.change(target.result)} over the "
                    "whole range, more than these steps explain. The rest is gradual, or was lost in noise."
                )
        results = (result for _, result in bisection.overall.results())
        if failed := sorted({result.benchmark for result in results if result.verdict is Verdict.FAILED}):
            yield f"Not followed, since it fails at the bad commit: {listed(failed)}."
        if bisection.unfollowed:
            left = count(bisection.unfollowed, "more benchmark")
            yield f"Only the worst {MOST_TARGETS} on each device were followed. --only chooses among {left}."

    def _has_remainder(self, target: Target) -> bool:
        return self._narrowings[target.key].has_remainder()

    def _within(self, step: RangeComparison) -> Sequence[Commit]:
        return self._bisection.commits[step.span.base + 1 : step.span.head + 1]

    def _commits(self, finding: StepFinding, verdict: Verdict | None = None) -> list[Commit]:
        """Return the commits of the steps with this finding, in the order of the history."""
        steps = (
            step for target, step in self._steps if step.finding == finding and verdict in (None, target.result.verdict)
        )
        places = {place for step in steps for place in range(step.span.base + 1, step.span.head + 1)}
        return [self._bisection.commits[place] for place in sorted(places)]

    def _entry(self, target: Target, step: RangeComparison) -> BisectionStep:
        shown = {"verdict", "change", "interval", "base_us", "head_us"}
        return BisectionStep(
            benchmark=target.result.benchmark,
            pool=target.pool.key,
            device=target.pool.summary,
            finding=step.finding,
            base=self._bisection.commits[step.span.base].hash,
            head=self._bisection.commits[step.span.head].hash,
            commits=[commit.hash for commit in self._within(step)],
            detail=step.detail,
            has_remainder=self._has_remainder(target),
            **(step.result.model_dump(include=shown) if step.result else {}),
        )
