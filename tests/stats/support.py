"""These helpers run the stopping rule and the optimizer on given data, for tests and for the replay benchmarks."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice

from vkfarm.model.result import Verdict
from vkfarm.stats.stopping import MAX_REPLICATES, Rule, decide, decide_again, needs_confirming
from vkfarm.tuning.optimizer import BATCH, Evaluation, Optimizer


def measure(ratios: Iterable[float], rule: Rule) -> tuple[Verdict, int]:
    """Take replicates as a worker does, until the rule stops. Return the verdict and how many it took in all."""
    stream, verdict = iter(ratios), Verdict.UNDECIDED
    first: list[float] = []
    confirmation: list[float] = []
    for ratio in islice(stream, MAX_REPLICATES):
        first.append(ratio)
        if (verdict := decide(first, rule)[0]) is not Verdict.UNDECIDED:
            break
    if needs_confirming(verdict):
        for ratio in islice(stream, MAX_REPLICATES):
            confirmation.append(ratio)
            if (verdict := decide_again(first, confirmation, rule)[0]) is not Verdict.UNDECIDED:
                break
    return verdict, len(first) + len(confirmation)


def searched(space: Sequence[Evaluation], seed: int, budget: int) -> list[Evaluation]:
    """Return the trials of one search, which is told the time of a configuration only once it has proposed it."""
    outcomes = {tuple(point.configuration.values()): point for point in space}
    search = Optimizer([point.configuration for point in space], seed)
    trials: list[Evaluation] = []
    while proposals := search.propose(trials, min(BATCH, budget - len(trials))):
        trials += [outcomes.pop(tuple(proposal.values())) for proposal in proposals]
    return trials


def distance(trials: Iterable[Evaluation], space: Iterable[Evaluation]) -> float:
    """Return how much longer the best of the trials takes than the best of the space, as a fraction."""
    found, best = (min(point.time_us or math.inf for point in points) for points in (trials, space))
    return found / best - 1
