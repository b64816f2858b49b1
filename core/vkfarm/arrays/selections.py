"""These functions of array expressions select, order and count elements. They read their arguments for `eager`."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from vkfarm.arrays import eager
from vkfarm.arrays.functions import array, integers, reshape, subscript
from vkfarm.arrays.lazy import Lazy, Stored


def _along(a: Any, axis: int | None) -> tuple[Lazy, int]:
    """Return the array and the axis. Without an axis, the array is taken flat, as NumPy takes it."""
    if axis is None:
        return reshape(a, -1), 0
    return array(a), normalize_axis_index(axis, len(array(a).shape))


def _on_axis(operand: Lazy, axis: int, key: Any) -> Lazy:
    return array(subscript(operand, (*[slice(None)] * axis, key)))


def take(a: Any, indices: Any, axis: int | None = None) -> Lazy:
    return _on_axis(*_along(a, axis), array(indices))


def take_along_axis(a: Any, indices: Any, axis: int = -1) -> Lazy:
    operand, along = _along(a, axis)
    keys: list[Lazy] = list(map(Stored, np.indices(operand.shape, sparse=True)))
    keys[along] = array(indices)
    return eager.gathered(operand, keys)


def flip(a: Any, axis: int) -> Lazy:
    return _on_axis(*_along(a, axis), slice(None, None, -1))


def roll(a: Any, shift: int, axis: int | None = None) -> Lazy:
    return eager.moved(array(a), lambda values: np.roll(values, integers(shift), axis))


def tril(a: Any, k: int = 0) -> Lazy:
    return eager.moved(array(a), lambda values: np.tril(values, k))


def triu(a: Any, k: int = 0) -> Lazy:
    return eager.moved(array(a), lambda values: np.triu(values, k))


def sort(a: Any, axis: int | None = -1) -> Lazy:
    return eager.sort(*_along(a, axis))


def argsort(a: Any, axis: int | None = -1) -> Lazy:
    return eager.argsort(*_along(a, axis))


def sort_rows(a: Any, *keys: Any) -> Lazy:
    order = eager.row_order([eager.whole(array(key)) for key in keys or [a]])
    return eager.moved(array(a), lambda values: values[order])


def topk(a: Any, k: int, axis: int | None = -1) -> Lazy:
    operand, along = _along(a, axis)
    return _on_axis(flip(sort(operand, along), along), along, slice(*integers(k)))


def argtopk(a: Any, k: int, axis: int | None = -1) -> Lazy:
    operand, along = _along(a, axis)
    return _on_axis(eager.argsort(operand, along, descending=True), along, slice(*integers(k)))


def argmax(a: Any, axis: int | None = None) -> Lazy:
    return eager.argmax(*_along(a, axis), sign=1)


def argmin(a: Any, axis: int | None = None) -> Lazy:
    return eager.argmax(*_along(a, axis), sign=-1)


def cumsum(a: Any, axis: int | None = None) -> Lazy:
    return eager.cumsum(*_along(a, axis))


def bincount(a: Any, minlength: int) -> Lazy:
    return eager.bincount(array(a), *integers(minlength))


def permutation(n: int, seed: int = 0) -> Lazy:
    return eager.permutation(*integers([n, seed]))
