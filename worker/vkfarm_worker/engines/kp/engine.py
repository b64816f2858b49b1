"""This module loads and times plans with Kompute."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkfarm.model.plan import Pass, Plan
from vkfarm_worker.engines import overlap
from vkfarm_worker.engines.buffer_bytes import Bytes, as_array, as_bytes, padded
from vkfarm_worker.engines.interface import (
    DEVICE_LOST,
    Arrays,
    EngineError,
    LoadedPlan,
    UnsupportedPlanError,
    VulkanCallError,
)
from vkfarm_worker.engines.kp import limits
from vkfarm_worker.engines.recycling import RecycledMemory
from vkfarm_worker.engines.vulkan.physical_device import PhysicalDevice


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "ErrorDeviceLost" in str(error):  # kp passes on only the text of Vulkan-Hpp's exception, with its code.
            raise VulkanCallError("kp", DEVICE_LOST) from None
        raise EngineError(f"kp: {error}") from None


@contextmanager
def _without_debug_layers() -> Iterator[None]:
    """Disable the validation layer, which kp turns on wherever it finds one and which would slow what is timed."""
    name = "VK_LOADER_LAYERS_DISABLE"
    before = os.environ.get(name)
    os.environ[name] = ",".join(filter(None, [before, "*validation", "*assistant_layer"]))
    try:
        yield
    finally:
        del os.environ[name]
        os.environ.update({name: before} if before else {})


class KpEngine:
    name = "kp"

    def __init__(self, kp: Any, physical: PhysicalDevice, index: int, device_refusal: Callable[[Plan], str]) -> None:
        self.kp = kp
        self.physical = physical
        self._index = index
        self._device_refusal = device_refusal
        self._objects = ExitStack()
        self.tensors = RecycledMemory()

    @cached_property
    def manager(self) -> Any:
        """Return kp's manager.

        It is opened on first use, since it brings an instance and a logical device of its own.
        """
        with _translated(), _without_debug_layers():
            manager = self.kp.Manager(self._index, [self.physical.queue_family], [])
        self._objects.callback(manager.destroy)
        if (name := manager.get_device_properties()["device_name"]) != self.physical.name:
            raise EngineError(f"kp opened {name}, not {self.physical.name}")
        return manager

    @cached_property
    def batches(self) -> bool:
        """Return whether dispatches in one submission have been seen to run one after another on this device."""
        return overlap.observe(partial(KpLoadedPlan, self, batched=True)).ordered

    def refusal(self, plan: Plan) -> str:
        return limits.refusal(plan) or self._device_refusal(plan)

    def load(
        self, plan: Plan, modules: Mapping[str, bytes], contents: Arrays, beside: Sequence[Plan] = ()
    ) -> LoadedPlan:
        if reason := self.refusal(plan):
            raise UnsupportedPlanError(f"the kp engine cannot run this: {reason}")
        return KpLoadedPlan(self, plan, modules, contents, batched=self.batches)

    def warm_up(self) -> None:
        _ = self.manager

    def reopen_if_apart(self, plans: Sequence[Plan]) -> None:
        """Do nothing, since all plans share kp's one logical device."""

    def share_places(self, on: bool) -> None:
        """Share only the tensors, since kp makes a new command buffer for every sample."""
        self.tensors.switch(on)

    def close(self) -> None:
        self.tensors.switch(False)
        self._objects.close()


