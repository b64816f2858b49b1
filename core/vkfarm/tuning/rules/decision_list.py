"""A decision list picks a configuration from a case's features. This module learns one from a table of losses."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vkfarm.model.plan import Scalar
from vkfarm.tuning.optimizer import Floats, Mask

MOST_ENTRIES = 8
ENTRY_COST, TEST_COST = 0.05, 0.04
"""An entry, and each of its tests, must save this much log time, summed over the cases. That keeps out flukes."""
MOST_THRESHOLDS = 48
FIRST_TESTS = 6
"""So many of the best single tests are tried with every second one."""


@dataclass(frozen=True)
class Entry:
    """An entry picks a column of the table for the cases that pass all its tests. A later entry wins."""

    column: int
    tests: tuple[str, ...]
    passing: Mask
    """This says which cases it applies to, the ones left out of the fit included."""


def picks(entries: Sequence[Entry], cases: int) -> NDArray[np.intp]:
    """Return each case's column, which is 0 where no entry applies."""
    columns = np.zeros(cases, dtype=np.intp)
    for entry in entries:
        columns[entry.passing] = entry.column
    return columns


class Learner:
    """A learner inserts the entry that saves most, reconsiders the earlier ones, and repeats."""

    def __init__(self, features: Mapping[str, Sequence[Scalar]], losses: Floats, serves: Mask, fitted: Mask) -> None:
        """Take each case's log time over its best for each column, of which the first is what runs without a rule.

        An entry passes over the cases that its column does not serve. Only the `fitted` cases are learnt from.
        """
        self._losses = np.where(fitted[:, None] & serves, losses, 0.0)
        self._serves = serves
        tests = sorted(
            (test for name, values in features.items() for test in _tests(name, values, fitted)),
            key=lambda test: -test[0],
        )
        # Of tests that split the fitted cases alike, the one with the widest gap around its threshold is kept.
        distinct = {passing[fitted].tobytes(): (text, passing) for _, text, passing in reversed(tests)}
        self._texts = ["", *(text for text, _ in distinct.values())]
        self._passing = np.array([np.ones(len(fitted)), *(passing for _, passing in distinct.values())], dtype=float)

    def learn(self) -> list[Entry]:
        entries: list[Entry] = []
        while len(entries) < MOST_ENTRIES and self._cost(longer := self._extended(entries)) < self._cost(entries):
            entries = self._reconsidered(longer)
        return entries

    def _reconsidered(self, entries: list[Entry]) -> list[Entry]:
        place = 0
        while place < len(entries):
            others = entries[:place] + entries[place + 1 :]
            rival = min(others, self._extended(others), key=self._cost)
            entries, place = (rival, 0) if self._cost(rival) < self._cost(entries) - 1e-9 else (entries, place + 1)
        return entries

    def _current(self, entries: Sequence[Entry]) -> Floats:
        return self._losses[np.arange(len(self._losses)), picks(entries, len(self._losses))]

    def _cost(self, entries: Sequence[Entry]) -> float:
        return float(self._current(entries).sum()) + sum(ENTRY_COST + TEST_COST * len(entry.tests) for entry in entries)

    def _extended(self, entries: list[Entry]) -> list[Entry]:
        """Return the list with the best further entry, in the best place."""
        best, extended = 0.0, entries
        for place in range(len(entries) + 1):
            reached = picks(entries[place:], len(self._losses)) == 0
            savings = (self._current(entries)[:, None] - self._losses) * (self._serves & reached[:, None])
            for column in range(1, savings.shape[1]):
                if savings[:, column].clip(0).sum() <= best:
                    continue
                saving, tests = self._best_tests(savings[:, column])
                if saving > best:
                    passing = self._serves[:, column] & self._passing[[0, *tests]].all(axis=0)
                    entry = Entry(column, tuple(self._texts[test] for test in tests), passing)
                    best, extended = saving, [*entries[:place], entry, *entries[place:]]
        return extended

    def _best_tests(self, savings: Floats) -> tuple[float, list[int]]:
        """Return the greatest saving that up to two tests can pick out, and those tests. Test 0 always passes."""
        costs = TEST_COST * (np.arange(len(self._texts)) > 0)
        # A test that leaves some losses in is still a good start, if it keeps the savings.
        promise = self._passing @ np.column_stack([savings, np.where(savings > 0, savings, savings / 8)])
        firsts = np.unique([0, *np.argsort(-promise, axis=0, kind="stable")[:FIRST_TESTS].ravel()])
        totals = (self._passing[firsts] * savings) @ self._passing.T - costs[firsts, None] - costs
        row, second = np.unravel_index(totals.round(9).argmax(), totals.shape)
        return float(totals[row, second]), sorted({int(firsts[row]), int(second)} - {0})


def _tests(name: str, values: Sequence[Scalar], fitted: Mask) -> Iterator[tuple[float, str, Mask]]:
    """Yield the tests on one feature, each with how widely it separates the fitted cases, and the cases that pass."""
    seen = list(dict.fromkeys(value for value, is_fitted in zip(values, fitted, strict=True) if is_fitted))
    if len(seen) < 2:
        return
    if all(isinstance(value, bool) for value in values):
        yield math.inf, f"({name})", np.array(values, dtype=bool)
        yield math.inf, f"not ({name})", ~np.array(values, dtype=bool)
        return
    term = name if all(part.strip().isidentifier() for part in name.split("*")) else f"({name})"
    if any(isinstance(value, str) for value in values):
        for level in seen:
            equal = np.array([value == level for value in values])
            yield math.inf, f"{term} == {level!r}", equal
            yield math.inf, f"{term} != {level!r}", ~equal
        return
    numbers, levels = np.array(values, dtype=float), sorted(map(float, seen))
    gaps = [((high - low) / (abs(high) + abs(low)), low, high) for low, high in pairwise(levels)]
    for width, low, high in sorted(gaps, reverse=True)[:MOST_THRESHOLDS]:
        threshold = _round_between(low, high)
        text = f"{threshold:.15g}" if abs(threshold) < 1e5 else np.format_float_scientific(threshold, trim="-")
        text = text.replace("e+0", "e").replace("e+", "e")
        yield width, f"{term} <= {text}", numbers <= threshold
        yield width, f"{term} > {text}", numbers > threshold


def _round_between(low: float, high: float) -> float:
    """Return a number of few digits from `low` up to but not including `high`, near the middle."""
    if high - low == 1:
        return low
    middle = math.sqrt(low * high) if low > 0 else (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 16))
    return next((number for number in rounded if abs(number - middle) <= (high - low) / 4), low)
