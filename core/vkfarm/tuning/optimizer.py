"""The optimizer proposes configurations to try. Proposals depend only on the space, the seed and the trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vkfarm.model.plan import Scalar
from vkfarm.tuning.study import Configuration

Indices = NDArray[np.intp]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

BATCH = 10
"""How many proposals to try before asking again."""
RANDOM_TRIALS = 10
"""The model starts after this many random trials."""
RIVAL_SHARE = 0.3
"""This share of a batch goes to a rival of the best trial: another variant, or the other side of a switch."""
MODELLED_TRIALS = 500
"""The model takes at most this many trials: the quickest half and a sample of the rest. A fit's cost is cubic."""
CANDIDATES = 5000
"""At most this many are rated for one proposal: half near the best trials, half at random."""
MOST_LEVELS = 64
"""So many of a parameter's values get a feature of their own. Numbers beyond them are told apart by their order."""
LENGTH_SCALE = 2.5
NOISE = 0.01
WIDE_TRIALS, CYCLE = 60, 100
"""Of each cycle of trials, the first look widely and the rest close to the best."""


@dataclass(frozen=True)
class _Outlook:
    """An outlook says how a model sees sizes, and what it looks for."""

    weights: tuple[float, float, float]
    """Two sizes are so far apart for being different, for their order, and if only one is a power of two."""
    power: float
    """The model is of this power of speed. A low one tells slow configurations apart, and a high one the quick."""
    optimism: float
    """A candidate is rated so many deviations above its expected value."""


_RIVAL = _Outlook((0.2, 4.0, 1.0), power=0.5, optimism=2.0)
_WIDE = _Outlook((0.2, 2.0, 2.0), power=0.5, optimism=3.0)
_CLOSE = _Outlook((0.4, 1.0, 1.0), power=2.0, optimism=1.0)


@dataclass(frozen=True)
class Evaluation:
    configuration: Configuration
    time_us: float | None
    """The time is absent if the configuration was wrong, hung or could not run."""


@dataclass(frozen=True)
class _Parameter:
    choices: Indices
    """Which of the parameter's values each configuration has. Its absence is a value too."""
    features: Floats
    """A row for each value. A size's has two more columns: for its order, and for being no power of two."""
    is_size: bool
    is_switch: bool
    """Whether it is text or has two values, and so may select quite different code."""
    is_odd: Mask
    """Which of the configurations give it a size that is no power of two."""


class Optimizer:
    """Bayesian optimisation over a list of valid configurations, which need not have the same parameters."""

    def __init__(self, configurations: Sequence[Configuration], seed: int = 0) -> None:
        self._names = sorted({name for configuration in configurations for name in configuration})
        distinct = {self._key(configuration): configuration for configuration in configurations}
        self._configurations = list(distinct.values())
        self._index = {key: index for index, key in enumerate(distinct)}
        self._parameters = [_encode(values) for values in zip(*distinct, strict=True)]
        self._seed = seed
        self._shuffled = in_turn(kinds(self._configurations), np.random.default_rng(seed))

    def propose(self, trials: Sequence[Evaluation], count: int = BATCH) -> list[Configuration]:
        """Return up to `count` untried configurations; none once all are tried.

        The trials may come in any order, and those outside the space, such as a default that it lacks, are ignored.
        """
        tried, times = self._known(trials)
        is_open = np.ones(len(self._configurations), dtype=bool)
        is_open[tried] = False
        chosen: list[int] = []
        if len(tried) >= RANDOM_TRIALS:
            shares = [
                (self._rival(tried, is_open), round(count * RIVAL_SHARE), _RIVAL),
                (np.ones_like(is_open), count, _WIDE if len(tried) % CYCLE < WIDE_TRIALS else _CLOSE),
            ]
            for region, upto, outlook in shares:
                inside = region[tried]
                chosen += self._best_in(region & is_open, tried[inside], times[inside], upto - len(chosen), outlook)
                is_open[chosen] = False
        chosen += self._shuffled[is_open[self._shuffled]][: max(count - len(chosen), 0)].tolist()
        return [self._configurations[index] for index in chosen]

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

    def _rival(self, tried: Indices, is_open: Mask) -> Mask:
        """Return the least explored region that differs from the best trial in a switch, at its roundest sizes.

        Such a region can be slow on average and still hold the optimum, which one model of the whole would not find.
        """
        odd_sizes = np.sum([parameter.is_odd for parameter in self._parameters], axis=0)
        regions = []
        for parameter in (parameter for parameter in self._parameters if parameter.is_switch):
            for value in set(range(len(parameter.features))) - {parameter.choices[tried[0]]}:
                region = parameter.choices == value
                regions.append(region & (odd_sizes == odd_sizes[region].min()))
        return min(regions, key=lambda region: (~is_open[region]).mean(), default=np.zeros_like(is_open))

    def _best_in(self, region: Mask, tried: Indices, times: Floats, count: int, outlook: _Outlook) -> list[int]:
        """Return the region's most promising configurations, by a model of the trials in it."""
        candidates = self._shuffled[region[self._shuffled]]
        if min(count, len(candidates)) <= 0 or len(set(times)) < 2:
            return list(candidates[: max(count, 0)])
        rng = np.random.default_rng([self._seed, len(tried)])
        candidates = _limited(candidates, max(CANDIDATES, count), rng, self._differences(candidates, tried[:5]))
        kept = _limited(np.arange(len(tried)), MODELLED_TRIALS, rng, times)
        known, unknown = self._features(tried[kept], outlook), self._features(candidates, outlook)
        speeds = (times[0] / times[kept]) ** outlook.power
        return list(candidates[_most_promising(known, speeds, unknown, count, outlook.optimism)])

    def _differences(self, these: Indices, others: Indices) -> Floats:
        """Return in how many parameters each of these differs from the nearest of the others."""
        differs = [parameter.choices[these, None] != parameter.choices[others] for parameter in self._parameters]
        return np.asarray(np.sum(differs, axis=0, dtype=np.uint16).min(axis=1), dtype=float)

    def _features(self, indices: Indices, outlook: _Outlook) -> Floats:
        columns = []
        for parameter in self._parameters:
            rows = parameter.features[parameter.choices[indices]]
            columns.append(rows * np.repeat(outlook.weights, [rows.shape[1] - 2, 1, 1]) if parameter.is_size else rows)
        return np.hstack(columns)