class KpLoadedPlan:
    def __init__(
        self, engine: KpEngine, plan: Plan, modules: Mapping[str, bytes], contents: Arrays, *, batched: bool
    ) -> None:
        self._engine = engine
        self._batched = batched
        self._buffers = {buffer.name: buffer for buffer in plan.buffers if buffer.kind != "host"}
        self._outputs = [name for name, buffer in self._buffers.items() if buffer.role == "output"]
        with _translated(), ExitStack() as owner:
            self._tensors = {
                name: self._tensor(_words(as_bytes(buffer, contents)), owner) for name, buffer in self._buffers.items()
            }
            self._submit([engine.kp.OpTensorSyncDevice(list(self._tensors.values()))])
            self._passes = [self._dispatch(step, modules[step.spirv], owner) for step in plan.passes]
            self._objects = owner.pop_all()
        self._timed = [dispatch for dispatch, step in zip(self._passes, plan.passes, strict=True) if step.timed]
        self._prepared = len(self._timed) == len(self._passes)

    def outputs(self) -> Arrays:
        self._run_all()
        return self.read(self._outputs)

    def last_outputs(self) -> Arrays:
        for dispatch in self._passes[self._passes.index(self._timed[-1]) + 1 :]:
            self._submit([dispatch])
        return self.read(self._outputs)

    def read(self, names: Iterable[str]) -> Arrays:
        tensors = {name: self._tensors[name] for name in names}
        if tensors:
            self._submit([self._engine.kp.OpTensorSyncLocal(list(tensors.values()))])
        return {
            name: as_array(self._buffers[name], found.data().copy().view(np.uint8)) for name, found in tensors.items()
        }

    def write(self, contents: Arrays) -> None:
        for name in contents:
            self._tensors[name].data()[:] = _words(as_bytes(self._buffers[name], contents))
        if contents:
            self._submit([self._engine.kp.OpTensorSyncDevice([self._tensors[name] for name in contents])])

    def time(self, repeats: int) -> float:
        if not self._prepared:
            self._run_all()
        dispatches = self._timed * repeats
        if self._batched:
            return self._elapsed(dispatches) / repeats
        return sum(self._elapsed([dispatch]) for dispatch in dispatches) / repeats

    def close(self) -> None:
        self._objects.close()

    def _tensor(self, words: NDArray[np.uint32], owner: ExitStack) -> Any:
        """Return a tensor that holds the words. kp copies them into a new one, and a recycled one is given them."""
        made = None

        def make(own: ExitStack) -> Any:
            nonlocal made
            made = self._engine.manager.tensor_t(words)
            own.callback(made.destroy)
            return made

        tensor = self._engine.tensors.take(words.size, make, owner)
        if tensor is not made:
            tensor.data()[:] = words
        return tensor

    def _dispatch(self, step: Pass, spirv: bytes, owner: ExitStack) -> Any:
        tensors = [
            self._tensors[binding.buffer] for binding in sorted(step.bindings, key=lambda binding: binding.binding)
        ]
        # kp reads the push constants as the type of the specialisation constants, so both go as plain bits.
        spec = np.frombuffer(bytes.fromhex("".join(value for _, value in step.spec_constants)), np.uint32)
        push = np.frombuffer(padded(bytes.fromhex(step.push_constants)), np.uint32)
        algorithm = self._engine.manager.algorithm(tensors, spirv, list(step.groups), spec, push)
        owner.callback(algorithm.destroy)
        return self._engine.kp.OpAlgoDispatch(algorithm)

    def _run_all(self) -> None:
        for dispatch in self._passes:
            self._submit([dispatch])
        self._prepared = True

    def _submit(self, operations: Sequence[Any]) -> None:
        with self._evaluated(operations, timestamps=0):
            pass

    def _elapsed(self, operations: Sequence[Any]) -> float:
        with self._evaluated(operations, timestamps=len(operations)) as sequence:
            ticks = sequence.get_timestamps()
        return self._engine.physical.microseconds(ticks[0], ticks[-1])

    @contextmanager
    def _evaluated(self, operations: Sequence[Any], timestamps: int) -> Iterator[Any]:
        """Run the operations in a new sequence, since kp never resets a sequence's queries."""
        with _translated(), ExitStack() as owner:
            sequence = self._engine.manager.sequence(0, timestamps)
            owner.callback(sequence.destroy)
            for operation in operations:
                sequence.record(operation)
            yield sequence.eval()


def _words(content: Bytes) -> NDArray[np.uint32]:
    return (np.pad(content, (0, -content.size % 4)) if content.size % 4 else content).view(np.uint32)
