import itertools
import random

import pytest

from vkfarm.stats.ordering import MIN_ROUNDS, ROUNDS, take_replicate


def take(arms, launches, seed=0, **options):
    """All arms read one series of launches. Return the kept times, and the arm of every call."""
    calls, launches = [], iter(launches)

    def timer(arm):
        return lambda: calls.append(arm) or next(launches)

    return take_replicate([timer(arm) for arm in range(arms)], random.Random(seed), **options), calls


def test_each_arm_gets_its_own_times():
    assert take_replicate([lambda: 1.0, lambda: 2.0], random.Random(0), rounds=3) == [(1.0,) * 3, (2.0,) * 3]


def test_warm_up_lasts_until_times_settle():
    times, calls = take(2, itertools.chain([40, 30, 20, 15], itertools.repeat(10)))
    assert times == [(10,) * ROUNDS] * 2
    assert len(calls) == 2 * (4 + ROUNDS)


@pytest.mark.parametrize(("rounds", "unused"), [(2, 1), (MIN_ROUNDS, 2), (ROUNDS, 6)])
def test_the_first_launch_never_counts_and_warming_up_is_shorter_than_what_does(rounds, unused):
    [times], _ = take(1, (2.0**n for n in itertools.count()), rounds=rounds)
    assert times[0] == 2**unused


def test_times_that_never_settle_still_fit_in_32_launches():
    _, calls = take(2, (2.0**n for n in range(32)))
    assert len(calls) == 32


@pytest.mark.parametrize("arms", [1, 2, 5])
@pytest.mark.parametrize("rounds", [MIN_ROUNDS, ROUNDS])
def test_steady_drift_falls_on_all_arms_alike(arms, rounds):
    times, calls = take(arms, itertools.count(1000), rounds=rounds)
    assert len({sum(arm_times) for arm_times in times}) == 1
    assert all(sorted(calls[start : start + arms]) == list(range(arms)) for start in range(0, len(calls), arms))


def test_the_order_is_random_but_repeatable():
    orders = [tuple(take(2, itertools.repeat(1), seed)[1]) for seed in range(40)]
    assert len(set(orders)) > 20
    assert orders[3] == tuple(take(2, itertools.repeat(1), 3)[1])
