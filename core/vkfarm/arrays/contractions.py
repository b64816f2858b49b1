"""Products and reductions of lazy arrays are computed here."""

import math
import string
import threading
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from vkfarm.arrays import lazy, rounding
from vkfarm.arrays.lazy import ELEMENT, Array, Index, Lazy, Shape
from vkfarm.arrays.rounding import Bounded, Precision
from vkfarm.util.threads import spread

Positions = dict[str, range | NDArray[np.intp]]
Parts = Callable[[list[tuple[Lazy, Index]]], list[Array]]
"""This makes results from a block of each operand. The results of several blocks combine as the values do."""


class Contraction(Lazy):
    """A contraction is an einsum. Given `extreme` and one operand, it takes a maximum or minimum, not a sum."""

    def __init__(
        self, inputs: Sequence[str], output: str, operands: Sequence[Lazy], extreme: np.ufunc | None = None
    ) -> None:
        self._terms = list(zip(inputs, operands, strict=True))
        self._lengths: dict[str, int] = {}
        for labels, operand in self._terms:
            if len(labels) != len(operand.shape):
                raise ValueError(f"'{labels}' does not fit an array of shape {list(operand.shape)}")
            for label, length in zip(labels, operand.shape, strict=True):
                known = self._lengths.get(label, 1)
                if 1 not in (known, length) and known != length:
                    shapes = " and ".join(str(list(term.shape)) for term in operands)
                    raise ValueError(f"the shapes {shapes} disagree")
                self._lengths[label] = max(known, length)
        if len(set(output)) < len(output) or not set(output) <= set(self._lengths):
            raise ValueError(f"the output's axes '{output}' must be among the inputs', once each")
        super().__init__([self._lengths[label] for label in output], all(operand.integer for operand in operands))
        self._output, self._extreme = output, extreme
        self._whole: dict[Precision | None, list[Array]] = {}
        self._computing_whole = threading.Lock()

    def block(self, index: Index) -> Array:
        def values(asked: list[tuple[Lazy, Index]]) -> list[Array]:
            return [self._contract([operand.block(part) for operand, part in asked])]

        return self._at(index, None, values)[0]

    def bounded(self, index: Index, precision: Precision) -> Bounded:
        def parts(asked: list[tuple[Lazy, Index]]) -> list[Array]:
            blocks = [operand.bounded(part, precision) for operand, part in asked]
            if self._extreme:
                value, errors = blocks[0].value, blocks[0].errors
                return [self._contract([end]) for end in (value, value - errors, value + errors)]
            return self._sum_parts(blocks, precision)

        value, first, second = self._at(index, precision, parts)
        if self._extreme:
            return Bounded(value, np.fmax(np.fmax(value - first, second - value), 0.0))
        sums = None if self.integer else precision.sums
        return Bounded(value, rounding.summed(value, first, second, self._count, sums, len(self._terms) > 1))

    def work(self, lengths: Shape) -> float:
        asked = self._lengths | dict(zip(self._output, lengths, strict=True))
        reading = sum(operand.work(_asked(labels, operand, asked)) for labels, operand in self._terms)
        return reading + ELEMENT * math.prod(lengths) + math.prod(asked.values())

    @property
    def _count(self) -> int:
        """Return the number of terms in each element."""
        return math.prod(length for label, length in self._lengths.items() if label not in self._output)

    def _at(self, index: Index, key: Precision | None, compute: Parts) -> list[Array]:
        everything: Positions = {label: range(length) for label, length in self._lengths.items()}
        if lazy.lengths_of(index) != self.shape:
            return self._over(everything | dict(zip(self._output, index, strict=True)), compute)
        with self._computing_whole:
            if key not in self._whole:  # In x / sum(x), every block of x asks for the whole sum.
                self._whole[key] = self._over(everything, compute)
        return self._whole[key]

    def _over(self, positions: Positions, compute: Parts) -> list[Array]:
        """Return the results at these positions, halving the largest operand until all fit in a block."""
        counts = {label: len(indices) for label, indices in positions.items()}
        size, labels = max((math.prod(_asked(labels, operand, counts)), labels) for labels, operand in self._terms)
        if size <= lazy.BLOCK:
            return compute([(operand, _index(labels, operand, positions)) for labels, operand in self._terms])
        label = max(labels, key=counts.__getitem__)
        middle = counts[label] // 2
        halves = (positions[label][:middle], positions[label][middle:])
        pairs = zip(*spread(lambda half: self._over(positions | {label: half}, compute), halves), strict=True)
        if label in self._output:
            return [np.concatenate(pair, self._output.index(label)) for pair in pairs]
        return [np.asarray((self._extreme or np.add)(*pair)) for pair in pairs]

    def _sum_parts(self, blocks: list[Bounded], precision: Precision) -> list[Array]:
        """Return the sums of the terms, of their squares, and of the squares of their errors."""
        total = self._contract([block.value for block in blocks])
        inexact = [place for place, block in enumerate(blocks) if block.error is not None and block.error.any()]
        if self.integer and not inexact:
            return [total, np.zeros(total.shape), np.zeros(total.shape)]
        squared = [np.square(block.value, dtype=np.float64) for block in blocks]
        squares = self._einsum(squared)
        errors = squares * (0 if self.integer else (len(blocks) - 1) * precision.operations.unit**2)
        for place in inexact:
            errors = errors + self._einsum([*squared[:place], np.square(blocks[place].errors), *squared[place + 1 :]])
        return [total, squares, errors]

    def _einsum(self, blocks: Sequence[Array]) -> Array:
        product: Callable[..., Array] = np.einsum
        subscripts = f"{','.join(labels for labels, _ in self._terms)}->{self._output}"
        return np.asarray(product(subscripts, *blocks, optimize=True))

    def _contract(self, blocks: list[Array]) -> Array:
        if self._extreme:
            axes = tuple(axis for axis, label in enumerate(self._terms[0][0]) if label not in self._output)
            return np.asarray(self._extreme.reduce(blocks[0], axes))
        if self.integer and self._exact_in_floats(blocks):  # NumPy has no fast integer product.
            return self._einsum([block.astype(float) for block in blocks]).astype(np.int64)
        return self._einsum(blocks)

    def _exact_in_floats(self, blocks: list[Array]) -> bool:
        return self._count * math.prod(max(int(block.max()), -int(block.min())) for block in blocks) < 2**53


