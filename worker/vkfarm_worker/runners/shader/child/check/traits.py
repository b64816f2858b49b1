"""This module reads from a plan's modules what the check needs to know of the kernel."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache

from vkfarm.arrays.rounding import FORMATS, FloatFormat, Precision
from vkfarm.model.fields import BufferField
from vkfarm.model.plan import Buffer, Pass, Plan
from vkfarm.spirv.arithmetic import arithmetic
from vkfarm.spirv.dataflow import BufferUse, Use, buffer_uses

_arithmetic = lru_cache(maxsize=16)(arithmetic)
_buffer_uses = lru_cache(maxsize=16)(buffer_uses)
_UNKNOWN = BufferUse(Use.READ | Use.WRITTEN | Use.STEERS, frozenset(), ())
"""A buffer that is reached by its address may be put to any use."""
_OF_VALUES = Use.STEERS | Use.UNPACKED | Use.AS_FLOATS | Use.CONVERTED


def coarsest(names: Iterable[str], default: str) -> FloatFormat:
    """Return the least precise of the float types among these types."""
    formats = [FORMATS[name] for name in names if name in FORMATS]
    return min(formats, key=lambda form: form.bits, default=FORMATS[default])


class Traits:
    def __init__(self, plan: Plan, modules: Mapping[str, bytes]) -> None:
        self.plan, self._modules = plan, modules
        self._arithmetic = [_arithmetic(modules[step.spirv]) for step in plan.passes]

    @cached_property
    def precision(self) -> Precision:
        """Return the coarsest types in which any pass computes. It is f64 only if no buffer is coarser."""
        stored = coarsest((buffer.dtype for buffer in self.plan.buffers), "f32")
        finest = "f64" if stored.name == "f64" else "f32"
        operations = {finest, *(name for found in self._arithmetic for name in found.operations)}
        operations.update(buffer.encoding or buffer.dtype for buffer in self.plan.buffers if buffer.role == "scratch")
        operations.update(name for found in self._arithmetic[:-1] for name in found.stores)
        sums = {finest, *(name for found in self._arithmetic for name in found.sums)}
        return Precision(coarsest(operations, finest), coarsest(sums, finest))

    @property
    def approximates(self) -> bool:
        return any(found.approximates for found in self._arithmetic)

    @property
    def compares(self) -> bool:
        return any(found.compares for found in self._arithmetic)

    @property
    def divides(self) -> bool:
        return any(found.divides for found in self._arithmetic)

    @property
    def has_open_loop(self) -> bool:
        return any(found.has_open_loop for found in self._arithmetic)

    @property
    def atomics(self) -> int:
        return sum(found.atomics for found in self._arithmetic)

    @property
    def barriers(self) -> int:
        """Return the number of barriers, with those between passes."""
        return sum(found.barriers + 1 for found in self._arithmetic)

    def use(self, buffer: Buffer, *, timed: bool | None = None) -> Use:
        """Return what the passes, or only the timed or untimed ones, do with a buffer."""
        use = Use.NONE
        for step in self.plan.passes:
            if timed in (None, step.timed):
                for found in self._uses_in(step)[buffer.name]:
                    use |= found.use
        return use

    def holder(self, buffer: Buffer) -> Buffer:
        """Return the container of which a buffer is a part, or else the buffer itself."""
        holders = (other for other in self.plan.buffers if any(part.name == buffer.name for part in other.parts))
        return next(holders, buffer)

    def fate(self, buffer: Buffer) -> Use:
        """Return what becomes of a buffer's values, in it and in the other buffers that they reach."""
        buffer = self.holder(buffer)
        reached = {buffer.name}
        for step in self.plan.passes:
            uses = self._uses_in(step)
            slots = {place for name in reached for found in uses[name] for place in found.reaches}
            reached |= {binding.buffer for binding in step.bindings if (binding.set, binding.binding) in slots}
        fate = self.use(buffer)
        for other in self.plan.buffers:
            if other.name in reached:
                fate |= self.use(other) & (_OF_VALUES if other.dtype == buffer.dtype else Use.STEERS)
        return fate & _OF_VALUES

    def fields(self, buffer: Buffer) -> tuple[BufferField, ...]:
        """Return the buffer's members as the last pass that writes it declares them."""
        for step in reversed(self.plan.passes):
            whole = all(not binding.offset for binding in step.bindings if binding.buffer == buffer.name)
            for found in self._uses_in(step)[buffer.name]:
                if Use.WRITTEN in found.use:
                    return found.fields if whole else ()
        return ()

    def _uses_in(self, step: Pass) -> defaultdict[str, list[BufferUse]]:
        by_slot = _buffer_uses(self._modules[step.spirv])
        uses: defaultdict[str, list[BufferUse]] = defaultdict(list)
        for binding in step.bindings:
            if found := by_slot.get((binding.set, binding.binding)):
                uses[binding.buffer].append(found)
        for name in self.plan.addressed | ({step.indirect.buffer} if step.indirect else set()):
            uses[name].append(_UNKNOWN)
        return uses
