"""An array expression is bound to its buffers here, and computed whole or on a sample."""

import ast
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import simpleeval
from numpy.typing import DTypeLike

from vkfarm.arrays import functions, syntax, vocabulary
from vkfarm.arrays.lazy import ELEMENT, Array, Index, Lazy, Shape, Stored, lengths_of, pieces
from vkfarm.arrays.rounding import Bounded, Precision
from vkfarm.arrays.views import Reshaped
from vkfarm.errors import InputError
from vkfarm.model.plan import Scalar
from vkfarm.util.threads import spread

QUICK_WORK = 4e9
"""A reference may cost this (some tenths of a second), and a few passes over its buffers, before it is sampled."""
MAX_WORK = 1e12
FEWEST_ON_AN_AXIS = 6


class Expression:
    """An expression must give `size` elements, in any shape, or one number for them all."""

    def __init__(self, text: str, values: Mapping[str, Scalar], buffers: Mapping[str, Array], size: int) -> None:
        self.text = text
        tree = syntax.parse(text)
        unpadded = [size]

        def pad_to(*arguments: object, **keywords: object) -> Lazy:
            padded: Lazy = vocabulary.FUNCTIONS["pad_to"](*arguments, **keywords)
            if padded.size == size and arguments:
                unpadded.append(functions.array(arguments[0]).size)
            return padded

        evaluator = simpleeval.SimpleEval(
            vocabulary.OPERATORS,
            {**vocabulary.FUNCTIONS, "pad_to": pad_to},
            {**values, **{name: Stored(array) for name, array in buffers.items()}},
            allowed_attrs={},
        )
        evaluator.nodes[ast.Tuple] = evaluator.nodes[ast.List] = lambda node: tuple(map(evaluator._eval, node.elts))
        evaluator.nodes[ast.Subscript] = lambda node: vocabulary.SUBSCRIPT(
            evaluator._eval(node.value),
            evaluator._eval(ast.Tuple([node.slice]) if isinstance(node.slice, ast.List) else node.slice),
        )
        with self._as_input_error():
            result = functions.array(evaluator.eval(text, tree))
            evaluator.names = {}  # It refers to itself, and would keep the buffers until the next collection.
            if not result.shape:
                result = vocabulary.OPERATORS[ast.Add](result, vocabulary.FUNCTIONS["zeros"](size))
            if result.size != size:
                raise ValueError(f"it gives the shape {list(result.shape)}, and the buffer has {size} elements")
        self._array: Lazy = result.operand if isinstance(result, Reshaped) and result.operand.shape else result
        self._allowance = QUICK_WORK + 6 * ELEMENT * (size + sum(buffer.size for buffer in buffers.values()))
        self.shape, self.integer = self._array.shape, self._array.integer
        self.unpadded_size = unpadded[-1]
        """It has this many elements without the zeros that the outermost `pad_to` adds."""

    def sample(self) -> Index | None:
        """Return a seeded grid that is cheap enough and has both ends of every axis, or None if the whole is."""
        lengths = list(self.shape)
        while self._array.work(tuple(lengths)) > self._allowance and max(lengths) > FEWEST_ON_AN_AXIS:
            lengths[lengths.index(max(lengths))] = max(FEWEST_ON_AN_AXIS, max(lengths) * 3 // 4)
        if self._array.work(tuple(lengths)) * 1.5 > self._array.work(self.shape):
            return None
        rng = np.random.default_rng(0)
        return tuple(_scattered(length, count, rng) for length, count in zip(self.shape, lengths, strict=True))

    def compute(self, index: Index | None = None, dtype: DTypeLike | None = None) -> Array:
        """Return the values on a grid, or everywhere. Integers wrap round, as in a shader, when `dtype` is narrow."""
        with self._as_input_error():
            result = np.empty(self._affordable(index), dtype or (np.int64 if self.integer else np.float64))

            def fill(piece: tuple[slice, ...]) -> None:
                result[piece] = self._array.block(places_of(piece, index))

            spread(fill, pieces(result.shape))
        return result

    def bounded(self, index: Index, precision: Precision) -> Bounded:
        """Return one block's values, with the error that a right kernel of this precision may have in each."""
        with self._as_input_error():
            return self._array.bounded(index, precision)

    def work_for_each(self, index: Index | None) -> float:
        """Return what one element of a grid costs, in units of touching an element."""
        with self._as_input_error():
            lengths = self._affordable(index)
        return self._array.work(lengths) / math.prod(lengths) / ELEMENT

    def index_of(self, offset: int) -> Index:
        """Return the grid that holds only the element at a row-major offset."""
        return tuple(np.array([position]) for position in np.unravel_index(offset, self.shape))

    def at(self, offset: int) -> Array:
        """Return the element at a row-major offset."""
        return self.compute(self.index_of(offset)).ravel()

    def _affordable(self, index: Index | None) -> Shape:
        lengths = self.shape if index is None else lengths_of(index)
        if (work := self._array.work(lengths)) > MAX_WORK:
            raise ValueError(f"it needs about {work:.0e} operations, and the limit is {MAX_WORK:.0e}")
        return lengths

    @contextmanager
    def _as_input_error(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except simpleeval.NameNotDefined as error:
            if "." in error.name:
                raise InputError(syntax.no_attributes(error.name.partition(".")[2], self.text)) from None
            raise InputError(f"cannot evaluate `{self.text}`: {error.name} is not defined") from None
        except ValueError as error:
            raise InputError(f"cannot evaluate `{self.text}`: {error}") from None
        except (simpleeval.InvalidExpression, ArithmeticError, LookupError, RecursionError, TypeError):
            cause = "it is nested too deeply, a number is out of range, or an operand is of the wrong kind"
            raise InputError(f"cannot evaluate `{self.text}`: {cause}") from None


def places_of(piece: tuple[slice, ...], grid: Index | None) -> Index:
    """Return the indices of a piece of a grid, or of the whole array."""
    if grid is None:
        return tuple(np.arange(span.start, span.stop) for span in piece)
    return tuple(indices[span] for indices, span in zip(grid, piece, strict=True))


def _scattered(length: int, count: int, rng: np.random.Generator) -> Array:
    """Return the first two and last two indices, and one at random from each equal stretch between them."""
    if count == length:
        return np.arange(length)
    edges = 2 + np.arange(count - 3) * (length - 4) // (count - 4)
    return np.concatenate([[0, 1], rng.integers(edges[:-1], edges[1:]), [length - 2, length - 1]])
