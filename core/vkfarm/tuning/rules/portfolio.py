"""One model of all a kernel's cases says what to try next on each, and which few configurations cover them all."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from vkfarm.model.plan import Scalar
from vkfarm.tuning.optimizer import Floats, Mask, in_turn, kinds
from vkfarm.tuning.study import Configuration

SHORTLIST = 18
SLOWEST = math.log(2.5)
"""Greater losses count as this one, so that the model spends its effort on telling the quick configurations apart."""
WORTH_TRYING = math.log(1.25)
"""While the search goes on, a shortlisted configuration is tried where it is expected to lose no more than this."""
DOUBT = 0.02
"""The shortlist takes a loss that was only predicted to be so much greater."""
TREES = 40
MOST_PAIRED = 16
"""With up to so many parameters, the model also sees the product of each two, such as a tile's size."""


class Portfolio:
    """A portfolio is a table of times, with a row for each case and a column for each configuration."""

    def __init__(
        self,
        cases: Sequence[Mapping[str, Scalar]],
        configurations: Sequence[Configuration],
        serves: Mask,
        times: Floats,
    ) -> None:
        """Take times that are NaN where untried, and infinite where the configuration was dropped."""
        self._cases, self._configurations = _encode(cases), _encode(configurations, paired=True)
        self._kinds = kinds(configurations)
        self._serves, self._tried = serves, ~np.isnan(times)
        self._sound = ~np.isinf(times).any(axis=0)
        best = np.where(np.isfinite(times), times, np.finfo(float).max).min(axis=1, keepdims=True)
        self._losses = np.where(self._tried, np.log(np.fmin(np.fmax(times / best, 1), math.exp(SLOWEST))), 0.0)
        self._expected, self._deviation = self._predict()

    def propose(self, counts: Sequence[int]) -> list[list[int]]:
        """Return up to so many untried columns for each case: of the shortlist, of similar cases, and the model's."""
        rng = np.random.default_rng(int(self._tried.sum()))
        shortlist = self.shortlist(np.ones(len(counts), dtype=bool), doubt=0.0)
        winners = np.where(self._tried, self._losses, np.inf).argmin(axis=1)
        proposals = []
        for case, count in enumerate(counts):
            untried = self._serves[case] & ~self._tried[case]
            if self._tried[case].any():
                expected = self._expected[case]
                nearest = np.argsort(((self._cases - self._cases[case]) ** 2).sum(axis=1), kind="stable")
                hopes = expected - self._deviation[case] * rng.uniform(0, 1.5, len(expected))
                shared = [column for column in shortlist if expected[column] < WORTH_TRYING]
                sources = [sorted(shared, key=lambda column: expected[column]), winners[nearest[:8]], np.argsort(hopes)]
            else:
                sources = [in_turn(self._kinds, rng)]
            turns = itertools.zip_longest(
                *([int(column) for column in source if untried[column]] for source in sources)
            )
            columns = dict.fromkeys(column for turn in turns for column in turn if column is not None)
            proposals.append(list(columns)[: max(count, 0)])
        return proposals

    def shortlist(self, cases: Mask, doubt: float = DOUBT) -> list[int]:
        """Return the few columns among which each of these cases has a quick one. None was dropped anywhere."""
        losses = np.where(self._serves & self._sound, self._expected + doubt * ~self._tried, 2 * SLOWEST)[cases]
        # The second quickest counts a little too: a simple rule cannot always reach the quickest.
        first, second = np.full((2, len(losses), 1), 2 * SLOWEST)
        chosen: list[int] = []
        for _ in range(SHORTLIST):
            firsts, seconds = np.minimum(first, losses), np.minimum(second, np.maximum(first, losses))
            savings = (first - firsts + 0.3 * (second - seconds)).sum(axis=0)
            savings[chosen] = 0
            if savings.max() <= 0:
                break
            chosen.append(int(savings.argmax()))
            first, second = firsts[:, chosen[-1:]], seconds[:, chosen[-1:]]
        return chosen

    def _predict(self) -> tuple[Floats, Floats]:
        """Return the loss to expect in every cell, and its deviation. A cell that was tried has its own loss."""
        from sklearn.ensemble import ExtraTreesRegressor  # It takes a second to import.

        expected, deviation = self._losses.copy(), np.zeros_like(self._losses)
        untried = self._serves & ~self._tried
        if self._tried.any() and untried.any():
            forest = ExtraTreesRegressor(TREES, max_features=0.5, min_samples_leaf=2, random_state=0)
            forest.fit(self._rows(self._tried), self._losses[self._tried])
            rows = self._rows(untried)
            votes = np.array([tree.predict(rows, check_input=False) for tree in forest.estimators_])
            expected[untried], deviation[untried] = votes.mean(axis=0), votes.std(axis=0)
        return expected, deviation

    def _rows(self, cells: Mask) -> NDArray[np.float32]:
        cases, columns = np.nonzero(cells)
        return np.hstack([self._cases[cases], self._configurations[columns]], dtype=np.float32)


def _encode(items: Sequence[Mapping[str, Scalar]], paired: bool = False) -> Floats:
    """Return a row for each item, with the logarithm of each number and a column for each text."""
    numbers, texts = [], []
    for name in dict.fromkeys(name for item in items for name in item):
        values = [item.get(name, 0) for item in items]
        if any(isinstance(value, str) for value in values):
            texts += [np.array([value == level for value in values], dtype=float) for level in dict.fromkeys(values)]
        elif len(set(values)) > 1:
            numbers.append(np.arcsinh(2 * np.array(values, dtype=float)))
    pairs = itertools.combinations(numbers, 2) if paired and len(numbers) <= MOST_PAIRED else ()
    return np.column_stack([np.zeros(len(items)), *numbers, *texts, *(first + second for first, second in pairs)])
