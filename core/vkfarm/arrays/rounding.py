"""These rules say how far a right kernel may be from an exact value. docs/reference/check.md explains them."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

SPREAD = 4
"""The errors of a sum's terms add up as a random walk does, and may go this many times its usual distance."""
LONGEST_CHAIN = 4096
"""Longer sums are split among invocations, so their rounding stops growing."""


@dataclass(frozen=True)
class FloatFormat:
    name: str
    bits: int
    """The significand has this many bits after the point."""
    smallest: float
    """A device may flush anything below this, the smallest normal number, to zero."""
    largest: float
    slack: int = 1
    """An operation may be off by this many ulps. Wide types can afford room for algebraic rewrites."""
    shortest_chain: int = 1
    """A shorter sum is allowed the rounding of one this long, which is room for regrouping its factors."""

    @property
    def ulp(self) -> float:
        """Return the largest share of a number by which its neighbour can differ. Vulkan may round either way."""
        return 2.0**-self.bits

    @property
    def unit(self) -> float:
        return self.slack * self.ulp

    def holds(self, values: Array) -> Array:
        """Return which values need no rounding."""
        scaled = np.ldexp(np.frexp(values)[0], self.bits + 1)
        return np.asarray(scaled == np.rint(scaled))

    def flushed(self, values: Array) -> Array:
        """Return what each value loses if denormal numbers become zero."""
        sizes = np.abs(values)
        return np.where((sizes < self.smallest) & (sizes > 0), self.smallest, 0.0)


FORMATS = {
    entry.name: entry
    for entry in (
        FloatFormat("f8e5m2", 2, 2.0**-14, 57344.0),
        FloatFormat("f8e4m3", 3, 2.0**-6, 448.0),
        FloatFormat("bf16", 7, 2.0**-126, 3.3895313892515355e38),
        FloatFormat("f16", 10, 2.0**-14, 65504.0),
        FloatFormat("f32", 23, 2.0**-126, 3.4028234663852886e38, slack=4, shortest_chain=256),
        FloatFormat("f64", 52, 2.0**-1022, 1.7976931348623157e308, slack=16, shortest_chain=256),
    )
}


class Precision(NamedTuple):
    """A kernel computes in these formats. Many multiply in f16 and add in f32."""

    operations: FloatFormat
    sums: FloatFormat


class Bounded(NamedTuple):
    """A block holds exact values, and how far a right kernel may be from each. `error` is None where all are exact."""

    value: Array
    error: Array | None = None

    @property
    def errors(self) -> Array:
        return np.broadcast_to(0.0 if self.error is None else self.error, self.value.shape)


def _is_half(float_format: FloatFormat) -> bool:
    return float_format.slack == 1


def _ulps(count: float) -> Callable[..., Array]:
    return lambda form, result, *_: max(count * form.ulp, form.unit) * np.abs(result)


def _addition(form: FloatFormat, result: Array, *operands: Array) -> Array:
    """A kernel may distribute a factor over the terms, so the rounding follows their size and not the result's."""
    return np.asarray(form.unit * sum(map(np.abs, operands)))


def _exponential(form: FloatFormat, result: Array, x: Array) -> Array:
    return np.asarray((form.unit * (1 if _is_half(form) else 3) + 2 * form.ulp * np.abs(x)) * np.abs(result))


def _logarithm(form: FloatFormat, result: Array, *_: Array) -> Array:
    return np.asarray(3 * form.unit * np.abs(result) + 8 * form.unit)


def _power(form: FloatFormat, result: Array, base: Array, exponent: Array) -> Array:
    """Vulkan defines pow as exp2(y * log2(x))."""
    inner = np.abs(exponent) * _logarithm(form, np.log2(np.abs(base)))
    multiplied = np.abs(exponent) * form.unit if _is_half(form) else inner  # Nobody squares an f16 with pow.
    return np.asarray((np.where(exponent == 2, multiplied, inner) + 3 * form.unit) * np.abs(result))


def _sine(form: FloatFormat, result: Array, x: Array) -> Array:
    return np.asarray((2.0**-7 if _is_half(form) else 2.0**-11) + form.unit * np.abs(x))


def _arc(form: FloatFormat, result: Array, *_: Array) -> Array:
    return np.asarray((5 if _is_half(form) else 4096) * form.ulp * np.maximum(np.abs(result), 1))


def _composite(form: FloatFormat, result: Array, *operands: Array) -> Array:
    """A function such as tanh is made of exponentials near 1. One that only selects an operand is exact."""
    selected = functools.reduce(np.logical_or, (result == operand for operand in operands))
    return np.where(selected, 0.0, (2 if _is_half(form) else 4) * form.unit * (np.abs(result) + 1))


