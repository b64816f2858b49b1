"""This module decides the order in which one replicate's samples are taken."""

import random
from collections.abc import Callable, Sequence

ROUNDS = 10
MIN_ROUNDS = 4
"""A kernel gets this few rounds when it is so long that more would cost more than further replicates."""
WARM_UP_ROUNDS = 6
"""Warming up takes at most this many rounds for every `ROUNDS` that count. Later drift falls on all arms alike."""
SETTLED = 0.02
"""An arm is warm when two of its samples in a row differ by no more than this fraction."""

Timer = Callable[[], float]


def take_replicate(timers: Sequence[Timer], rng: random.Random, *, rounds: int = ROUNDS) -> list[tuple[float, ...]]:
    """Warm up, call each timer once a round, and return each arm's times. The nth of each are from one round."""
    _warm_up(rng.sample(timers, len(timers)), WARM_UP_ROUNDS * rounds // ROUNDS)
    times: list[list[float]] = [[] for _ in timers]
    for order in mirrored_orders(range(len(timers)), rounds, rng):
        for arm in order:
            times[arm].append(timers[arm]())
    return [tuple(arm_times) for arm_times in times]


def _warm_up(timers: Sequence[Timer], limit: int) -> None:
    last = [timer() for timer in timers]
    for _ in range(limit - 1):
        now = [timer() for timer in timers]
        if all(abs(new - old) <= SETTLED * old for new, old in zip(now, last, strict=True)):
            return
        last = now


def mirrored_orders(arms: Sequence[int], count: int, rng: random.Random) -> list[list[int]]:
    """Return random orders, each followed by its reverse, so that neither going first nor drift favours an arm."""
    orders: list[list[int]] = []
    while len(orders) < count:
        order = rng.sample(arms, len(arms))
        orders += [order, order[::-1]]
    return orders[:count]