def kinds(configurations: Sequence[Configuration]) -> Indices:
    """Return a number for each configuration, the same for those with the same parameters and the same text values."""
    numbers: dict[frozenset[object], int] = {}
    keys = (
        frozenset((name, isinstance(value, str) and value) for name, value in configuration.items())
        for configuration in configurations
    )
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.intp)


def in_turn(groups: Indices, rng: np.random.Generator) -> Indices:
    """Return a random order in which the groups take turns, so that a small one is not drowned by a large one."""
    shuffled = rng.permutation(len(groups))
    turns = np.zeros(len(groups))
    for group in np.unique(groups):
        members = groups[shuffled] == group
        turns[members] = np.arange(members.sum())
    return shuffled[np.argsort(turns, kind="stable")]


def _limited(items: Indices, limit: int, rng: np.random.Generator, costs: Floats) -> Indices:
    """Return all the items if they are few; otherwise fill half the limit with the cheapest and sample the rest."""
    if len(items) <= limit:
        return items
    ranked = items[np.argsort(costs, kind="stable")]
    return np.concatenate([ranked[: limit // 2], rng.choice(ranked[limit // 2 :], limit - limit // 2, replace=False)])


def _encode(values: Sequence[Scalar | None]) -> _Parameter:
    """Return one parameter's features. Three or more numbers are sizes, and GPUs favour powers of two among those."""
    numbers = sorted({value for value in values if isinstance(value, int | float)})
    levels = [*numbers, *sorted({value for value in values if not isinstance(value, int | float)}, key=repr)]
    position = {value: index for index, value in enumerate(levels)}
    choices = np.array([position[value] for value in values], dtype=np.intp)
    features = np.eye(len(levels), min(len(levels), MOST_LEVELS)) / math.sqrt(2)
    if len(numbers) <= 2 or any(isinstance(level, str) for level in levels):
        return _Parameter(choices, features, False, len(levels) <= MOST_LEVELS, np.zeros(len(values), dtype=bool))
    order = np.append(np.linspace(0, 1, len(numbers)), 0.5)[: len(levels)]
    is_odd = np.array([math.frexp(number)[0] != 0.5 for number in numbers] + [False])[: len(levels)]
    return _Parameter(choices, np.column_stack([features, order, is_odd]), True, False, is_odd[choices])


def _covariance(these: Floats, those: Floats) -> Floats:
    """Return the Matérn 3/2 covariance of each of these with each of those."""
    squares = (these**2).sum(axis=1)[:, None] + (those**2).sum(axis=1) - 2 * these @ those.T
    distances = np.sqrt(3 * squares.clip(0)) / LENGTH_SCALE
    return np.asarray((1 + distances) * np.exp(-distances))


def _most_promising(tried: Floats, speeds: Floats, candidates: Floats, count: int, optimism: float) -> list[int]:
    """Return the candidates with the highest upper bounds under a Gaussian process.

    Each choice takes away the uncertainty that trying it will, so that a batch does not crowd around one point.
    """
    whitening = np.linalg.inv(np.linalg.cholesky(_covariance(tried, tried) + NOISE * np.eye(len(tried))))
    explained = whitening @ _covariance(tried, candidates)
    mean = whitening @ ((speeds - speeds.mean()) / speeds.std()) @ explained
    variance = 1 - (explained**2).sum(axis=0)
    chosen: list[int] = []
    for _ in range(min(count, len(candidates))):
        chosen.append(best := int((mean + optimism * np.sqrt(variance.clip(0))).argmax()))
        covariance = _covariance(candidates[[best]], candidates)[0] - explained[:, best] @ explained
        explained = np.vstack([explained, covariance / math.sqrt(variance[best] + NOISE)])
        variance, mean[best] = variance - explained[-1] ** 2, -math.inf
    return chosen
