"""A lazy array is computed on demand, in f64 or i64, a block at a time.

A block is the grid that a list of indices on each axis spans. That one operation gives both a whole array in bounded
memory (many adjoining blocks) and a sample of one that is too costly to compute (a few rows by a few columns).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkfarm.arrays import rounding
from vkfarm.arrays.rounding import Bounded, Precision

Array = NDArray[Any]
Index = tuple[NDArray[np.intp], ...]
Shape = tuple[int, ...]

BLOCK = 1 << 19
"""At most this many elements are asked of any array at once."""
ELEMENT = 20
"""Touching one element costs this much work, where a multiply-add in a matrix product costs 1."""
MAX_AXIS = 1 << 31


class Lazy(ABC):
    is_mask = False
    """Whether it holds the outcomes of comparisons, which as an index select elements."""

    def __init__(self, shape: Sequence[int], integer: bool) -> None:
        if not all(0 < length <= MAX_AXIS for length in shape):
            raise ValueError(f"an array of shape {list(shape)} is empty or too large")
        self.shape: Shape = tuple(shape)
        self.integer = integer

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @abstractmethod
    def block(self, index: Index) -> Array:
        """Return the values on the grid that `index` spans. Each axis's indices must rise strictly."""

    def bounded(self, index: Index, precision: Precision) -> Bounded:
        """Return a block with the error that a right kernel may have in each element.

        By default, integers are exact and floats have one rounding. An array that has operands adds their errors.
        """
        values, form = self.block(index), precision.operations
        if self.integer:
            return Bounded(values)
        return Bounded(values, np.where(form.holds(values), 0.0, form.unit * np.abs(values)) + form.flushed(values))

    @abstractmethod
    def work(self, lengths: Shape) -> float:
        """Estimate what a block with these lengths costs."""

    def __bool__(self) -> bool:
        raise ValueError("an array is neither true nor false; use where()")


class Stored(Lazy):
    """A stored array wraps a buffer or a number. Only the block that is asked for is widened."""

    def __init__(self, array: Array) -> None:
        if array.dtype.kind not in "biuf":
            raise ValueError("expected a number or an array")
        super().__init__(array.shape, array.dtype.kind != "f")
        self._array = array

    def block(self, index: Index) -> Array:
        return np.asarray(pick(self._array, index), np.int64 if self.integer else np.float64)

    def bounded(self, index: Index, precision: Precision) -> Bounded:
        if self._array.dtype.kind == "f" and np.finfo(self._array.dtype).nmant <= precision.operations.bits:
            values, smallest = self.block(index), float(np.finfo(self._array.dtype).smallest_normal)
            denormal = (values < smallest) & (values > -smallest) & (values != 0)
            return Bounded(values, np.abs(values) * denormal if denormal.any() else None)
        return super().bounded(index, precision)

    def work(self, lengths: Shape) -> float:
        return ELEMENT * math.prod(lengths)


class Arange(Lazy):
    """This array holds evenly spaced values, as NumPy's `arange` does."""

    def __init__(self, start: float, stop: float, step: float) -> None:
        super().__init__([math.ceil((stop - start) / step)], all(isinstance(n, int) for n in (start, stop, step)))
        self._start, self._step = start, step

    def block(self, index: Index) -> Array:
        return np.asarray(self._start + index[0] * self._step, np.int64 if self.integer else np.float64)

    def work(self, lengths: Shape) -> float:
        return ELEMENT * lengths[0]


class Elementwise(Lazy):
    def __init__(self, function: Callable[..., Array], operands: Sequence[Lazy]) -> None:
        trial = function(*(np.ones(1, np.int64 if operand.integer else np.float64) for operand in operands))
        try:
            shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        except ValueError:
            raise ValueError(
                f"the shapes {' and '.join(str(list(part.shape)) for part in operands)} disagree"
            ) from None
        super().__init__(shape, trial.dtype.kind != "f")
        self._function, self._operands = function, operands
        joins_masks = function in (np.bitwise_and, np.bitwise_or, np.bitwise_xor) and all(
            part.is_mask for part in operands
        )
        self.is_mask = trial.dtype.kind == "b" or joins_masks

    def block(self, index: Index) -> Array:
        values = [operand.block(_broadcast(operand, index, np.zeros(1, np.intp))) for operand in self._operands]
        return np.asarray(self._function(*values), np.int64 if self.integer else np.float64)

    def bounded(self, index: Index, precision: Precision) -> Bounded:
        first = np.zeros(1, np.intp)
        blocks = [operand.bounded(_broadcast(operand, index, first), precision) for operand in self._operands]
        return rounding.elementwise(self._function, blocks, precision.operations)

    def work(self, lengths: Shape) -> float:
        return ELEMENT * math.prod(lengths) + sum(
            operand.work(_broadcast(operand, lengths, 1)) for operand in self._operands
        )


def _broadcast(operand: Lazy, by_axis: tuple[Any, ...], single: Any) -> tuple[Any, ...]:
    own = by_axis[len(by_axis) - len(operand.shape) :]
    return tuple(single if length == 1 else entry for length, entry in zip(operand.shape, own, strict=True))


def lengths_of(index: Index) -> Shape:
    return tuple(len(indices) for indices in index)


def pick(array: Array, index: Index) -> Array:
    """Return a block of a NumPy array, with as little copying as possible."""
    array = np.asarray(array[tuple(slice(indices[0], indices[-1] + 1) for indices in index)])
    for axis, indices in enumerate(index):
        if len(indices) < array.shape[axis]:
            array = array[(*[slice(None)] * axis, indices - indices[0])]
    return array


def pieces(lengths: Shape) -> Iterator[tuple[slice, ...]]:
    """Cut a grid into blocks, always across its longest axis, so that a product's operands are read few times."""

    def cut(piece: tuple[slice, ...]) -> Iterator[tuple[slice, ...]]:
        spans = [span.stop - span.start for span in piece]
        if math.prod(spans) <= BLOCK:
            yield piece
            return
        axis = spans.index(max(spans))
        middle = piece[axis].start + spans[axis] // 2
        for half in (slice(piece[axis].start, middle), slice(middle, piece[axis].stop)):
            yield from cut((*piece[:axis], half, *piece[axis + 1 :]))

    return cut(tuple(slice(0, length) for length in lengths))
