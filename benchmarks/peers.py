"""These are other tools' default rules. asv's is its own code; the rest are written here from their descriptions.

A rule gets base's and head's times as arrays of benchmark x replicate x sample, and answers for each benchmark:
1 for slower, -1 for faster, 0 for no change.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from asv.commands.compare import _is_result_better
from asv_runner.statistics import compute_stats
from numpy.typing import NDArray
from scipy import stats

TimeArray = NDArray[np.float64]
Calls = NDArray[np.float64]


@dataclass(frozen=True)
class PeerRule:
    name: str
    rule: Callable[[TimeArray, TimeArray], Calls]
    replicates: int
    """The rule reads this many of a benchmark's replicates."""
    samples: int
    """The rule reads this many of head's samples."""
    history: int = 0
    """This many further replicates of base stand for the results of earlier commits."""


def asv(base: TimeArray, head: TimeArray) -> Calls:
    """The medians differ by a factor of 1.1, and Mann-Whitney gives p < 0.002, on two rounds of five samples."""
    calls = []
    for before, after in zip(_pooled(base[..., :5]).tolist(), _pooled(head[..., :5]).tolist(), strict=True):
        (old, old_stats), (new, new_stats) = compute_stats(before, 1), compute_stats(after, 1)
        slower = _is_result_better(old, new, (old_stats, before), (new_stats, after), 1.1)
        faster = _is_result_better(new, old, (new_stats, after), (old_stats, before), 1.1)
        calls.append(slower - faster)
    return np.array(calls, dtype=float)


def pinpoint(base: TimeArray, head: TimeArray) -> Calls:
    """Wilcoxon's signed-rank test on the pairs' logarithms gives p < 0.05."""
    logs = np.log(_pooled(head) / _pooled(base))
    ranks = np.sign(logs) * stats.rankdata(np.abs(logs), axis=1)
    return np.sign(ranks.sum(axis=1)) * (stats.wilcoxon(logs, axis=1, method="approx").pvalue < 0.05)


def tango(base: TimeArray, head: TimeArray) -> Calls:
    """The paired z is at least 2.6, and the change is over 1 %."""
    differences = _pooled(head) - _pooled(base)
    mean = differences.mean(axis=1)
    significant = np.abs(mean) >= 2.6 * stats.sem(differences, axis=1)
    return np.sign(mean) * (significant & (np.abs(mean) > 0.01 * _pooled(base).mean(axis=1)))


def nvbench(base: TimeArray, head: TimeArray) -> Calls:
    """The change exceeds the smaller of the two relative standard deviations."""
    before, after = _pooled(base), _pooled(head)
    change = after.mean(axis=1) / before.mean(axis=1) - 1
    noise = np.minimum(stats.variation(before, axis=1, ddof=1), stats.variation(after, axis=1, ddof=1))
    return np.sign(change) * (np.abs(change) > noise)


def bencher(base: TimeArray, head: TimeArray) -> Calls:
    """The mean is above the 99 % prediction limit of the earlier results. It never says faster."""
    earlier = base[:, 1:].mean(axis=2)
    count = earlier.shape[1]
    reach = stats.t.ppf(0.99, count - 1) * earlier.std(axis=1, ddof=1) * np.sqrt(1 + 1 / count)
    return 1.0 * (head[:, 0].mean(axis=1) > earlier.mean(axis=1) + reach)


def conbench(base: TimeArray, head: TimeArray) -> Calls:
    """The minimum is 5 standard deviations above the mean of the earlier minima. It never says faster."""
    earlier = base[:, 1:].min(axis=2)
    return 1.0 * (head[:, 0].min(axis=1) > earlier.mean(axis=1) + 5 * earlier.std(axis=1, ddof=1))


def _pooled(times: TimeArray) -> TimeArray:
    return times.reshape(len(times), -1)


PEERS = (
    PeerRule("asv", asv, replicates=2, samples=10),
    PeerRule("Pinpoint", pinpoint, replicates=3, samples=30),
    PeerRule("tango", tango, replicates=5, samples=50),
    PeerRule("nvbench", nvbench, replicates=5, samples=50),
    PeerRule("Bencher", bencher, replicates=1, samples=10, history=64),
    PeerRule("Conbench", conbench, replicates=1, samples=10, history=100),
)
