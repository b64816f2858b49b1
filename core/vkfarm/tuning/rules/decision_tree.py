"""A decision tree picks a configuration from a case's features. This module learns one from a table of losses."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vkfarm.model.plan import Scalar
from vkfarm.tuning.optimizer import Floats, Indices, Mask

DEPTH = 6
MOST_COLUMNS = 12
SPLIT_COST, COLUMN_COST = 0.3, 0.05
"""A split, and a further configuration, must save this much log time over all cases. That keeps out flukes."""
SPLIT_SHARE = 0.001
"""A split must also save this much of the mean, so that many cases do not make a long rule."""
LOOKAHEAD = 2
"""A subtree is grown for the best test on each of so many features, and the best subtree is kept."""
COPIES, BLUR = 25, 0.4
"""Each case is learnt from in copies whose sizes are off by this much in log, which favours wide margins."""
FEWEST_BLURRED = 5
"""A feature with fewer values, such as a stride, is taken as it is."""
MOST_THRESHOLDS = 64
CLIFF, STEEPEST = 3.0, 1.0
"""A loss also counts this many times its square, up to `STEEPEST`, so that a cliff outweighs a few small losses."""
UNSERVED_LOSS = 20.0


@dataclass(frozen=True)
class Leaf:
    """A leaf picks a column of the table for the cases that meet all its conditions. No two leaves share a case."""

    column: int
    conditions: tuple[str, ...]
    cases: Mask
    """These cases meet the conditions, the ones left out of the fit included."""


@dataclass(frozen=True)
class _Test:
    holds: str
    fails: str
    passing: Mask
    """This has a row for each copy of the cases. The first is the cases as they are."""


@dataclass(frozen=True)
class _Path:
    totals: Floats
    """The loss of each column, summed over the cases at the path's end."""
    turns: tuple[tuple[int, _Test, bool], ...] = ()
    """Each turn has a feature's number, a test on it, and whether that passed."""

    @property
    def column(self) -> int:
        return int(self.totals.argmin())


def picks(leaves: Sequence[Leaf], losses: Floats) -> Indices:
    """Return each case's column, which is 0 where its leaf's column does not serve it."""
    columns = np.zeros(len(losses), dtype=np.intp)
    for leaf in leaves:
        columns[leaf.cases & ~np.isnan(losses[:, leaf.column])] = leaf.column
    return columns


def learn(features: Mapping[str, Sequence[Scalar]], losses: Floats, fitted: Mask) -> list[Leaf]:
    """Return the leaves of a tree for the `fitted` cases, without those that pick column 0.

    `losses` has each case's log time over its best, or NaN where a column does not serve it. Column 0 is what runs
    without a rule.
    """
    rng = np.random.default_rng(0)
    tests = [found for name, values in features.items() if (found := list(_tests(name, values, fitted, rng)))]
    penalties = np.nan_to_num(losses + CLIFF * np.minimum(losses, STEEPEST) ** 2, nan=UNSERVED_LOSS)
    rows = np.tile(penalties / COPIES, (COPIES, 1)).astype(np.float32)
    everything = np.flatnonzero(np.tile(fitted, COPIES))
    split_cost = max(SPLIT_COST, SPLIT_SHARE * fitted.sum())
    _, paths = _Grower(tests, rows, split_cost).grow(everything, DEPTH)
    columns = _fewer_columns(paths)
    _, paths = _Grower(tests, rows[:, columns], split_cost).grow(everything, DEPTH)
    return [_leaf(columns[path.column], path, len(losses)) for path in paths if columns[path.column]]


def _fewer_columns(paths: Sequence[_Path]) -> list[int]:
    """Return the columns that a tree picks, without those that its leaves miss least. Column 0 stays."""
    totals = np.array([path.totals for path in paths])
    columns = sorted({0, *(path.column for path in paths)})
    while len(columns) > 1:
        fewer = [[other for other in columns if other != column] for column in columns[1:]]
        costs = [totals[:, kept].min(axis=1).sum() - totals[:, columns].min(axis=1).sum() for kept in fewer]
        if min(costs) > COLUMN_COST and len(columns) <= 1 + MOST_COLUMNS:
            break
        columns = fewer[int(np.argmin(costs))]
    return columns


