"""This module finds where an output differs from what it should be, and by how much, a block at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from vkfarm.arrays.lazy import Array
from vkfarm.util.threads import spread
from vkfarm_worker.runners.shader.child.check.elements import Elements

BLOCK = 1 << 16
SUSPECTS = 1 << 20
"""About this many of the elements that need a closer look are kept."""
MASK_GAP = 1e3
SMALLEST_MASK = 1e4
"""A magnitude of at least `SMALLEST_MASK`, and `MASK_GAP` times every lesser one, is taken for a mask."""


@dataclass(frozen=True)
class Differences:
    count: int
    first: int = 0


def find(size: int, test: Callable[[slice], Array]) -> Differences:
    count, first = 0, 0
    with np.errstate(all="ignore"):
        for block in blocks(size):
            if hits := int(np.count_nonzero(mask := test(block))):
                first = first if count else block.start + int(mask.argmax())
                count += hits
    return Differences(count, first)


def blocks(size: int) -> Iterator[slice]:
    return (slice(start, start + BLOCK) for start in range(0, size, BLOCK))


def rms(values: Array, below: float = math.inf) -> float:
    """Return the root mean square of the values, counting masks such as -1e9 and infinities as zero."""
    root, largest = 0.0, 0.0
    for sizes in _sizes(values, below):
        if peak := float(sizes.max(initial=0)):
            root = math.hypot(root, peak * float(np.linalg.norm(sizes / peak)) / math.sqrt(values.size))
            largest = max(largest, peak)
    if largest >= SMALLEST_MASK:
        rest = max(float(sizes.max(initial=0)) for sizes in _sizes(values, 0.99 * largest))
        if 0 < rest * MASK_GAP < largest:
            return rms(values, 0.99 * largest)
    return root


def _sizes(values: Array, below: float) -> Iterator[Array]:
    for block in blocks(values.size):
        sizes = np.abs(values[block].astype(np.float64, copy=False))
        yield sizes if sizes.max() < below else sizes[sizes < below]


@dataclass(frozen=True)
class Allowance:
    """A float may be off by `share` of what is expected, and by `absolute` more. An integer must be the nearest."""

    share: float
    absolute: float = 0.0
    reaches_integers: bool = False
    """Whether an integer gets the allowance too, where a float is expected."""

    def rejects(self, got: Elements, expected: Array, more: Array | float = 0.0) -> Array:
        """Return which elements are off by more than the allowance and `more`."""
        with np.errstate(all="ignore"):
            values, exact = got.values.astype(np.float64), expected.astype(np.float64, copy=False)
            distance = np.abs(values - exact)
            allowed = self.share * np.abs(exact) + self.absolute + more
            near = (distance <= allowed) & np.isfinite(exact)
            if got.form is None or got.integers is not None:
                if expected.dtype.kind != "f":
                    whole = (distance <= more) & (distance > 0) | (got.values == expected.astype(got.values.dtype))
                else:
                    wrapped = got.values == np.rint(exact).astype(np.int64).astype(got.values.dtype)
                    whole = (distance <= 0.5 + more) | wrapped | (near & self.reaches_integers)
                if got.form is None:
                    return np.asarray(~whole)
            # The stored type may flush, hold few bits of a denormal number, or overflow.
            form, same_sign = got.form, values * exact > 0
            near |= (values == exact) | (distance <= allowed + form.smallest * form.ulp) & np.isfinite(exact)
            near |= (values == 0) & (np.abs(exact) - allowed < form.smallest)
            near |= same_sign & (np.abs(values) >= form.largest) & (np.abs(exact) + allowed >= form.largest)
            return np.asarray(~(near if got.integers is None else np.where(got.integers, whole, near)))


@dataclass(frozen=True)
class ErrorSummary:
    """This sums up a comparison. Errors are shares of |expected| + rms(expected), as a `tolerance` is."""

    largest: float
    typical: float
    """This is the root mean square of the errors."""
    bias: float
    """The output is too large by this share, on the whole."""
    coherence: float
    """The bias explains this share of the errors."""
    nmse: float
    count: int
    """The allowance rejected this many elements."""
    suspects: Array
    """These are their offsets, or in each block those of the worst."""


def summarise_errors(got: Elements, expected: Array, scale: float, allowance: Allowance) -> ErrorSummary:
    size = got.values.size
    room = max(64, SUSPECTS * BLOCK // max(size, BLOCK) // 2)

    def summarise(block: slice) -> tuple[float, int, Array, list[float]]:
        part, theirs = got[block], expected[block]
        exact = theirs.astype(np.float64, copy=False)
        error, sizes = part.values - exact, np.abs(exact)
        if part.form is None or part.integers is not None:
            doubtful = np.flatnonzero(part.values != theirs)
        else:
            doubtful = np.flatnonzero(~(np.abs(error) < allowance.share * sizes + allowance.absolute) & (error != 0))
        rejected = doubtful[allowance.rejects(part[doubtful], theirs[doubtful])] if doubtful.size else doubtful
        suspects, largest = block.start + worst(rejected, error[rejected], sizes[rejected], room), 0.0
        if not np.isfinite(error.sum()):
            error, exact = np.nan_to_num(error, nan=0, posinf=0, neginf=0), np.nan_to_num(exact, posinf=0, neginf=0)
            largest = 0.0 if np.isfinite(part.values[rejected] - sizes[rejected]).all() else math.inf
        weights = 1 / np.maximum(sizes + scale, np.finfo(np.float64).tiny)
        shares, unit = error * weights, exact * weights
        unmasked = exact if sizes.max() < SMALLEST_MASK else exact[sizes <= scale * math.sqrt(size) * 1.01]
        sums = [_dot(shares, shares), _dot(shares, unit), _dot(unit, unit), _dot(error), _dot(unmasked)]
        return max(largest, float(shares.max()), -float(shares.min())), rejected.size, suspects, sums

    with np.errstate(all="ignore"):
        peaks, counts, suspects, sums = zip(*spread(summarise, blocks(size)), strict=True)
        largest, count = max(peaks), sum(counts)
        errors, cross, units, squared_error, squared = np.sum(sums, axis=0)
        bias, coherence, nmse = np.nan_to_num([cross / units, cross**2 / units / errors, squared_error / squared])
    nmse = nmse if math.isfinite(largest) else math.inf
    return ErrorSummary(
        largest, math.sqrt(errors / size), bias, coherence, float(nmse), count, np.concatenate(suspects)
    )


def _dot(left: Array, right: Array | None = None) -> float:
    return float(np.einsum("i,i", left, left if right is None else right))  # BLAS would wake its threads for this.


def worst(offsets: Array, errors: Array, sizes: Array, each: int) -> Array:
    """Return the offsets with the largest errors, the largest for their size, and an even spread of the others."""
    if offsets.size <= 3 * each:
        return offsets
    with np.errstate(all="ignore"):
        distances = np.abs(errors)
        tops = [np.argpartition(key, -each)[-each:] for key in (distances, distances / sizes)]
    return offsets.take(np.unique([*tops, np.linspace(0, offsets.size - 1, each).astype(np.intp)]))
