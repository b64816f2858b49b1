"""When to stop taking set-ups, and with what verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, median, stdev

from scipy.special import stdtrit

from vkfarm.result import Samples, Verdict

ERROR_RATE = 0.05
MIN_SET_UPS = 5
MAX_SET_UPS = 64


@dataclass(frozen=True)
class Rule:
    threshold: float
    comparisons: int


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    change: float
    interval: tuple[float, float] | None
    base_us: float
    head_us: float


def judge(set_ups: Sequence[Samples], rule: Rule) -> Judgement:
    """The verdict so far. `undecided` means: go on, if there is time."""
    ratios = [_log_ratio(each) for each in set_ups]
    centre, count = fmean(ratios), len(ratios)
    times = typical([each.base for each in set_ups]), typical([each.head for each in set_ups])
    if count < 2:
        return Judgement(Verdict.UNDECIDED, math.expm1(centre), None, *times)
    reach = _quantile(count, rule.comparisons) * stdev(ratios) / math.sqrt(count)
    low, high = math.expm1(centre - reach), math.expm1(min(centre + reach, 20))
    verdict = _verdict(low, high, rule.threshold) if count >= MIN_SET_UPS else Verdict.UNDECIDED
    return Judgement(verdict, math.expm1(centre), (low, high), *times)


def needs_confirming(verdict: Verdict) -> bool:
    return verdict in (Verdict.SLOWER, Verdict.FASTER)


def conclude(first: Sequence[Samples], confirmation: Sequence[Samples], rule: Rule) -> Judgement:
    """The verdict while a change is being confirmed in a fresh process."""
    return judge(confirmation, Rule(rule.threshold, 1))


def typical(set_ups: Sequence[Sequence[float]]) -> float:
    return median(median(each) for each in set_ups)


def noise(set_ups: Sequence[Samples]) -> float:
    return stdev(_log_ratio(each) for each in set_ups)


def resolution(noise: float, rule: Rule, set_ups: int) -> float:
    return math.expm1(_quantile(set_ups, rule.comparisons) * noise / math.sqrt(set_ups))


def _log_ratio(samples: Samples) -> float:
    return median(math.log(head / base) for base, head in zip(samples.base, samples.head, strict=True))


def _verdict(low: float, high: float, threshold: float) -> Verdict:
    if low > threshold / 2:
        return Verdict.SLOWER
    if high < -threshold / 2:
        return Verdict.FASTER
    return Verdict.SAME if -threshold < low and high < threshold else Verdict.UNDECIDED


@cache
def _quantile(count: int, comparisons: int) -> float:
    return -float(stdtrit(count - 1, ERROR_RATE / comparisons / 20))
