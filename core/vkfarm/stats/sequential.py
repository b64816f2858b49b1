"""This is the one loop that finds a change and then confirms it. Every runner takes its replicates through it."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from vkfarm.model.result import Samples, Verdict
from vkfarm.stats.stopping import MAX_REPLICATES, Judgement, Rule, conclude, judge, needs_confirming


class SequentialTest:
    """One comparison of head with base: replicates that find a change, and then later ones that must show it again."""

    def __init__(
        self, rule: Rule, finding: Iterable[Samples] = (), confirming: Iterable[Samples] | None = None
    ) -> None:
        self._rule = rule
        self.finding = list(finding)
        self.confirming = None if confirming is None else list(confirming)
        """This is None until a change has been found and its confirmation has begun."""
        self.judgement = self._judge()
        """This is None until there is a replicate."""

    @property
    def replicates(self) -> list[Samples]:
        return [*self.finding, *(self.confirming or ())]

    @property
    def is_undecided(self) -> bool:
        return self.judgement is None or self.judgement.verdict is Verdict.UNDECIDED

    @property
    def needs_replicate(self) -> bool:
        return self.is_undecided and len(self._current) < MAX_REPLICATES

    @property
    def needs_confirmation(self) -> bool:
        return self.confirming is None and self.judgement is not None and needs_confirming(self.judgement.verdict)

    def add(self, samples: Samples) -> None:
        self._current.append(samples)
        self.judgement = self._judge()

    def start_confirming(self) -> None:
        self.confirming = []
        self.judgement = self._judge()

    @property
    def _current(self) -> list[Samples]:
        return self.finding if self.confirming is None else self.confirming

    def _judge(self) -> Judgement | None:
        if self.confirming is not None:
            return conclude(self.finding, self.confirming, self._rule)
        return judge(self.finding, self._rule) if self.finding else None


class Experiment(Protocol):
    """An experiment takes replicates for several tests at once, and knows how many it can afford."""

    @property
    def tests(self) -> Sequence[SequentialTest]: ...

    @property
    def uses_fresh_processes(self) -> bool:
        """Return whether every replicate has processes of its own, so that a confirmation can begin at once."""

    def requires_replicate(self) -> bool:
        """Return whether another replicate is due whatever the tests say, as for a head that has no base."""

    def can_afford(self, test: int) -> bool:
        """Return whether another replicate can be taken for the test at this index."""

    def take_replicate(self) -> Sequence[Samples | None]:
        """Take a replicate, and return each test's samples, or None for a test that does not count it."""


def find_and_confirm(experiment: Experiment) -> None:
    """Take replicates until every test is decided or has run out of time.

    A change counts only if it shows again in a fresh process. An experiment that lives in one process therefore ends
    with `needs_confirmation` set, and its caller resumes the test in another.
    """
    tests = experiment.tests
    while experiment.requires_replicate() or any(
        test.needs_replicate and experiment.can_afford(index) for index, test in enumerate(tests)
    ):
        for test, samples in zip(tests, experiment.take_replicate(), strict=True):
            if samples is not None:
                test.add(samples)
            if test.needs_confirmation and experiment.uses_fresh_processes:
                test.start_confirming()
