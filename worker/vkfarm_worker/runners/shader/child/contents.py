"""This module makes what buffers hold before a kernel runs."""

import math
import zlib
from collections.abc import Hashable, Iterable

import numpy as np

from vkfarm.arrays import syntax
from vkfarm.arrays.expression import Expression
from vkfarm.arrays.lazy import BLOCK, Array
from vkfarm.errors import InputError
from vkfarm.model.plan import Buffer, DType, Plan, item_size, numpy_type

POISON = {"f16": 0x7EAD, "f32": 0x7FC0DEAD, "f64": 0x7FF8DEADDEADDEAD}
"""These are quiet NaNs that no arithmetic produces."""
INTEGER_POISON = 0xA5A5A5A5A5A5A5A5
WIDE_INTEGERS = 100
"""Integers of over 8 bits are drawn from within this of zero, so that long sums of their products fit 32 bits."""


class Contents:
    """This makes each buffer once, for all the plans that describe it alike."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Array] = {}

    def for_device(self, plan: Plan, other_poison: bool = False) -> dict[str, Array]:
        made_here = [buffer for buffer in plan.buffers if buffer.kind != "host" and buffer.stored is None]
        return {buffer.name: self._first(plan, buffer, other_poison) for buffer in made_here}

    def expression(self, plan: Plan, text: str, buffer: Buffer) -> Expression:
        """Return the expression over the buffers' first contents, for the given buffer."""
        arrays = {buffer.name: self._first(plan, buffer) for buffer in _read_by(plan, text)}
        return Expression(text, plan.values, arrays, math.prod(buffer.shape))

    def keep_only(self, plans: Iterable[Plan]) -> None:
        wanted = {recipe(plan, buffer) for plan in plans for buffer in plan.buffers}
        self._made = {key: array for key, array in self._made.items() if key in wanted}

    def _first(self, plan: Plan, buffer: Buffer, other_poison: bool = False) -> Array:
        if buffer.zeroed:
            return np.zeros(buffer.shape, numpy_type(buffer.dtype))
        if is_poisoned(buffer):
            return np.broadcast_to(poison(buffer.dtype, other_poison), buffer.shape)
        if (key := recipe(plan, buffer)) not in self._made:
            self._made[key] = self._make(plan, buffer).reshape(buffer.shape)
        return self._made[key]

    def _make(self, plan: Plan, buffer: Buffer) -> Array:
        if buffer.content is not None:
            return np.frombuffer(bytes.fromhex(buffer.content), numpy_type(buffer.dtype))
        if buffer.value is not None:
            return self.expression(plan, buffer.value, buffer).compute(dtype=numpy_type(buffer.dtype))
        return _random(buffer)


def is_poisoned(buffer: Buffer) -> bool:
    return buffer.role != "input" and not buffer.zeroed and not buffer.has_contents


def poison(dtype: DType, other: bool = False) -> Array:
    """Return one element of poison. Any integer can be a right answer, so integers have a second pattern."""
    bits = POISON.get(dtype, ~INTEGER_POISON if other else INTEGER_POISON)
    return np.array(bits % 256 ** item_size(dtype), f"<u{item_size(dtype)}").view(numpy_type(dtype))


def recipe(plan: Plan, buffer: Buffer) -> Hashable:
    """Return a key that is equal for buffers that start with equal contents."""
    earlier = plan.buffers[: plan.buffers.index(buffer)]
    sources = meaning(plan.model_copy(update={"buffers": earlier}), buffer.value) if buffer.value else None
    return buffer.model_copy(update={"kind": "storage"}), sources


def meaning(plan: Plan, text: str) -> Hashable:
    """Return a key that is equal for expressions that give equal values."""
    values = frozenset((name, repr(plan.values.get(name))) for name in syntax.names(text))
    return text, values, frozenset(recipe(plan, buffer) for buffer in _read_by(plan, text))


def _read_by(plan: Plan, text: str) -> list[Buffer]:
    names = syntax.names(text)
    return [buffer for buffer in plan.buffers if buffer.name in names]


def _random(buffer: Buffer) -> Array:
    """Return random contents. The seed is the name alone, so both sides get the same numbers in any float type."""
    rng = np.random.default_rng(zlib.crc32(buffer.name.encode()))
    dtype, count = np.dtype(numpy_type(buffer.dtype)), math.prod(buffer.shape)
    if dtype.kind == "f":
        low, high = buffer.range or (-1, 1)
        array = np.empty(count, dtype)
        for start in range(0, count, BLOCK):
            array[start : start + BLOCK] = rng.uniform(low, high, min(BLOCK, count - start))
        return array
    limits = np.iinfo(dtype)
    widest = 255 if dtype.itemsize == 1 else WIDE_INTEGERS
    low, high = buffer.range or (-widest, widest)
    least, most = max(math.ceil(low), limits.min), min(math.floor(high), limits.max)
    if least > most:
        raise InputError(f"the range of {buffer.name}, [{low:g}, {high:g}], holds no {buffer.dtype}")
    return rng.integers(least, most, count, dtype, endpoint=True)