class _Grower:
    def __init__(self, tests: Sequence[Sequence[_Test]], losses: NDArray[np.float32], split_cost: float) -> None:
        self._tests, self._losses, self._split_cost = tests, losses, split_cost
        self._passing = [np.column_stack([test.passing.ravel() for test in own]) for own in tests]

    def grow(self, rows: Indices, depth: int) -> tuple[float, list[_Path]]:
        """Return the best tree that was found for these rows, with its cost."""
        losses = self._losses[rows]
        totals = losses.sum(axis=0)
        cost, paths = float(totals.min()), [_Path(totals)]
        if not depth or cost - losses.min(axis=1).sum() <= self._split_cost:
            return cost, paths
        splits = []
        for feature, passing in enumerate(self._passing):
            own = passing[rows]
            inside = own.T.astype(np.float32) @ losses
            costs = inside.min(axis=1) + (totals - inside).min(axis=1)
            if 0 < (passed := own[:, costs.argmin()]).sum() < len(rows):
                splits.append((costs.min(), feature, int(costs.argmin()), passed))
        for _, feature, place, passed in sorted(splits, key=lambda split: split[0])[: LOOKAHEAD if depth > 1 else 1]:
            sides = {side: self.grow(rows[passed == side], depth - 1) for side in (True, False)}
            if (total := self._split_cost + sides[True][0] + sides[False][0]) < cost:
                test, cost = self._tests[feature][place], total
                paths = [
                    _Path(path.totals, ((feature, test, side), *path.turns))
                    for side, (_, below) in sides.items()
                    for path in below
                ]
        return cost, paths


def _leaf(column: int, path: _Path, cases: int) -> Leaf:
    passing = np.ones(cases, dtype=bool)
    conditions = {}
    for feature, test, side in sorted(path.turns, key=lambda turn: (turn[0], turn[2])):
        passing &= test.passing[0] == side
        condition = test.holds if side else test.fails
        # A later bound on the same side of a number is tighter, and replaces the earlier one.
        conditions[(feature, side) if " <= " in test.holds.rpartition(")")[2] else condition] = condition
    return Leaf(column, tuple(conditions.values()), passing)


def _tests(name: str, values: Sequence[Scalar], fitted: Mask, rng: np.random.Generator) -> Iterator[_Test]:
    """Yield the tests that split the fitted cases by one feature."""
    seen = list(dict.fromkeys(value for value, is_fitted in zip(values, fitted, strict=True) if is_fitted))
    if len(seen) < 2:
        return
    term = name if all(part.strip().isidentifier() for part in name.split("*")) else f"({name})"
    if all(isinstance(value, bool) for value in values):
        yield _Test(name, f"not {term}", np.tile(np.array(values, dtype=bool), (COPIES, 1)))
        return
    if any(isinstance(value, str) for value in values):
        for level in seen:
            equal = np.tile([value == level for value in values], (COPIES, 1))
            yield _Test(f"{term} == {level!r}", f"{term} != {level!r}", equal)
        return
    levels = sorted(map(float, seen))
    copies = _blurred(np.array(values, dtype=float), levels, rng)
    widest = sorted(pairwise(levels), key=lambda gap: (gap[0] - gap[1]) / (abs(gap[0]) + abs(gap[1])))
    for low, high in widest[:MOST_THRESHOLDS]:
        threshold = _round_between(low, high)
        text = f"{threshold:.15g}" if abs(threshold) < 1e5 else np.format_float_scientific(threshold, trim="-")
        text = text.replace("e+0", "e").replace("e+", "e")
        yield _Test(f"{term} <= {text}", f"{term} > {text}", copies <= threshold)


def _blurred(numbers: Floats, levels: Sequence[float], rng: np.random.Generator) -> Floats:
    """Return the numbers as they are, and then their copies. Those of a narrow range are blurred less."""
    spread = np.log(levels).std() if len(levels) >= FEWEST_BLURRED and levels[0] > 0 else 0.0
    errors = rng.normal(0, min(BLUR, spread / 3), (COPIES // 2, len(numbers)))
    return np.asarray(numbers * np.exp(np.vstack([np.zeros(len(numbers)), errors, -errors])))


def _round_between(low: float, high: float) -> float:
    """Return a number of few digits from `low` up to but not including `high`, near the middle."""
    if high - low == 1:
        return low
    middle = math.sqrt(low * high) if low > 0 else (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 16))
    return next((number for number in rounded if abs(number - middle) <= (high - low) / 4), low)