def _asked(labels: str, operand: Lazy, counts: dict[str, int]) -> Shape:
    return tuple(1 if length == 1 else counts[label] for label, length in zip(labels, operand.shape, strict=True))


def _index(labels: str, operand: Lazy, positions: Positions) -> Index:
    spans = [range(1) if length == 1 else positions[label] for label, length in zip(labels, operand.shape, strict=True)]
    return tuple(np.arange(span.start, span.stop) if isinstance(span, range) else span for span in spans)


def einsum(subscripts: str, operands: Sequence[Lazy]) -> Lazy:
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs = left.split(",")
    if len(inputs) != len(operands) or not set((left + output).replace("...", "")) <= set(string.ascii_letters + ","):
        raise ValueError(f"'{subscripts}' does not describe {len(operands)} arrays")
    unnamed = [
        len(operand.shape) - len(labels.replace("...", "")) for labels, operand in zip(inputs, operands, strict=True)
    ]
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)[: max(0, *unnamed)]
    if not arrow:
        counts = Counter(filter(str.isalpha, left))
        output = "..." + "".join(sorted(label for label, count in counts.items() if count == 1))
    inputs = [labels.replace("...", spare[len(spare) - count :]) for labels, count in zip(inputs, unnamed, strict=True)]
    return Contraction(inputs, output.replace("...", spare), operands)


def matmul(left: Lazy, right: Lazy) -> Lazy:
    rows, columns = "m" * (len(left.shape) > 1), "n" * (len(right.shape) > 1)
    return einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", [left, right])


def reduction(operand: Lazy, axes: Sequence[int], extreme: np.ufunc | None = None) -> Lazy:
    labels = string.ascii_letters[: len(operand.shape)]
    kept = "".join(label for axis, label in enumerate(labels) if axis not in axes)
    return Contraction([labels], kept, [operand], extreme)
