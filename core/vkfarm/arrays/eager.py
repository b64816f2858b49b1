"""These functions need their operands whole, so NumPy computes them at once.

Each gives its values, and a rule for how far from them a right kernel may be.
"""

import math
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from vkfarm.arrays import rounding
from vkfarm.arrays.lazy import Array, Index, Lazy, Stored, pick, pieces
from vkfarm.arrays.rounding import Bounded, Precision

MAX_ELEMENTS = 1 << 27
MAX_WORK = 2e11

ErrorRule = Callable[[Precision], Array]


class ComputedArray(Stored):
    def __init__(self, values: Array, errors: ErrorRule) -> None:
        super().__init__(np.asarray(values))
        self._errors = cache(errors)
        self._computing_errors = threading.Lock()

    def bounded(self, index: Index, precision: Precision) -> Bounded:
        with self._computing_errors:
            errors = pick(np.broadcast_to(self._errors(precision), self.shape), index)
        return Bounded(self.block(index), np.asarray(errors, np.float64) if errors.any() else None)


def _afford(elements: int, work: float = 0.0) -> None:
    if elements > MAX_ELEMENTS or work > MAX_WORK:
        limit = f"{MAX_ELEMENTS:,} elements and {MAX_WORK:.0e} operations"
        raise ValueError(f"it needs an array of {elements:,} elements whole, and the limit for that is {limit}")


def _filled(operand: Lazy, dtype: type, read: Callable[[Index], Array]) -> Array:
    _afford(operand.size, operand.work(operand.shape))
    result: Array = np.empty(operand.shape, dtype)
    for piece in pieces(operand.shape):
        result[piece] = read(tuple(np.arange(span.start, span.stop) for span in piece))
    return result


def whole(operand: Lazy) -> Array:
    values = _filled(operand, np.int64 if operand.integer else np.float64, operand.block)
    return values.astype(bool) if operand.is_mask else values


def _errors(operand: Lazy, precision: Precision) -> Array:
    return _filled(operand, np.float64, lambda index: operand.bounded(index, precision).errors)


def moved(operand: Lazy, move: Callable[[Array], Array]) -> Lazy:
    """Return an array whose elements, and so their errors, are the operand's in other places."""
    return ComputedArray(move(whole(operand)), lambda precision: move(_errors(operand, precision)))


def gathered(operand: Lazy, keys: Sequence[Any]) -> Lazy:
    """Return `operand[keys]`, where some keys are arrays of indices, or masks. An empty selection is one zero."""
    if not all(key.integer for key in keys if isinstance(key, Lazy)):
        raise ValueError("an index must be a whole number; use int()")
    places = tuple(whole(key) if isinstance(key, Lazy) else key for key in keys)
    try:  # Elements without bytes give the shape at no cost.
        size = np.empty(operand.shape, "V0")[places].size
    except IndexError:
        raise ValueError(f"an index lies outside an array of shape {list(operand.shape)}; give it a `range`") from None
    if not size:
        return Stored(np.zeros(1, np.int64 if operand.integer else np.float64))
    _afford(size)
    values = whole(operand)

    def errors(precision: Precision) -> Array:
        own = _errors(operand, precision)[places]
        for place, key in enumerate(keys):
            if isinstance(key, Lazy) and not key.is_mask and (doubt := _errors(key, precision)).any():
                other = np.where(doubt > 0, places[place] - 1, places[place])
                offsets = np.arange(operand.size).reshape(operand.shape)
                tied = offsets[places] != offsets[(*places[:place], other, *places[place + 1 :])]
                own = np.where(tied, float(np.ptp(values.astype(np.float64))), own)
        return np.asarray(own)

    return ComputedArray(values[places], errors)


def sort(operand: Lazy, axis: int) -> Lazy:
    values = whole(operand)

    def errors(precision: Precision) -> Array:
        own = np.take_along_axis(_errors(operand, precision), np.argsort(values, axis, "stable"), axis)
        return np.asarray(np.maximum.reduce([own, np.roll(own, 1, axis), np.roll(own, -1, axis)]))

    return ComputedArray(np.sort(values, axis), errors)


def argsort(operand: Lazy, axis: int, descending: bool = False) -> Lazy:
    """Return the order of a stable sort. Elements that tie, within their errors, may come in any order."""
    values = np.moveaxis(whole(operand) * (-1 if descending else 1), axis, -1)
    order = np.argsort(values, -1, "stable")

    def errors(precision: Precision) -> Array:
        spreads = np.take_along_axis(np.moveaxis(_errors(operand, precision), axis, -1), order, -1)
        starts = np.ones(order.shape, bool)
        starts[..., 1:] = np.diff(np.take_along_axis(values, order, -1)) > spreads[..., 1:] + spreads[..., :-1]
        flat, firsts, group = order.ravel(), np.flatnonzero(starts), np.cumsum(starts) - 1
        lowest, highest = np.minimum.reduceat(flat, firsts)[group], np.maximum.reduceat(flat, firsts)[group]
        distances: Array = np.maximum(flat - lowest, highest - flat).reshape(order.shape)
        return np.moveaxis(distances, -1, axis)

    return ComputedArray(np.moveaxis(order, -1, axis), errors)


def argmax(operand: Lazy, axis: int, sign: int) -> Lazy:
    """Return the first place of the extreme. Any place that ties with it, within their errors, is right too."""
    values = np.moveaxis(whole(operand) * sign, axis, -1)
    best = values.argmax(-1)

    def errors(precision: Precision) -> Array:
        spreads = np.moveaxis(_errors(operand, precision), axis, -1)
        tied = values + spreads >= (values - spreads).max(-1, keepdims=True)
        return np.asarray((np.abs(np.arange(values.shape[-1]) - best[..., None]) * tied).max(-1))

    return ComputedArray(best, errors)


def cumsum(operand: Lazy, axis: int) -> Lazy:
    values = whole(operand)
    totals = np.cumsum(values, axis)

    def errors(precision: Precision) -> Array:
        squares, spreads = (
            np.cumsum(np.square(part, dtype=float), axis) for part in (values, _errors(operand, precision))
        )
        return rounding.summed(
            totals, squares, spreads, operand.shape[axis], None if operand.integer else precision.sums
        )

    return ComputedArray(totals, errors)


def bincount(operand: Lazy, length: int) -> Lazy:
    values = whole(operand).ravel()
    if not operand.integer or values.min() < 0 or values.max() >= length:
        raise ValueError(f"bincount needs whole numbers from 0 to {length - 1}")
    _afford(length)

    def errors(precision: Precision) -> Array:
        """A number on the edge of its bin may be counted in a neighbour."""
        doubtful = np.bincount(values[_errors(operand, precision).ravel() > 0], minlength=length)
        return np.convolve(doubtful, [1, 1, 1])[1:-1]

    return ComputedArray(np.bincount(values, minlength=length), errors)


def permutation(length: int, seed: int) -> Lazy:
    _afford(length)
    return Stored(np.random.default_rng(seed).permutation(length))


def row_order(arrays: Sequence[Array]) -> Array:
    """Return the order of the rows of several arrays, taken together. Integers decide first, since they are exact."""
    ranked = sorted(arrays, key=lambda array: array.dtype.kind == "f")
    columns = [column for array in ranked for column in array.reshape(len(array), math.prod(array.shape[1:])).T]
    return np.asarray(np.lexsort(columns[::-1]))
