"""This module makes what buffers hold before a kernel runs."""

import math
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from vkfarm.arrays import codecs, syntax
from vkfarm.arrays.expression import Expression
from vkfarm.arrays.lazy import Array
from vkfarm.model.encodings import ENCODINGS
from vkfarm.model.plan import Buffer, DType, Plan, item_size, numpy_type
from vkfarm_worker.runners.shader.child.draws import random_blocks, random_contents
from vkfarm_worker.runners.shader.child.parts import packed
from vkfarm_worker.runners.shader.messages import InputDraw

POISON = {"f16": 0x7EAD, "f32": 0x7FC0DEAD, "f64": 0x7FF8DEADDEADDEAD}
"""These are quiet NaNs that no arithmetic produces."""
INTEGER_POISON = 0xA5A5A5A5A5A5A5A5

Alteration = Callable[[Buffer, Array], Array]
"""This returns other contents for a buffer that has these random ones."""


class Contents:
    """This makes each buffer once, for all the plans that describe it alike."""

    def __init__(self) -> None:
        self.draw = InputDraw()
        self._made_by = self.draw
        self._made: dict[tuple[Hashable, Callable[..., Array]], Array] = {}
        self._altered: Callable[[Plan, Buffer], Array] | None = None

    def altered(self, alteration: Alteration) -> "Contents":
        """Return contents whose random buffers are altered, and whose other buffers follow from those."""
        other = Contents()
        other.draw = self.draw
        other._altered = lambda plan, buffer: alteration(buffer, self._first(plan, buffer))
        return other

    def for_device(self, plan: Plan, other_poison: bool = False) -> dict[str, Array]:
        made_here = [buffer for buffer in plan.buffers if buffer.kind != "host" and buffer.stored is None]
        return {buffer.name: self._first(plan, buffer, other_poison) for buffer in made_here}

    def expression(self, plan: Plan, text: str, buffer: Buffer) -> Expression:
        """Return the expression over the buffers' first contents, for the given buffer."""
        arrays = {buffer.name: self._first(plan, buffer) for buffer in _read_by(plan, text)}
        return Expression(text, plan.values, arrays, math.prod(buffer.shape))

    def keep_only(self, plans: Iterable[Plan]) -> None:
        wanted = {recipe(plan, buffer) for plan in plans for buffer in plan.buffers}
        self._made = {key: array for key, array in self._made.items() if key[0] in wanted}

    def _first(self, plan: Plan, buffer: Buffer, other_poison: bool = False) -> Array:
        if buffer.zeroed:
            return np.zeros(buffer.shape, numpy_type(buffer.dtype))
        if buffer.parts:
            buffers = {other.name: other for other in plan.buffers}
            return packed(buffer, lambda name: self._in_memory(plan, buffers[name], other_poison))
        if is_poisoned(buffer):
            return np.broadcast_to(poison(buffer.dtype, other_poison), buffer.shape)
        return self._once(plan, buffer, Contents._decoded if buffer.encoding else Contents._make).reshape(buffer.shape)

    def _in_memory(self, plan: Plan, part: Buffer, other_poison: bool) -> Array:
        if part.encoding is None:
            return self._first(plan, part, other_poison)
        if part.zeroed or is_poisoned(part):
            return codecs.encode(self._first(plan, part), part.encoding)
        return self._once(plan, part, Contents._encoded)

    def _once(self, plan: Plan, buffer: Buffer, make: Callable[["Contents", Plan, Buffer], Array]) -> Array:
        if self._made_by != self.draw:
            self._made, self._made_by = {}, self.draw
        if (key := (recipe(plan, buffer), make)) not in self._made:
            self._made[key] = make(self, plan, buffer)
            self._made[key].flags.writeable = False  # So an engine may keep it on the device.
        return self._made[key]

    def _encoded(self, plan: Plan, buffer: Buffer) -> Array:
        encoding = str(buffer.encoding)
        return (
            random_blocks(buffer) if ENCODINGS[encoding].scales else codecs.encode(self._make(plan, buffer), encoding)
        )

    def _decoded(self, plan: Plan, buffer: Buffer) -> Array:
        return codecs.decode(self._once(plan, buffer, Contents._encoded), str(buffer.encoding))

    def _make(self, plan: Plan, buffer: Buffer) -> Array:
        if buffer.content is not None:
            return np.frombuffer(bytes.fromhex(buffer.content), numpy_type(buffer.dtype))
        if buffer.value is not None:
            return self.expression(plan, buffer.value, buffer).compute(dtype=numpy_type(buffer.dtype))
        return self._altered(plan, buffer) if self._altered else random_contents(buffer, self.draw)


def is_poisoned(buffer: Buffer) -> bool:
    return buffer.role != "input" and not buffer.zeroed and not buffer.has_contents


def is_random(buffer: Buffer) -> bool:
    given = buffer.zeroed or (buffer.value, buffer.content, buffer.stored) != (None, None, None)
    return not given and not is_poisoned(buffer)


def poison(dtype: DType, other: bool = False) -> Array:
    """Return one element of poison. Any integer can be a right answer, so integers have a second pattern."""
    bits = POISON.get(dtype, ~INTEGER_POISON if other else INTEGER_POISON)
    return np.array(bits % 256 ** item_size(dtype), f"<u{item_size(dtype)}").view(numpy_type(dtype))


def recipe(plan: Plan, buffer: Buffer) -> Hashable:
    """Return a key that is equal for buffers that start with equal contents."""
    stored = buffer if buffer.kind == "storage" else buffer.model_copy(update={"kind": "storage"})
    if not buffer.value:
        return stored
    earlier = plan.buffers[: plan.buffers.index(buffer)]
    return stored, meaning(plan.model_copy(update={"buffers": earlier}), buffer.value)


def meaning(plan: Plan, text: str) -> Hashable:
    """Return a key that is equal for expressions that give equal values."""
    values = frozenset((name, repr(plan.values.get(name))) for name in syntax.names(text))
    return text, values, frozenset(recipe(plan, buffer) for buffer in _read_by(plan, text))


def _read_by(plan: Plan, text: str) -> list[Buffer]:
    names = syntax.names(text)
    return [buffer for buffer in plan.buffers if buffer.name in names]
