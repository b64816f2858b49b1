"""This module finds stray writes. It runs a copy of the plan whose buffers go on past their ends."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from vkfarm.arrays.lazy import Array
from vkfarm.model.plan import Buffer, Pass, Plan, item_size
from vkfarm.model.record import digest
from vkfarm.spirv.dataflow import Use
from vkfarm.spirv.lengths import with_fixed_lengths
from vkfarm_worker.engines.buffer_bytes import Bytes, as_array, as_bytes, whole_words
from vkfarm_worker.engines.interface import Arrays
from vkfarm_worker.runners.shader.child.check.differences import find
from vkfarm_worker.runners.shader.child.check.traits import Traits
from vkfarm_worker.runners.shader.child.parts import bytes_of
from vkfarm_worker.runners.shader.child.plan_loader import PlanLoader
from vkfarm_worker.runners.shader.messages import ChildFault, ChildFaultError

SHORTEST, LONGEST = 16 << 10, 256 << 10
"""A guard is as long as its buffer, within these limits."""
LARGEST_READ_ONLY = 16 << 20
"""A guard costs a copy of its buffer on the host, which a larger one that no pass writes is spared."""


class GuardedPlan:
    """This is a loaded plan that raises as soon as it reads back a guard that has changed."""

    def __init__(self, loader: PlanLoader, traits: Traits) -> None:
        self._traits, self._buffers = traits, {buffer.name: buffer for buffer in traits.plan.buffers}
        self._guards = {buffer.name: _guard(buffer) for buffer in traits.plan.buffers if _is_guarded(buffer, traits)}
        if loader.engine.refusal(self._grown_plan()):
            self._guards = {}
        loader.progress.on_host("making the inputs")
        self.first_contents = loader.contents.for_device(traits.plan)
        modules = dict(loader.modules)
        passes = tuple(self._unaware(step, modules) for step in traits.plan.passes)
        plan = self._grown_plan().model_copy(update={"passes": passes})
        self._loaded = replace(loader, modules=modules).load_as(0, plan, self._grown(self.first_contents))

    def outputs(self) -> Arrays:
        return self._shrunk(self._loaded.outputs())

    def last_outputs(self) -> Arrays:
        return self._shrunk(self._loaded.last_outputs())

    def read(self, names: Iterable[str]) -> Arrays:
        return self._shrunk(self._loaded.read(names))

    def write(self, contents: Arrays) -> None:
        self._loaded.write(self._grown(contents))

    def time(self, repeats: int) -> float:
        return self._loaded.time(repeats)

    def close(self) -> None:
        self._loaded.close()

    def check_other_buffers(self) -> None:
        """Raise if an input has changed, or a pass has written past the end of an input or a scratch buffer."""
        for name, first in self.first_contents.items():
            buffer = self._buffers[name]
            members = [part for part in buffer.parts if _is_kept(self._buffers[part.name])]
            if (buffer.role != "output" or members) and Use.WRITTEN in self._traits.use(buffer):
                now, before = as_bytes(buffer, self.read([name])), as_bytes(buffer, {name: first})
                for part in members:
                    _check_unchanged(part.name, bytes_of(part, now), bytes_of(part, before))
                if _is_kept(buffer) and not buffer.parts:
                    item = item_size(buffer.dtype)
                    _check_unchanged(name, now.reshape(-1, item), before.reshape(-1, item))

    def _unaware(self, step: Pass, modules: dict[str, bytes]) -> Pass:
        """Return a pass to which the guarded buffers give their true lengths. Its module is added to `modules`."""
        sizes = {
            (binding.set, binding.binding): binding.size or whole_words(buffer.size) - binding.offset
            for binding in step.bindings
            if binding.buffer in self._guards
            and Use.MEASURED in self._traits.use(buffer := self._buffers[binding.buffer])
        }
        if not sizes:
            return step
        code = with_fixed_lengths(modules[step.spirv], sizes)
        modules[digest(code)] = code
        return step.model_copy(update={"spirv": digest(code)})

    def _grown_plan(self) -> Plan:
        def grown(buffer: Buffer) -> Buffer:
            size = whole_words(buffer.size) + self._guards[buffer.name].size
            kept = buffer.model_dump(include={"name", "role", "zeroed"})
            return Buffer(**kept, dtype="u8", shape=(size,), content="" if buffer.has_contents else None)

        buffers = (grown(buffer) if name in self._guards else buffer for name, buffer in self._buffers.items())
        return self._traits.plan.model_copy(update={"buffers": tuple(buffers)})

    def _grown(self, contents: Arrays) -> Arrays:
        grown = dict(contents)
        for name in self._guards.keys() & contents.keys():
            array, guard = contents[name], self._guards[name]
            grown[name] = flat = np.empty(whole_words(array.nbytes) + guard.size, np.uint8)
            flat[: array.nbytes].view(array.dtype).reshape(array.shape)[...] = array
            flat[array.nbytes : -guard.size], flat[-guard.size :] = 0, guard
        return grown

    def _shrunk(self, contents: Arrays) -> Arrays:
        shrunk = dict(contents)
        for name in sorted(self._guards.keys() & contents.keys()):
            buffer, guard = self._buffers[name], self._guards[name]
            shrunk[name] = array = as_array(buffer, contents[name])
            changed = np.unique(np.flatnonzero(contents[name][-guard.size :] != guard) // array.itemsize)
            if changed.size:
                first = whole_words(buffer.size) // array.itemsize + changed[0]
                unit = "byte" if buffer.parts else "element"
                text = f"{name} has {array.size:,} {unit}s, and the kernel wrote {changed.size:,} past its end"
                _stray("past the end", f"{text}, from {unit} {first:,} on")
        return shrunk


def _is_guarded(buffer: Buffer, traits: Traits) -> bool:
    """Return whether a buffer can be longer. A kernel that has robust access would notice."""
    plan, use = traits.plan, traits.use(buffer)
    robust = any(name.startswith("robust") for name in plan.features) or any(step.robustness for step in plan.passes)
    if robust or buffer.kind != "storage" or buffer.stored is not None or buffer.addresses:
        return False
    if Use.MEASURED_INDIRECTLY in use:
        return False
    return Use.WRITTEN in use or buffer.size <= LARGEST_READ_ONLY


def _guard(buffer: Buffer) -> Bytes:
    """Return a guard's contents. An input's spoils any result that depends on it, but is a safe index."""
    size = whole_words(min(max(buffer.size, SHORTEST), LONGEST))
    if buffer.zeroed:
        return np.zeros(size, np.uint8)
    if buffer.role == "input" and buffer.dtype[0] in "iu":
        return np.tile(np.array([1, 0, 0, 0], np.uint8), size // 4)
    return np.full(size, 0x4B if buffer.role == "input" else 0xC7, np.uint8)


def _is_kept(buffer: Buffer) -> bool:
    return buffer.role == "input" and not buffer.zeroed


def _check_unchanged(name: str, now: Array, first: Array) -> None:
    """Raise if an input has changed. The last axis of each array holds an element's bytes."""
    if not np.array_equal(now, first):
        now, first = (array.reshape(-1, array.shape[-1]) for array in (now, first))
        changed = find(len(first), lambda block: (now[block] != first[block]).any(axis=1))
        text = f"{name} is an input, and the kernel changed {changed.count:,} of its elements"
        advice = "a buffer that is meant to change needs `output` or `scratch`"
        _stray("input", f"{text}, from element {changed.first:,} on; {advice}")


def _stray(way: str, text: str) -> None:
    raise ChildFaultError(ChildFault(kind="wrong", text=text, way=way))
