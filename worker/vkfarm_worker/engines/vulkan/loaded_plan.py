"""This module gives a plan fresh resources, pipelines and command buffers on the `vulkan` engine, and times it."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import groupby

from vkfarm.model.plan import Plan
from vkfarm_worker.engines.buffer_bytes import as_array, as_bytes
from vkfarm_worker.engines.interface import Arrays
from vkfarm_worker.engines.vulkan.api import Handle
from vkfarm_worker.engines.vulkan.eviction import Eviction
from vkfarm_worker.engines.vulkan.logical_device import COMPUTE, TRANSFER, LogicalDevice, barrier
from vkfarm_worker.engines.vulkan.pipeline import Dispatch
from vkfarm_worker.engines.vulkan.resources import DeviceResource, create_resources
from vkfarm_worker.engines.vulkan.staging import Staging


class DeviceTools:
    """This holds a logical device, the plans that are loaded on it, and the tools that they share."""

    def __init__(self, context: LogicalDevice) -> None:
        self.context = context
        self.loaded_plans: set[VulkanLoadedPlan] = set()

    @cached_property
    def staging(self) -> Staging:
        return Staging(self.context)

    @cached_property
    def eviction(self) -> Eviction:
        return Eviction(self.context)

    def close(self) -> None:
        for loaded in list(self.loaded_plans):
            loaded.close()
        self.context.close()


class VulkanLoadedPlan:
    def __init__(self, tools: DeviceTools, plan: Plan, modules: Mapping[str, bytes], contents: Arrays) -> None:
        self._tools = tools
        self._context = context = tools.context
        self._eviction = tools.eviction if plan.cache == "cold" else None
        with ExitStack() as owner:
            self._resources = create_resources(context, plan, owner)
            tools.staging.upload(
                (resource, as_bytes(resource.buffer, contents)) for resource in self._resources.values()
            )
            self._passes = [
                Dispatch(context, step, modules[step.spirv], self._resources, owner) for step in plan.passes
            ]
            self._objects = owner.pop_all()
        self._zeroed = [resource for resource in self._resources.values() if resource.buffer.zeroed]
        self._timed = [dispatch for dispatch in self._passes if dispatch.step.timed]
        self._prepared = len(self._timed) == len(self._passes)
        self._batches: dict[int, Handle] = {}
        self._stateful = plan.is_stateful
        self._consumed = [
            (resource, as_bytes(resource.buffer, contents))
            for resource in self._resources.values()
            if self._stateful and resource.buffer.role != "input" and resource.buffer.has_contents
        ]
        tools.loaded_plans.add(self)

    def outputs(self) -> Arrays:
        self._run_all()
        return {
            name: as_array(resource.buffer, self._tools.staging.download(resource))
            for name, resource in self._resources.items()
            if resource.buffer.role == "output"
        }

    def time(self, repeats: int) -> float:
        if self._stateful:
            return sum(self._time_afresh() for _ in range(repeats)) / repeats
        if not self._prepared:
            self._run_all()
        if self._eviction is None:
            return self._context.elapsed(self._batch(repeats)) / repeats
        # A submission each, so that the untimed evictions cannot add up to a driver's watchdog.
        return sum(self._context.elapsed(self._batch(1)) for _ in range(repeats)) / repeats

    def close(self) -> None:
        self._tools.loaded_plans.discard(self)
        self._objects.close()

    def _run_all(self) -> None:
        with self._context.running() as commands:
            self._record(commands, self._passes, 1, self._zeroed)
        self._prepared = True

    def _time_afresh(self) -> float:
        """Time one repeat as the check ran it: from the first contents, and through the untimed passes too."""
        self._tools.staging.upload(self._consumed)
        times = [(self._context.elapsed(commands), timed) for commands, timed in self._stretches]
        return sum(us for us, timed in times if timed)

    @cached_property
    def _stretches(self) -> list[tuple[Handle, bool]]:
        """Return a command buffer for each run of timed or untimed passes. Clearing comes first, and is timed."""
        runs = [(list(run), timed) for timed, run in groupby(self._passes, lambda dispatch: dispatch.step.timed)]
        if self._zeroed and not runs[0][1]:
            runs.insert(0, ([], True))
        return [
            (self._stopwatched(passes, 1, () if place else self._zeroed), timed)
            for place, (passes, timed) in enumerate(runs)
        ]

    def _batch(self, repeats: int) -> Handle:
        if repeats not in self._batches:
            self._batches[repeats] = self._stopwatched(self._timed, repeats, self._zeroed)
        return self._batches[repeats]

    def _stopwatched(self, passes: Sequence[Dispatch], repeats: int, zeroed: Sequence[DeviceResource]) -> Handle:
        with self._context.recording(self._objects) as commands:
            if self._eviction is not None:
                self._eviction.record(commands)
            with self._context.stopwatch(commands):
                self._record(commands, passes, repeats, zeroed)
        return commands

    def _record(
        self, commands: Handle, passes: Sequence[Dispatch], repeats: int, zeroed: Sequence[DeviceResource]
    ) -> None:
        """Record the passes with a barrier between each step and the next, so that nothing overlaps."""
        bound = None
        for repeat in range(repeats):
            if zeroed:
                if repeat:
                    barrier(commands, COMPUTE | TRANSFER, TRANSFER)
                for resource in zeroed:
                    resource.clear(commands)
                barrier(commands, COMPUTE | TRANSFER, COMPUTE)
            for place, dispatch in enumerate(passes):
                if place or (repeat and not zeroed):
                    barrier(commands, COMPUTE, COMPUTE)
                if dispatch is not bound:
                    dispatch.bind(commands)
                    bound = dispatch
                dispatch.launch(commands)
