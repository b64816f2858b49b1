"""This module estimates the change between two arms and its uncertainty, as logarithms of head / base."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from vkfarm.errors import VkfarmError
from vkfarm.model.result import Samples
from vkfarm.stats.student import t_exceeded_with

WIDEST = math.log(1e6)
"""An interval that says nothing has this half-width. It is finite so that it can be stored and sent as JSON."""


class Estimate(NamedTuple):
    centre: float
    low: float
    high: float


@lru_cache(maxsize=1024)  # Every look asks again for all the replicates so far.
def log_ratio(samples: Samples) -> float:
    """Return one replicate as one number: the trimmed mean of its pairs' log ratios."""
    times = samples.base + samples.head
    if not samples.base or not all(0 < time < math.inf for time in times):
        raise VkfarmError(f"A replicate needs positive times on both sides, and has {samples.base} and {samples.head}.")
    pairs = sorted(math.log(head) - math.log(base) for base, head in zip(samples.base, samples.head, strict=True))
    # On a coarse clock the middle pairs all round to the same tick, and only the mean of all sees between ticks.
    coarse = 4 * len(set(times)) <= len(times)
    cut = 0 if coarse else len(pairs) * 3 // 10
    middle = pairs[cut : len(pairs) - cut]
    return math.fsum(middle) / len(middle)


def estimate(ratios: Sequence[float], error_rate: float, least_noise: float) -> Estimate:
    """Return a t-interval around the replicates' trimmed mean, which may be looked at after every replicate.

    The chance that `low` is ever too high is at most `error_rate`, and so is the chance that `high` is ever too low.
    """
    count = len(ratios)
    if count < 2:
        return Estimate(ratios[0], ratios[0] - WIDEST, ratios[0] + WIDEST)
    centre, spread = centre_and_noise(ratios)
    half = reach(max(spread, least_noise), count, error_rate)
    return Estimate(centre, centre - half, centre + half)


def centre_and_noise(ratios: Sequence[float]) -> tuple[float, float]:
    """Return the trimmed mean, and Yuen's deviation, which over the root of the count is the mean's standard error."""
    count = len(ratios)
    cut = _trimmed(count)
    kept = count - 2 * cut
    if cut:
        middle = sorted(ratios)[cut:-cut]
        centre = math.fsum(middle) / kept
        ratios = middle + [middle[0], middle[-1]] * cut
        mean = math.fsum(ratios) / count
    else:
        centre = mean = math.fsum(ratios) / count
    return centre, math.dist(ratios, [mean] * count) * math.sqrt(count / (kept * (kept - 1)))


def reach(noise: float, count: int, error_rate: float) -> float:
    """Return half the width of the interval after `count` replicates."""
    return min(WIDEST, noise * _factor(count, error_rate))


def _trimmed(count: int) -> int:
    """Return how many replicates to trim from each end: none while there are few, and later a fifth."""
    return 0 if count < 12 else min((count - 8) // 4, count // 5)


@lru_cache(maxsize=4096)
def _factor(count: int, error_rate: float) -> float:
    share = math.sqrt(2 / count) - math.sqrt(2 / (count + 1))  # over all counts from two, these add up to one
    freedom = count - 2 * _trimmed(count) - 1
    return t_exceeded_with(error_rate * share, freedom) / math.sqrt(count)
