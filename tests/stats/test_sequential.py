"""The shared loop gives the stopping rule's verdict, whether it confirms at once or is resumed in a fresh process."""

import math
import random

import pytest

from tests.stats.support import measure
from vkfarm.model.result import Samples
from vkfarm.stats.estimate import log_ratio
from vkfarm.stats.sequential import SequentialTest, find_and_confirm
from vkfarm.stats.stopping import MAX_REPLICATES, Rule

RULE = Rule(0.01, 10)


class Recorded:
    def __init__(self, replicates, fresh):
        self.tests, self.uses_fresh_processes, self.replicates = [SequentialTest(RULE)], fresh, iter(replicates)

    def requires_replicate(self):
        return False

    def can_afford(self, _):
        return True

    def take_replicate(self):
        return [next(self.replicates)]


@pytest.mark.parametrize("fresh", [True, False])
def test_the_loop_stops_where_the_replayed_rule_does(fresh):
    rng, verdicts = random.Random(0), set()
    for change, noise in [(0, 0.002), (0.03, 0.005), (-0.03, 0.005), (0.007, 0.03)] * 3:
        heads = [math.exp(rng.gauss(change, noise)) for _ in range(2 * MAX_REPLICATES)]
        replicates = [Samples(base=(1.0,), head=(head,)) for head in heads]
        experiment = Recorded(replicates, fresh)
        [test] = experiment.tests
        find_and_confirm(experiment)
        if not fresh and test.needs_confirmation:
            test.start_confirming()
            find_and_confirm(experiment)
        assert (test.judgement.verdict, len(test.replicates)) == measure(map(log_ratio, replicates), RULE)
        verdicts.add(test.judgement.verdict)
    assert verdicts == {"same", "slower", "faster", "undecided"}
