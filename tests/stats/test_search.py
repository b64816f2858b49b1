import itertools
import math
import random
from statistics import median

import pytest
from threadpoolctl import threadpool_limits

from tests.stats.support import distance, searched
from vkfarm.tuning.optimizer import Evaluation, Optimizer


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


def grid(**values):
    return [dict(zip(values, combination, strict=True)) for combination in itertools.product(*values.values())]


def time_of(values):
    if values["x"] * values["y"] > 2048:
        return None
    bowl = math.log2(values["x"] / 32) ** 2 + math.log2(values["y"] / 4) ** 2 + (values["unroll"] - 6) ** 2
    return (10 + bowl) * (1 if values["type"] == "vec4" else 1.4)


POWERS = [2**n for n in range(9)]
CONFIGURATIONS = grid(x=POWERS, y=POWERS, unroll=range(1, 9), type=["float", "vec2", "vec4"], fixed=[0.5])
SPACE = [Evaluation(configuration, time_of(configuration)) for configuration in CONFIGURATIONS]


def test_the_optimum_of_a_made_up_space_is_found_in_a_twentieth_of_it():
    assert [distance(searched(SPACE, seed, len(SPACE) // 20), SPACE) for seed in range(3)] == [0, 0, 0]


def test_a_search_resumes_from_its_trials_in_any_order():
    trials = searched(SPACE, 7, 50)
    stored = [Evaluation(dict(reversed(trial.configuration.items())), trial.time_us) for trial in reversed(trials[:40])]
    assert Optimizer(CONFIGURATIONS, 7).propose(stored) == [trial.configuration for trial in trials[40:]]


def test_seeds_differ():
    assert Optimizer(CONFIGURATIONS, 1).propose([]) != Optimizer(CONFIGURATIONS, 2).propose([])


@pytest.mark.parametrize("time", [lambda _: None, lambda _: 5.0, lambda n: n or None], ids=["fail", "equal", "mixed"])
def test_a_small_space_is_tried_once_and_then_ends(time):
    space = [Evaluation({"n": n}, time(n)) for n in range(35)]
    assert sorted(trial.configuration["n"] for trial in searched(space, 0, 100)) == list(range(35))


def test_a_default_is_not_proposed_again_and_may_lie_outside_the_space():
    search = Optimizer([{"n": 1}, {"n": "auto"}, {"n": "auto"}])
    assert search.propose([Evaluation({"n": 1}, 3.0), Evaluation({"n": 99}, 1.0)]) == [{"n": "auto"}]


def test_an_empty_space_has_no_proposals():
    assert Optimizer([]).propose([]) == []


def test_a_small_variant_with_parameters_of_its_own_is_not_drowned_by_a_large_one():
    small = [Evaluation({"type": "other", "depth": depth}, 5.0 + abs(depth - 11)) for depth in range(1, 20)]
    assert [distance(searched(SPACE + small, seed, 50), small) for seed in range(3)] == [0, 0, 0]


def test_a_large_space_with_many_trials_still_leads_downhill():
    configurations = grid(a=range(1000), b=range(10), c=range(10))

    def time(values):
        return 10 + abs(values["a"] - 700) / 100 + values["b"] + values["c"]

    trials = [
        Evaluation(configuration, time(configuration)) for configuration in random.Random(0).sample(configurations, 600)
    ]
    proposals = Optimizer(configurations).propose(trials)
    assert median(map(time, proposals)) < sorted(trial.time_us for trial in trials)[10]
