"""The functions and operators of array expressions are implemented here. Numbers stay Python's; arrays are lazy."""

import ast
import math
import operator
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from vkfarm.arrays import contractions, eager
from vkfarm.arrays.contractions import Contraction
from vkfarm.arrays.lazy import Arange, Elementwise, Lazy, Shape, Stored
from vkfarm.arrays.views import Concatenated, Reshaped, Sliced, Windows

Function = Callable[..., Any]
Axes = int | Sequence[int] | None


def array(value: Any) -> Lazy:
    if isinstance(value, list | tuple):
        return _stack(value)
    return value if isinstance(value, Lazy) else Stored(np.asarray(value))


def subscript(value: Any, key: Any) -> Any:
    if isinstance(value, list | tuple):
        return value[key]
    operand, keys = array(value), list(key) if isinstance(key, tuple) else [key]
    if any(isinstance(entry, Lazy | tuple) for entry in keys):
        return eager.gathered(operand, [array(entry) if isinstance(entry, tuple) else entry for entry in keys])
    unnamed = len(operand.shape) - sum(entry is not None and entry is not ... for entry in keys)
    if unnamed < 0:
        raise ValueError(f"too many indices for an array of shape {list(operand.shape)}")
    rest = keys.index(...) if ... in keys else len(keys)
    keys[rest : rest + 1] = [slice(None)] * unnamed
    ranges: list[range] = []
    shape = []
    for entry in keys:
        if entry is None:
            shape.append(1)
        elif isinstance(entry, int) and not -operand.shape[len(ranges)] <= entry < operand.shape[len(ranges)]:
            raise ValueError(f"the index {entry} is out of range for an array of shape {list(operand.shape)}")
        elif isinstance(taken := range(operand.shape[len(ranges)])[entry], range):
            ranges.append(taken)
            shape.append(len(taken))
        else:
            ranges.append(range(taken, taken + 1))
    return reshape(Sliced(operand, ranges), shape)


def integers(value: Any) -> Shape:
    """Return one or several whole numbers as a tuple. A whole float, such as `N / 2`, is accepted."""
    values = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(number, int | float) and number == int(number) for number in values):
        raise ValueError("expected whole numbers")
    return tuple(int(number) for number in values)


