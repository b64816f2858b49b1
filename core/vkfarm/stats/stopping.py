"""The stopping rule decides when to stop taking replicates, and with what verdict. docs/method.md states it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from vkfarm.errors import InputError
from vkfarm.model.result import Samples, Verdict
from vkfarm.stats.estimate import WIDEST, Estimate, centre_and_noise, estimate, log_ratio, reach

MAX_REPLICATES = 100
"""One process takes at most this many. The rule holds for any number, but more would seldom decide anything."""
RUN_ERROR_RATE = 0.05
"""This is the chance that any interval of a run ever misses its true change."""
CONFIRMATION_ERROR_RATE = 0.1
"""This is the chance that a false alarm is confirmed. Times the rate above, it bounds the runs with one."""
FEWEST_COMPARISONS = 10
"""A smaller run is as careful as one of this size: it has the time, and would otherwise stop on very few replicates."""
LEAST_NOISE = 1 / 20
"""The noise counts as at least this share of the threshold.

A few replicates can agree by chance or on a coarse clock.
"""


@dataclass(frozen=True)
class Rule:
    threshold: float
    comparisons: int
    """This counts the comparisons of the whole run, over all its pools."""

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 2:
            raise InputError(f"A threshold is a fraction, such as 0.01 for 1 %; {self.threshold} cannot be used.")

    @cached_property
    def error_rate(self) -> float:
        """Return the error rate for each end of each interval."""
        return RUN_ERROR_RATE / 2 / max(self.comparisons, FEWEST_COMPARISONS)

    @cached_property
    def least_noise(self) -> float:
        return LEAST_NOISE * self.threshold

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """Return t/2 and T as logarithms.

        Each is the stricter of its two signs, so that swapping sides mirrors a verdict.
        """
        return -math.log1p(-self.threshold / 2), math.log1p(self.threshold)


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    change: float
    interval: tuple[float, float] | None
    base_us: float
    head_us: float


def judge(replicates: Sequence[Samples], rule: Rule) -> Judgement:
    """Return the verdict so far. It may be asked for after every replicate, and `undecided` asks for more."""
    return _judgement(*decide(_ratios(replicates), rule), replicates, rule)


def needs_confirming(verdict: Verdict) -> bool:
    """Return whether the verdict must show again in a fresh process. A false gain misleads as a false loss does."""
    return verdict.is_change


def conclude(first: Sequence[Samples], confirmation: Sequence[Samples], rule: Rule) -> Judgement:
    """Return the verdict on a change that `first` found, given the replicates taken so far to confirm it."""
    verdict, found, both = decide_again(_ratios(first), _ratios(confirmation), rule)
    return _judgement(verdict, found, [*first, *confirmation] if both else confirmation, rule)


def decide(ratios: Sequence[float], rule: Rule) -> tuple[Verdict, Estimate]:
    """Do what `judge` does, for replicates that are already reduced to their `log_ratio`."""
    found = estimate(ratios, rule.error_rate, rule.least_noise)
    return _verdict(found, rule), found


def decide_again(first: Sequence[float], confirmation: Sequence[float], rule: Rule) -> tuple[Verdict, Estimate, bool]:
    """Do what `conclude` does, for reduced replicates. The flag says whether those in `first` still count."""
    _, before = decide(first, rule)
    pooled_verdict, pooled = decide([*first, *confirmation], rule)
    if not confirmation:
        return Verdict.UNDECIDED, Estimate(before.centre, before.centre - WIDEST, before.centre + WIDEST), True
    again = estimate(confirmation, CONFIRMATION_ERROR_RATE, rule.least_noise)
    # An interval that spans both processes' lies beyond T/2 only if each of them does.
    span = Estimate(pooled.centre, min(before.low, again.low), max(before.high, again.high))
    verdict = _verdict(span, rule)
    if verdict is not Verdict.UNDECIDED:
        return verdict, pooled if pooled_verdict is verdict else span, True
    alone_verdict, alone = decide(confirmation, rule)
    if alone_verdict is Verdict.SAME:
        return Verdict.SAME, alone, False
    return Verdict.UNDECIDED, span, True


def typical(replicates: Sequence[Sequence[float]]) -> float:
    """Return one arm's time: the median of its replicates' medians."""
    return median(median(times) for times in replicates)


def noise(replicates: Sequence[Samples]) -> float:
    """Return how much the change varies between replicates, as a fraction. It needs at least two."""
    return centre_and_noise(_ratios(replicates))[1]


def resolution(noise: float, rule: Rule, replicates: int) -> float:
    """Return the smallest slowdown that so many replicates call `slower` about half of the time."""
    half = reach(max(noise, rule.least_noise), replicates, rule.error_rate) if replicates > 1 else WIDEST
    return math.expm1(rule.bounds[0] + half)


def _ratios(replicates: Sequence[Samples]) -> list[float]:
    return [log_ratio(samples) for samples in replicates]


def _verdict(found: Estimate, rule: Rule) -> Verdict:
    half, whole = rule.bounds
    if found.low > half:
        return Verdict.SLOWER
    if found.high < -half:
        return Verdict.FASTER
    return Verdict.SAME if -whole < found.low and found.high < whole else Verdict.UNDECIDED


def _judgement(verdict: Verdict, found: Estimate, replicates: Sequence[Samples], rule: Rule) -> Judgement:
    """Head's time is base's with the change applied: two separate medians can disagree with the pairs, even in sign."""
    base_us = typical([samples.base for samples in replicates])
    return Judgement(
        verdict=verdict,
        change=math.expm1(found.centre),
        interval=_interval(verdict, found, rule.threshold) if len(replicates) > 1 else None,
        base_us=base_us,
        head_us=base_us * math.exp(found.centre),
    )


def _interval(verdict: Verdict, found: Estimate, threshold: float) -> tuple[float, float]:
    """Return the interval as changes, widened where the stricter of `Rule.bounds` withheld a verdict."""
    low, high = math.expm1(found.low), math.expm1(found.high)
    if verdict is not Verdict.SLOWER:
        low = min(low, threshold / 2)
    if verdict is Verdict.UNDECIDED and high <= threshold:
        low = min(low, math.nextafter(-threshold, -math.inf))
    return low, high
