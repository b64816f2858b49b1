"""This module finds where an output differs from what it should be, a block at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from vkfarm.arrays.lazy import Array
from vkfarm.model.plan import Plan, default_tolerance

BLOCK = 1 << 16
EXAMPLES = 16


@dataclass(frozen=True)
class Differences:
    count: int
    offsets: tuple[int, ...]
    """These are the first differences in each of the first few blocks that have any."""


def find(size: int, test: Callable[[slice], Array]) -> Differences:
    count, offsets = 0, []
    with np.errstate(all="ignore"):
        for block in _blocks(size):
            if hits := int(np.count_nonzero(mask := test(block))):
                count += hits
                offsets.append(block.start + int(mask.argmax()))
    return Differences(count, tuple(offsets[:EXAMPLES]))


def tolerance_of(plan: Plan) -> float:
    return default_tolerance(plan.buffers) if plan.check.tolerance is None else plan.check.tolerance


def rms(values: Array) -> float:
    """Return the root mean square, counting values that are not finite as zero."""
    root = 0.0
    for block in _blocks(values.size):
        finite = values[block][np.isfinite(values[block])].astype(np.float64, copy=False)
        if largest := float(np.abs(finite).max(initial=0)):
            root = math.hypot(root, largest * float(np.linalg.norm(finite / largest)) / math.sqrt(values.size))
    return root


def mismatches(got: Array, expected: Array, tolerance: float | None, scale: float) -> Differences:
    """Compare two flat arrays. Without a tolerance they are compared exactly, as the integers that `got` can hold."""

    def test(block: slice) -> Array:
        mine, theirs = got[block], expected[block]
        if tolerance is None:
            whole = np.rint(theirs).astype(np.int64) if theirs.dtype.kind == "f" else theirs
            return np.asarray(mine != whole.astype(mine.dtype))
        theirs = theirs.astype(np.float64, copy=False)
        allowed = tolerance * (np.abs(theirs) + scale)
        near = (np.abs(mine - theirs) <= allowed) & np.isfinite(theirs)
        return np.asarray(~(near | (mine == theirs)))

    return find(got.size, test)


def _blocks(size: int) -> Iterator[slice]:
    return (slice(start, start + BLOCK) for start in range(0, size, BLOCK))
