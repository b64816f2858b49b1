"""Trials are timed some fifty times as fast as `vkfarm tune` times them, for benchmarks that need thousands.

Every core compiles pipelines, and each process keeps one set of buffers for all plans. The price is a weaker check: a
sample of the output must agree with the default's. It serves only kernels whose buffers are two random f32 inputs, the
output, and then scratch space that may start at zero.
"""

import multiprocessing
import os
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkfarm.model.device import Device
from vkfarm.model.plan import TOLERANCES, Buffer, Pass, Plan
from vkfarm.model.result import Result, Verdict
from vkfarm.tuning.screening import TrialBatch

BUFFER_MIB = (560, 560, 280, 64, 1, 480, 1100, 1100)
"""A plan's buffers take these, in order. A configuration that needs more on any case is kept out of the rule."""
PERIOD = 1_000_003
"""The inputs repeat after so many floats."""
PROBES, PROBE_FLOATS = 16, 16
SAMPLE_US, SAMPLES = 400, 3
NAN_BITS = 0x7FC00000

Timing = tuple[float, NDArray[np.float32]]
"""A plan's microseconds, and the sample of its output."""


class QuickTrials(ProcessPoolExecutor):
    def __init__(self, device: Device, processes: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._lock = context.Lock()
        super().__init__(processes, context, initializer=_start, initargs=(device, self._lock))
        self._timings: dict[str, Future[dict[str, Timing | None]]] = {}

    def start(self, batch: TrialBatch) -> None:
        """Start a batch's new plans. Those with the same first pass go to one process, which compiles it once."""
        groups: dict[Pass, dict[str, Plan]] = defaultdict(dict)
        for measurement in batch.measurements:
            for plan in measurement.plans:
                if plan.digest not in self._timings:
                    groups[plan.passes[0]][plan.digest] = plan
        for plans in groups.values():
            modules = {step.spirv: batch.modules[step.spirv] for plan in plans.values() for step in plan.passes}
            self._timings |= dict.fromkeys(plans, self.submit(_time, plans, modules))

    def measure(self, batch: TrialBatch) -> list[Result]:
        """Return the results of a batch of rankings."""
        self.start(batch)
        return [
            _result(arm.benchmarks[0], arm.plan, self._timing(arm.plan), self._timing(measurement.plans[0]))
            for measurement in batch.measurements
            for arm in measurement.arms
        ]

    def _timing(self, plan: Plan) -> Timing | None:
        return self._timings[plan.digest].result()[plan.digest]


def _result(name: str, plan: Plan, own: Timing | None, default: Timing | None) -> Result:
    if own is None or default is None:
        return Result(
            benchmark=name, head_plan=plan.digest, verdict=Verdict.UNSUPPORTED, detail="a buffer is too large"
        )
    (us, sample), (default_us, expected) = own, default
    if not (abs(sample - expected) <= 2 * TOLERANCES["f32"] * (abs(expected) + expected.std())).all():
        return Result(
            benchmark=name, head_plan=plan.digest, verdict=Verdict.WRONG, detail="it differs from the default"
        )
    return Result(benchmark=name, head_plan=plan.digest, verdict=Verdict.NEW, head_us=us, change=us / default_us - 1)


_timer: Any = None


def _start(device: Device, lock: AbstractContextManager[Any]) -> None:
    global _timer
    os.environ.update(device.environment, __GL_SHADER_DISK_CACHE="0")
    _timer = _Timer(device, lock)


def _time(plans: Mapping[str, Plan], modules: Mapping[str, bytes]) -> dict[str, Timing | None]:
    return {digest: _timer.time(plan, modules) for digest, plan in plans.items()}


class _Timer:
    """The lock is held whenever the device works. Vulkan is imported late, once the device's environment is set."""

    def __init__(self, device: Device, lock: AbstractContextManager[Any]) -> None:
        from vkfarm_worker.engines.vulkan import api, logical_device, physical_device, resources, staging

        floats = [(min(size, 8) if device.pool.software else size) << 18 for size in BUFFER_MIB]
        sizes = [*floats, PERIOD, PROBES * PROBE_FLOATS]
        buffers = [Buffer(name=str(place), dtype="f32", shape=(size,)) for place, size in enumerate(sizes)]
        plan = Plan(buffers=buffers, passes=(), api_version=(1, 4))
        self._lock, self._objects = lock, ExitStack()
        physical = physical_device.VulkanInstance(plan.api_version).devices()[device.index]
        self._device = logical_device.LogicalDevice(physical, logical_device.DeviceRequirements.of(plan, physical))
        self._pipelines: dict[object, Any] = {}
        with lock:
            *self._buffers, period, self._probe = resources.create_resources(self._device, plan, self._objects).values()
            self._staging = staging.Staging(self._device)
            self._staging.upload([(period, np.random.default_rng(0).uniform(-1, 1, PERIOD).astype("f4").view("u1"))])
            with self._device.running() as commands:
                for buffer in self._buffers[:2]:
                    for piece in buffer.pieces(period.size):
                        buffer.write(commands, piece, period.handle, 0)
                for buffer in self._buffers[2:]:
                    api.lib.vkCmdFillBuffer(commands, buffer.handle, 0, buffer.size, 0)

    def time(self, plan: Plan, modules: Mapping[str, bytes]) -> Timing | None:
        from vkfarm_worker.engines.vulkan import api, pipeline, resources

        bound = {buffer.name: resource for buffer, resource in zip(plan.buffers, self._buffers, strict=False)}
        if any(buffer.size > bound[buffer.name].size for buffer in plan.buffers):
            return None
        device, output, size = self._device, self._buffers[2], plan.buffers[2].size
        for step in plan.passes:
            if step not in self._pipelines:
                self._pipelines[step] = pipeline.Pipeline(device, step, modules[step.spirv], self._objects)
        with ExitStack() as owner:
            dispatches = [pipeline.Dispatch(device, step, self._pipelines[step], bound, owner) for step in plan.passes]
            with self._lock:
                with device.running() as commands:
                    api.lib.vkCmdFillBuffer(commands, output.handle, 0, size, NAN_BITS)
                us = device.elapsed(self._repeated(dispatches, 1, owner))
                repeats = min(24, max(1, int(SAMPLE_US / us)))
                commands = self._repeated(dispatches, repeats, owner)
                us = min(us, *(device.elapsed(commands) / repeats for _ in range(SAMPLES if us < 2000 else 1)))
                with device.running() as commands:
                    for probe, start in enumerate(np.linspace(0, size // 4 - PROBE_FLOATS, PROBES, dtype=int).tolist()):
                        piece = resources.Piece(4 * PROBE_FLOATS * probe, 4 * PROBE_FLOATS)
                        self._probe.write(commands, piece, output.handle, 4 * start)
                return us, self._staging.download(self._probe).view("f4")

    def _repeated(self, dispatches: list[Any], repeats: int, owner: ExitStack) -> Any:
        from vkfarm_worker.engines.vulkan.logical_device import COMPUTE, barrier

        with self._device.recording(owner) as commands, self._device.stopwatch(commands):
            for place, dispatch in enumerate(dispatches * repeats):
                if place:
                    barrier(commands, COMPUTE, COMPUTE)
                if not place or len(dispatches) > 1:
                    dispatch.bind(commands)
                dispatch.launch(commands)
        return commands
