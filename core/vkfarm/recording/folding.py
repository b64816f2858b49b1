"""This module finds the loop in a sequence of steps: what a benchmark repeats, as against its set-up."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]

_PERIODS_TRIED = 64


class Run(NamedTuple):
    """A stretch of a sequence that consists of `repeats` copies of `period` items."""

    start: int
    period: int
    repeats: int

    @property
    def end(self) -> int:
        return self.start + self.period * self.repeats


def innermost_loop(sequence: Numbers) -> Run | None:
    """Return the shortest loop whose items make up at least a third of the sequence."""
    for run in _runs(sequence):
        if 3 * np.isin(sequence, sequence[run.start : run.start + run.period]).sum() >= len(sequence):
            return run
    return None


def widest_loop(sequence: Numbers) -> Run | None:
    """Return the loop that covers the most of the sequence, if it covers half."""
    run = max(_runs(sequence), key=lambda run: run.end - run.start, default=None)
    return run if run and 2 * (run.end - run.start) >= len(sequence) else None


def _runs(sequence: Numbers) -> Iterator[Run]:
    """Yield the longest run of each likely period, the shortest period first."""
    order = np.argsort(sequence, kind="stable")
    gaps = np.diff(order)[np.diff(sequence[order]) == 0]
    periods, votes = np.unique(gaps, return_counts=True)
    for period in sorted(periods[np.argsort(-votes, kind="stable")[:_PERIODS_TRIED]].tolist()):
        recurs = np.concatenate([[False], sequence[period:] == sequence[:-period], [False]])
        starts, ends = np.flatnonzero(np.diff(recurs)).reshape(-1, 2).T
        longest = np.argmax(ends - starts)
        if (repeats := int(ends[longest] - starts[longest]) // period + 1) > 1:
            # Part of a repeat may precede the whole ones, or follow them. A repeat starts with what ran first.
            candidates = sequence[starts[longest] : ends[longest] - (repeats - 1) * period + 1]
            first_runs = order[np.searchsorted(sequence, candidates, sorter=order)]
            yield Run(int(starts[longest] + np.argmin(first_runs)), period, repeats)
