"""The lazy arrays in this module rearrange other arrays."""

import itertools
import math
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from vkfarm.arrays import lazy
from vkfarm.arrays.lazy import ELEMENT, Array, Index, Lazy, Shape, lengths_of
from vkfarm.arrays.rounding import Bounded, Precision

Reader = Callable[[Lazy, Index], Array]


class View(Lazy):
    """A view only moves its operands' elements, so their errors move in the same way."""

    @abstractmethod
    def arranged(self, index: Index, read: Reader) -> Array:
        """Return a block, made of the operands' blocks as `read` gives them."""

    def block(self, index: Index) -> Array:
        values = self.arranged(index, lambda operand, part: operand.block(part))
        return np.asarray(values, np.int64 if self.integer else np.float64)

    def bounded(self, index: Index, precision: Precision) -> Bounded:
        inexact = False
        errors: deque[Array] = deque()

        def read(operand: Lazy, part: Index) -> Array:
            nonlocal inexact
            block = operand.bounded(part, precision)
            inexact = inexact or block.error is not None
            errors.append(block.errors)
            return block.value

        values = np.asarray(self.arranged(index, read), np.int64 if self.integer else np.float64)
        return Bounded(values, self.arranged(index, lambda *_: errors.popleft()) if inexact else None)


class Sliced(View):
    def __init__(self, operand: Lazy, ranges: Sequence[range]) -> None:
        super().__init__([len(span) for span in ranges], operand.integer)
        self._operand, self._ranges, self.is_mask = operand, ranges, operand.is_mask

    def arranged(self, index: Index, read: Reader) -> Array:
        source = [np.sort(span.start + indices * span.step) for span, indices in zip(self._ranges, index, strict=True)]
        backwards = tuple(axis for axis, span in enumerate(self._ranges) if span.step < 0)
        return np.flip(read(self._operand, tuple(source)), backwards)

    def work(self, lengths: Shape) -> float:
        return self._operand.work(lengths)


class Concatenated(View):
    """This array joins its parts along an axis."""

    def __init__(self, parts: Sequence[Lazy], axis: int) -> None:
        if len({(len(part.shape), *_with_length(part.shape, axis, 0)) for part in parts}) != 1:
            raise ValueError(f"cannot join the shapes {' and '.join(str(list(part.shape)) for part in parts)}")
        self._starts = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
        super().__init__(_with_length(parts[0].shape, axis, self._starts[-1]), all(part.integer for part in parts))
        self._parts, self._axis = parts, axis

    def arranged(self, index: Index, read: Reader) -> Array:
        axis = self._axis
        shares = np.split(index[axis], np.searchsorted(index[axis], self._starts[1:-1]))
        blocks = [
            read(part, (*index[:axis], share - start, *index[axis + 1 :]))
            for part, share, start in zip(self._parts, shares, self._starts, strict=False)
            if len(share)
        ]
        return np.concatenate(blocks, axis)

    def work(self, lengths: Shape) -> float:
        axis = self._axis
        return sum(part.work(_with_length(lengths, axis, min(lengths[axis], part.shape[axis]))) for part in self._parts)


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


class Reshaped(View):
    """A block of a reshaped array is picked out of the smallest block of its operand that covers it."""

    def __init__(self, operand: Lazy, shape: Shape) -> None:
        super().__init__(shape, operand.integer)
        if self.size != operand.size:
            raise ValueError(f"cannot reshape {list(operand.shape)} to {list(shape)}")
        self.operand, self.is_mask = operand, operand.is_mask
        self._groups = list(_groups(shape, operand.shape))

    def arranged(self, index: Index, read: Reader) -> Array:
        cover = [np.zeros(1, np.intp)] * len(self.operand.shape)
        offsets, sizes = [], []
        for own, theirs in self._groups:
            flat = np.ravel_multi_index(np.ix_(*index[own]), self.shape[own]).ravel()
            found = [
                np.unique(indices, return_inverse=True)
                for indices in np.unravel_index(flat, self.operand.shape[theirs])
            ]
            cover[theirs] = [distinct for distinct, _ in found]
            lengths = lengths_of(tuple(cover[theirs]))
            offsets.append(np.ravel_multi_index([place for _, place in found], lengths))
            sizes.append(math.prod(lengths))
        if math.prod(sizes) > lazy.BLOCK:
            axis = next(axis for axis, indices in enumerate(index) if len(indices) > 1)
            halves = [(*index[:axis], half, *index[axis + 1 :]) for half in np.array_split(index[axis], 2)]
            return np.concatenate([self.arranged(half, read) for half in halves], axis)
        return lazy.pick(read(self.operand, tuple(cover)).reshape(sizes), tuple(offsets)).reshape(lengths_of(index))

    def work(self, lengths: Shape) -> float:
        cover = list(self.operand.shape)
        for own, theirs in self._groups:
            cover[theirs] = [min(length, math.prod(lengths[own])) for length in cover[theirs]]
        return ELEMENT * math.prod(lengths) + self.operand.work(tuple(cover))


def _groups(own: Shape, theirs: Shape) -> Iterator[tuple[slice, slice]]:
    """Yield the runs of axes that hold the same elements in both shapes."""
    ends = [{math.prod(shape[:end]): end for end in range(len(shape) + 1)} for shape in (own, theirs)]
    for low, high in itertools.pairwise(sorted(ends[0].keys() & ends[1].keys())):
        yield slice(ends[0][low], ends[0][high]), slice(ends[1][low], ends[1][high])


class Windows(View):
    """This array holds what a convolution reads of an NCHW array.

    Its axes are image, channel, tap row, tap column, output row and output column.
    """

    def __init__(self, operand: Lazy, taps: Shape, stride: Shape, dilation: Shape) -> None:
        places = [(operand.shape[2 + i] - dilation[i] * (taps[i] - 1) - 1) // stride[i] + 1 for i in (0, 1)]
        super().__init__([*operand.shape[:2], *taps, *places], operand.integer)
        self._operand, self._stride, self._dilation = operand, stride, dilation

    def arranged(self, index: Index, read: Reader) -> Array:
        taps = [index[2 + i][:, None] * self._dilation[i] + index[4 + i] * self._stride[i] for i in (0, 1)]
        cover = [np.unique(indices) for indices in taps]
        rows, columns = (np.searchsorted(cover[i], taps[i]) for i in (0, 1))
        return read(self._operand, (*index[:2], *cover))[:, :, rows[:, None, :, None], columns[None, :, None, :]]

    def work(self, lengths: Shape) -> float:
        cover = [min(self._operand.shape[2 + i], lengths[2 + i] * lengths[4 + i]) for i in (0, 1)]
        return 2 * ELEMENT * math.prod(lengths) + self._operand.work((*lengths[:2], *cover))