def reshape(a: Any, shape: Any) -> Lazy:
    operand, lengths = array(a), integers(shape)
    if lengths.count(-1) == 1:
        lengths = tuple(operand.size // -math.prod(lengths) if length == -1 else length for length in lengths)
    while isinstance(operand, Reshaped):
        operand = operand.operand
    return operand if lengths == operand.shape else Reshaped(operand, lengths)


def _transpose(a: Any, axes: Axes = None) -> Lazy:
    operand = array(a)
    labels = string.ascii_letters[: len(operand.shape)]
    order = labels[::-1] if axes is None else "".join(labels[axis] for axis in integers(axes))
    if sorted(order) != sorted(labels):
        raise ValueError(f"the axes do not fit an array of shape {list(operand.shape)}")
    return Contraction([labels], order, [operand])


def _filled(shape: Any, value: float) -> Lazy:
    return Stored(np.broadcast_to(value, integers(shape)))


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Lazy:
    parts = [array(part) for part in list(arrays)]
    return Concatenated(parts, normalize_axis_index(axis, len(parts[0].shape)))


def _stack(arrays: Sequence[Any], axis: int = 0) -> Lazy:
    parts = [array(part) for part in list(arrays)]
    axis = normalize_axis_index(axis, len(parts[0].shape) + 1)
    return Concatenated([reshape(part, (*part.shape[:axis], 1, *part.shape[axis:])) for part in parts], axis)


def _pad(a: Any, pad_width: Any, constant_values: float = 0) -> Lazy:
    operand = array(a)
    try:
        by_axis = np.broadcast_to(pad_width, (len(operand.shape), 2)).tolist()
    except ValueError:
        raise ValueError(f"pad needs one width, a pair, or a pair for each axis of {list(operand.shape)}") from None
    for axis, widths in enumerate(by_axis):
        before, after = (
            [_filled((*operand.shape[:axis], width, *operand.shape[axis + 1 :]), constant_values)] if width else []
            for width in widths
        )
        if before or after:
            operand = Concatenated([*before, operand, *after], axis)
    return operand


def _arange(start: float, stop: float | None = None, step: float = 1) -> Lazy:
    return Arange(0, start, step) if stop is None else Arange(start, stop, step)


def _conv2d(x: Any, w: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1) -> Lazy:
    images, weights = array(x), array(w)
    if len(images.shape) != 4 or len(weights.shape) != 4 or images.shape[1] != weights.shape[1]:
        raise ValueError(f"conv2d needs NCHW and OIHW, not {list(images.shape)} and {list(weights.shape)}")
    windows = _windows(images, weights.shape[2:], stride, padding, dilation)
    return Contraction(["ncijyx", "kcij"], "nkyx", [windows, weights])


def _im2col(x: Any, size: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1) -> Lazy:
    if len(array(x).shape) != 4:
        raise ValueError(f"im2col needs NCHW, not {list(array(x).shape)}")
    return Contraction(["ncijyx"], "nyxcij", [_windows(array(x), size, stride, padding, dilation)])


def _windows(images: Lazy, *settings: Any) -> Lazy:
    pairs = [numbers * 2 if len(numbers) == 1 else numbers for numbers in map(integers, settings)]
    taps, strides, pads, dilations = pairs
    if set(map(len, pairs)) != {2} or min(*strides, *dilations) < 1:
        raise ValueError("a window's size, stride and dilation must be at least 1, and each is one number or two")
    return Windows(_pad(images, [(width, width) for width in (0, 0, *pads)]), taps, strides, dilations)


def _pad_to(a: Any, size: int) -> Lazy:
    flat = reshape(a, -1)
    if flat.size > size:
        raise ValueError(f"it gives {flat.size} elements, and the buffer has only {size}")
    return _pad(flat, (0, size - flat.size))


def _softmax(a: Any, axis: Axes = -1) -> Lazy:
    powers = Elementwise(np.exp, [Elementwise(np.subtract, [array(a), _amax(a, axis, keepdims=True)])])
    return Elementwise(np.divide, [powers, _sum(powers, axis, keepdims=True)])


def _sigmoid(a: Any) -> Lazy:
    power = Elementwise(np.exp, [Elementwise(np.negative, [array(a)])])
    return Elementwise(np.divide, [array(1), Elementwise(np.add, [array(1), power])])


def _erf(a: Any) -> Lazy:
    from scipy.special import erf

    return Elementwise(erf, [array(a)])


def _reduction(extreme: np.ufunc | None) -> Function:
    def reduce(a: Any, axis: Axes = None, keepdims: bool = False) -> Lazy:
        operand = array(a)
        every = range(len(operand.shape))
        axes = every if axis is None else normalize_axis_tuple(integers(axis), len(every))
        reduced = contractions.reduction(operand, axes, extreme)
        return reshape(reduced, [1 if i in axes else operand.shape[i] for i in every]) if keepdims else reduced

    return reduce


def _mean(a: Any, axis: Axes = None, keepdims: bool = False) -> Lazy:
    total = _sum(a, axis, keepdims)
    return Elementwise(np.divide, [total, array(array(a).size // total.size)])


def elementwise(on_arrays: Function, on_numbers: Function | None = None) -> Function:
    def apply(*operands: Any) -> Any:
        if not operands or len(operands) != getattr(on_arrays, "nin", len(operands)):
            raise TypeError  # Else NumPy would write into an extra operand.
        if all(isinstance(operand, int | float) for operand in operands):
            number = on_numbers(*operands) if on_numbers else np.asarray(on_arrays(*operands)).item()
            if isinstance(number, complex) or (isinstance(number, int) and number.bit_length() > 64):
                raise ValueError("a number is out of range")
            return number
        return Elementwise(on_arrays, [array(operand) for operand in operands])

    return apply


def _comparison(compare: Function) -> Function:
    numeric = elementwise(compare, compare)
    return lambda a, b: compare(a, b) if isinstance(a, str) and isinstance(b, str) else numeric(a, b)


def _power(base: float, exponent: float) -> Any:
    return base**exponent if abs(exponent) <= 64 else math.pow(base, exponent)


def _einsum(subscripts: Any, *operands: Any) -> Lazy:
    if not isinstance(subscripts, str):
        raise ValueError("einsum starts with subscripts in quotes, such as 'mk,kn->mn'")
    return contractions.einsum(subscripts, [array(operand) for operand in operands])


def _zeros(shape: Any) -> Lazy:
    return _filled(shape, 0)


def _ones(shape: Any) -> Lazy:
    return _filled(shape, 1)


_round = elementwise(np.rint)
_sum = _reduction(None)
_amax = _reduction(np.maximum)
_amin = _reduction(np.minimum)
_where = elementwise(lambda condition, x, y: np.where(condition, x, y))
_clip = elementwise(lambda a, low, high: np.clip(a, low, high))
_ceil = elementwise(np.ceil, math.ceil)
_floor = elementwise(np.floor, math.floor)
_int = elementwise(lambda a: a.astype(np.int64), int)
_float = elementwise(lambda a: a.astype(np.float64), float)
_min = elementwise(lambda a, b: np.minimum(a, b), min)
_max = elementwise(lambda a, b: np.maximum(a, b), max)

OPERATORS: dict[type[ast.AST], Function] = {
    ast.MatMult: lambda left, right: contractions.matmul(array(left), array(right)),
    ast.Add: elementwise(np.add, operator.add),
    ast.Sub: elementwise(np.subtract, operator.sub),
    ast.Mult: elementwise(np.multiply, operator.mul),
    ast.Div: elementwise(np.divide, operator.truediv),
    ast.FloorDiv: elementwise(np.floor_divide, operator.floordiv),
    ast.Mod: elementwise(np.mod, operator.mod),
    ast.Pow: elementwise(np.power, _power),
    ast.LShift: elementwise(np.left_shift, lambda number, bits: number << min(bits, 65)),
    ast.RShift: elementwise(np.right_shift, operator.rshift),
    ast.BitAnd: elementwise(np.bitwise_and, operator.and_),
    ast.BitOr: elementwise(np.bitwise_or, operator.or_),
    ast.BitXor: elementwise(np.bitwise_xor, operator.xor),
    ast.USub: elementwise(np.negative, operator.neg),
    ast.UAdd: elementwise(np.positive, operator.pos),
    ast.Invert: lambda a: OPERATORS[ast.Not](a) if array(a).is_mask else elementwise(np.invert, operator.invert)(a),
    ast.Not: elementwise(np.logical_not, operator.not_),
    ast.Eq: _comparison(operator.eq),
    ast.NotEq: _comparison(operator.ne),
    ast.Lt: _comparison(operator.lt),
    ast.LtE: _comparison(operator.le),
    ast.Gt: _comparison(operator.gt),
    ast.GtE: _comparison(operator.ge),
}
