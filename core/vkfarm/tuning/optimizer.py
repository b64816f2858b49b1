"""The optimizer proposes configurations to try. Proposals depend only on the space, the seed and the trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from vkfarm.errors import InputError
from vkfarm.model.plan import Scalar
from vkfarm.tuning.study import Configuration

Indices = NDArray[np.intp]
Floats = NDArray[np.float64]

BATCH = 10
"""How many proposals to try before asking again."""
RANDOM_TRIALS = 20
"""The model starts after this many random trials."""
MODELLED_TRIALS = 500
"""The model takes at most this many trials: the quickest half and a sample of the rest. A fit's cost is cubic."""
CANDIDATES = 5000
"""At most this many are rated for one proposal: half near the best trials, half at random."""
MOST_LEVELS = 64
"""So many of a parameter's values get a feature of their own. Numbers beyond them are told apart by their order."""
LENGTH_SCALE = 2.5
NOISE = 0.01


@dataclass(frozen=True)
class Evaluation:
    configuration: Configuration
    time_us: float | None
    """The time is absent if the configuration was wrong, hung or could not run."""


class Optimizer:
    """Bayesian optimisation over a list of valid configurations, which all have the same parameters."""

    def __init__(self, configurations: Sequence[Configuration], seed: int = 0) -> None:
        self._names = sorted(configurations[0]) if configurations else []
        if any(configuration.keys() != configurations[0].keys() for configuration in configurations):
            raise InputError("The configurations of one search must all have the same parameters.")
        distinct = {self._key(configuration): configuration for configuration in configurations}
        self._configurations = list(distinct.values())
        self._index = {key: index for index, key in enumerate(distinct)}
        self._parameters = [
            _encode([configuration[name] for configuration in self._configurations]) for name in self._names
        ]
        self._seed = seed

    def propose(self, trials: Sequence[Evaluation], count: int = BATCH) -> list[Configuration]:
        """Return up to `count` untried configurations, the most promising first; none once all are tried.

        The trials may come in any order, and those outside the space, such as a default that it lacks, are ignored.
        """
        tried, times = self._known(trials)
        shuffled = np.random.default_rng(self._seed).permutation(len(self._configurations))
        untried = shuffled[~np.isin(shuffled, tried)]
        if len(tried) >= RANDOM_TRIALS and min(count, len(untried)) > 0 and times.min() < times.max():
            untried = self._by_promise(untried, tried, times, count)
        return [self._configurations[index] for index in untried[: max(count, 0)]]

    def _key(self, configuration: Configuration) -> tuple[Scalar | None, ...]:
        return tuple(map(configuration.get, self._names))

    def _known(self, trials: Sequence[Evaluation]) -> tuple[Indices, Floats]:
        """Return the tried configurations and their times, quickest first. A failure's time is infinite."""
        times: dict[int, float] = {}
        for trial in trials:
            if (index := self._index.get(self._key(trial.configuration))) is not None:
                times[index] = min(times.get(index, math.inf), trial.time_us or math.inf)
        order = sorted(times, key=lambda index: (times[index], index))
        return np.array(order, dtype=np.intp), np.array([times[index] for index in order])

    def _by_promise(self, untried: Indices, tried: Indices, times: Floats, count: int) -> Indices:
        rng = np.random.default_rng([self._seed, len(tried)])
        untried = _limited(untried, max(CANDIDATES, count), rng, self._differences(untried, tried[:5]))
        kept = _limited(np.arange(len(tried)), MODELLED_TRIALS, rng, times)
        promise = _expected_gain(self._features(tried[kept]), times[0] / times[kept], self._features(untried))
        return untried[np.argsort(-promise, kind="stable")]

    def _differences(self, these: Indices, others: Indices) -> Floats:
        """Return in how many parameters each of these differs from the nearest of the others."""
        differs = [choices[these, None] != choices[others] for choices, _ in self._parameters]
        return np.asarray(np.sum(differs, axis=0, dtype=np.uint16).min(axis=1), dtype=float)

    def _features(self, indices: Indices) -> Floats:
        return np.hstack([table[choices[indices]] for choices, table in self._parameters])


def _limited(items: Indices, limit: int, rng: np.random.Generator, costs: Floats) -> Indices:
    """Return all the items if they are few; otherwise fill half the limit with the cheapest and sample the rest."""
    if len(items) <= limit:
        return items
    ranked = items[np.argsort(costs, kind="stable")]
    return np.concatenate([ranked[: limit // 2], rng.choice(ranked[limit // 2 :], limit - limit // 2, replace=False)])


def _encode(values: Sequence[Scalar]) -> tuple[Indices, Floats]:
    """Return which of one parameter's values each configuration has, and a row of features for each value.

    All values are somewhat apart. Numbers also lie in their order, and powers of two, which GPUs favour, lie together.
    """
    levels = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    position = {value: index for index, value in enumerate(levels)}
    numbers = [value for value in levels if not isinstance(value, str)]
    table = np.eye(len(levels), min(len(levels), MOST_LEVELS)) / math.sqrt(2)
    if len(numbers) == len(levels) > 2:
        order = np.linspace(0, 1, len(levels))
        is_power = np.array([math.frexp(number)[0] == 0.5 for number in numbers])
        table = np.column_stack([0.6 * table, 1.5 * order, 0.6 * is_power])
    return np.array([position[value] for value in values], dtype=np.intp), table


def _expected_gain(tried: Floats, speeds: Floats, candidates: Floats) -> Floats:
    """Return by how much each candidate is expected to beat the best speed, which is 1, under a Gaussian process.

    Modelling speed instead of time keeps the many slow configurations from drowning the differences among the quick.
    """
    from sklearn.gaussian_process import GaussianProcessRegressor  # takes a second to import
    from sklearn.gaussian_process.kernels import Matern

    model = GaussianProcessRegressor(Matern(LENGTH_SCALE, nu=1.5), alpha=NOISE, optimizer=None, normalize_y=True)
    mean, deviation = model.fit(tried, speeds).predict(candidates, return_std=True)
    z = (mean - 1) / deviation
    return np.asarray(deviation * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi)))