_ROUNDING: dict[object, Callable[..., Array] | None] = {
    **dict.fromkeys((np.negative, np.positive, np.absolute, np.maximum, np.minimum, np.sign), None),
    **dict.fromkeys((np.floor, np.ceil, np.rint, np.trunc, np.floor_divide), None),
    **dict.fromkeys((np.add, np.subtract, np.mod), _addition),
    **dict.fromkeys((np.multiply, np.square), _ulps(1)),
    **dict.fromkeys((np.divide, np.reciprocal), _ulps(2.5)),
    np.sqrt: _ulps(4.5),
    **dict.fromkeys((np.exp, np.exp2), _exponential),
    **dict.fromkeys((np.log, np.log2, np.log10, np.log1p), _logarithm),
    **dict.fromkeys((np.sin, np.cos), _sine),
    np.tan: lambda form, result, x: _sine(form, result, x) * (1 + np.abs(result)) * np.hypot(1, result),
    **dict.fromkeys((np.arcsin, np.arccos, np.arctan, np.arctan2), _arc),
    np.power: _power,
}
"""Each function's own rounding follows Vulkan's table of precisions. Any other function is `_composite`."""
_EXACT_ON_WHOLE_NUMBERS = (np.add, np.subtract, np.multiply, np.mod)


def elementwise(function: Callable[..., Array], operands: Sequence[Bounded], form: FloatFormat) -> Bounded:
    """Apply a function, and add its own rounding to what its operands' errors make of it."""
    values = [operand.value for operand in operands]
    result = np.asarray(function(*values))
    rounding = _ROUNDING.get(function, _composite) if result.dtype.kind == "f" else None
    result = result.astype(np.float64 if result.dtype.kind == "f" else np.int64, copy=False)
    parts = [_moved(function, values, place, operand.error, result) for place, operand in enumerate(operands)]
    if rounding:
        own = rounding(form, result, *values)
        if rounding is not _composite:
            own = own + form.flushed(result)
        if function in _EXACT_ON_WHOLE_NUMBERS and (whole := result == np.rint(result)).any():
            for value in values:
                whole = whole & (value == np.rint(value))
            own = np.where(whole & form.holds(result), 0.0, own)
        parts.append(own)
    errors = [part for part in parts if part is not None]
    error = _finite(functools.reduce(np.add, errors), result) if errors else None
    if result.dtype.kind != "f":  # Vulkan does not say what integer or truth a NaN gives.
        for value in values:
            if value.dtype.kind == "f" and np.isnan(value).any():
                error = np.where(np.isnan(value), np.inf, Bounded(result, error).errors)
    return Bounded(result, error)


def _moved(
    function: Callable[..., Array], values: Sequence[Array], place: int, error: Array | None, result: Array
) -> Array | None:
    """Return how far the result moves over one operand's error. Trying both ends also finds a step between them."""
    if error is None or not error.any():
        return None
    if function in (np.add, np.subtract):
        return error
    if function is np.multiply:
        return np.asarray(error * np.abs(values[1 - place]))
    step = error if values[place].dtype.kind == "f" else np.minimum(error, 2.0**62).astype(np.int64)
    ends = (
        function(*values[:place], end, *values[place + 1 :]) for end in (values[place] - step, values[place] + step)
    )
    moved = np.fmax(*(np.abs(np.asarray(end, result.dtype) - result, dtype=np.float64) for end in ends))
    if function is np.divide and place == 1:
        return np.where(error >= np.abs(values[1]), np.inf, moved)
    return np.asarray(moved)


def _finite(error: Array, result: Array) -> Array:
    """Return the errors with none for an infinite result, such as a mask, nor for a zero that one gave."""
    error = np.broadcast_to(error, result.shape)
    return error if np.isfinite(error).all() else np.where(np.isnan(error) | np.isinf(result), 0.0, error)


def summed(
    total: Array, squares: Array, error_squares: Array, terms: int, sums: FloatFormat | None, is_product: bool = False
) -> Array:
    """Return the error of a sum in any order, from the sums of its terms' squares and of their errors' squares.

    The terms' errors are partly independent, and partly a common factor, which scales the total. `sums` is None for
    integers, whose additions are exact. A product in a wide type has room for Winograd's method and the like.
    """
    size, scattered = np.sqrt(squares), np.sqrt(error_squares)
    common = np.abs(total) * np.where(size > 0, scattered / size, 0.0)
    error = np.minimum(SPREAD * scattered + common, math.sqrt(terms) * scattered)
    if sums and terms > 1:
        shortest = LONGEST_CHAIN if is_product and not _is_half(sums) else sums.shortest_chain
        chain = min(max(terms, shortest), LONGEST_CHAIN)
        error = error + 2 * sums.unit * math.sqrt(chain) * (np.abs(total) + size) + sums.flushed(total)
    return _finite(error, total)
