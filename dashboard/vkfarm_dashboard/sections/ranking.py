"""The ranking says what it costs each device to run one variant for all of a kernel's cases."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import geometric_mean

from vkfarm.model.benchmark import DEFAULT
from vkfarm.store.dashboard.timings import Timing

Costs = dict[str, dict[str, float]]
"""A cost, by pool and variant, is the time over that pool's best variant's, less one.

The mean is taken over cases, never over pools.
"""


def costs(timings: Iterable[Timing]) -> Costs:
    """Rank each variant on the pools where it has a time for every case that any variant has there."""
    times: dict[str, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for timing in timings:
        if timing.time:
            times[timing.pool][timing.variant][timing.case] = timing.time
    return {pool: found for pool, variants in times.items() if (found := _on_one_pool(variants))}


def _on_one_pool(variants: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    cases = {case for name, times in variants.items() if name != DEFAULT for case in times}
    means = {
        name: geometric_mean(times[case] for case in cases)
        for name, times in variants.items()
        if cases and cases <= times.keys()
    }
    best = min((mean for name, mean in means.items() if name != DEFAULT), default=None)
    return {} if best is None else {name: mean / best - 1 for name, mean in means.items()}


def best_for_all(found: Costs) -> tuple[str, str] | None:
    """Return the variant whose worst cost is least and the pool that bears it, or None if none runs everywhere."""
    if not found:
        return None
    everywhere = set.intersection(*(set(variants) for variants in found.values())) - {DEFAULT}
    worst = [(*max((found[pool][name], pool) for pool in found), name) for name in everywhere]
    return (min(worst)[2], min(worst)[1]) if worst else None
