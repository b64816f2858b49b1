"""The lazy arrays in this module rearrange other arrays."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from vkfarm.arrays import lazy
from vkfarm.arrays.lazy import ELEMENT, Array, Index, Lazy, Shape, lengths_of


class Sliced(Lazy):
    def __init__(self, operand: Lazy, ranges: Sequence[range]) -> None:
        super().__init__([len(span) for span in ranges], operand.integer)
        self._operand, self._ranges = operand, ranges

    def block(self, index: Index) -> Array:
        source = [np.sort(span.start + indices * span.step) for span, indices in zip(self._ranges, index, strict=True)]
        backwards = tuple(axis for axis, span in enumerate(self._ranges) if span.step < 0)
        return np.flip(self._operand.block(tuple(source)), backwards)

    def work(self, lengths: Shape) -> float:
        return self._operand.work(lengths)


class Concatenated(Lazy):
    """This array joins its parts along an axis."""

    def __init__(self, parts: Sequence[Lazy], axis: int) -> None:
        if len({(len(part.shape), *_with_length(part.shape, axis, 0)) for part in parts}) != 1:
            raise ValueError(f"cannot join the shapes {' and '.join(str(list(part.shape)) for part in parts)}")
        self._starts = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
        super().__init__(_with_length(parts[0].shape, axis, self._starts[-1]), all(part.integer for part in parts))
        self._parts, self._axis = parts, axis

    def block(self, index: Index) -> Array:
        axis = self._axis
        shares = np.split(index[axis], np.searchsorted(index[axis], self._starts[1:-1]))
        blocks = [
            part.block((*index[:axis], share - start, *index[axis + 1 :]))
            for part, share, start in zip(self._parts, shares, self._starts, strict=False)
            if len(share)
        ]
        return np.concatenate(blocks, axis, dtype=np.int64 if self.integer else np.float64)

    def work(self, lengths: Shape) -> float:
        axis = self._axis
        return sum(part.work(_with_length(lengths, axis, min(lengths[axis], part.shape[axis]))) for part in self._parts)


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


class Reshaped(Lazy):
    """A block of a reshaped array is picked out of the smallest block of its operand that covers it."""

    def __init__(self, operand: Lazy, shape: Shape) -> None:
        super().__init__(shape, operand.integer)
        if self.size != operand.size:
            raise ValueError(f"cannot reshape {list(operand.shape)} to {list(shape)}")
        self.operand = operand
        self._groups = list(_groups(shape, operand.shape))

    def block(self, index: Index) -> Array:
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
            return np.concatenate([self.block(half) for half in halves], axis)
        return lazy.pick(self.operand.block(tuple(cover)).reshape(sizes), tuple(offsets)).reshape(lengths_of(index))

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


class Windows(Lazy):
    """This array holds what a convolution reads of an NCHW array.

    Its axes are image, channel, tap row, tap column, output row and output column.
    """

    def __init__(self, operand: Lazy, taps: Shape, stride: Shape, dilation: Shape) -> None:
        places = [(operand.shape[2 + i] - dilation[i] * (taps[i] - 1) - 1) // stride[i] + 1 for i in (0, 1)]
        super().__init__([*operand.shape[:2], *taps, *places], operand.integer)
        self._operand, self._stride, self._dilation = operand, stride, dilation

    def block(self, index: Index) -> Array:
        read = [index[2 + i][:, None] * self._dilation[i] + index[4 + i] * self._stride[i] for i in (0, 1)]
        cover = [np.unique(indices) for indices in read]
        rows, columns = (np.searchsorted(cover[i], read[i]) for i in (0, 1))
        return self._operand.block((*index[:2], *cover))[:, :, rows[:, None, :, None], columns[None, :, None, :]]

    def work(self, lengths: Shape) -> float:
        cover = [min(self._operand.shape[2 + i], lengths[2 + i] * lengths[4 + i]) for i in (0, 1)]
        return 2 * ELEMENT * math.prod(lengths) + self._operand.work((*lengths[:2], *cover))
