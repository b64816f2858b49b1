"""This module gives a plan fresh resources, pipelines and command buffers on the `vulkan` engine, and times it."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from itertools import groupby, takewhile
from typing import NamedTuple

import numpy as np

from vkfarm.model.plan import Pass, Plan
from vkfarm_worker.engines.buffer_bytes import as_array, as_bytes
from vkfarm_worker.engines.interface import Arrays
from vkfarm_worker.engines.recycling import RecycledMemory
from vkfarm_worker.engines.shared_pipelines import SharedPipelines
from vkfarm_worker.engines.vulkan.api import Handle
from vkfarm_worker.engines.vulkan.contents import DeviceContents
from vkfarm_worker.engines.vulkan.eviction import Eviction
from vkfarm_worker.engines.vulkan.logical_device import COMPUTE, TRANSFER, LogicalDevice, barrier
from vkfarm_worker.engines.vulkan.pipeline import Dispatch, Pipeline, pipeline_key
from vkfarm_worker.engines.vulkan.pipeline_cache import PipelineCache
from vkfarm_worker.engines.vulkan.resources import DeviceResource, create_resources, with_addresses
from vkfarm_worker.engines.vulkan.shared_buffers import SharedBuffers
from vkfarm_worker.engines.vulkan.staging import Staging
from vkfarm_worker.engines.vulkan.transfers import DeviceTransfer

DeviceStep = Dispatch | DeviceTransfer


class _Batch(NamedTuple):
    """A batch is what runs between two timestamps."""

    passes: tuple[DeviceStep, ...]
    repeats: int
    zeroed: tuple[DeviceResource, ...]


class DeviceTools:
    """This holds a logical device, the plans that are loaded on it, and the tools that they share."""

    def __init__(self, context: LogicalDevice, pipelines: SharedPipelines) -> None:
        self.context, self.memory = context, RecycledMemory()
        self.pipelines = PipelineCache(context, pipelines)
        self.loaded_plans: set[VulkanLoadedPlan] = set()
        self.shares_commands = False

    def share_places(self, on: bool) -> None:
        self.shares_commands = on
        self.memory.switch(on)

    @cached_property
    def staging(self) -> Staging:
        return Staging(self.context)

    @cached_property
    def contents(self) -> DeviceContents:
        return DeviceContents(self.context, self.staging)

    @cached_property
    def shared(self) -> SharedBuffers:
        return SharedBuffers(self.context, self.contents)

    @cached_property
    def eviction(self) -> Eviction:
        return Eviction(self.context)

    def close(self) -> None:
        for loaded in list(self.loaded_plans):
            loaded.close()
        self.memory.switch(False)
        self.context.close()


class VulkanLoadedPlan:
    def __init__(
        self, tools: DeviceTools, plan: Plan, modules: Mapping[str, bytes], contents: Arrays, beside: Sequence[Plan]
    ) -> None:
        self._tools = tools
        self._context = context = tools.context
        self._eviction = tools.eviction if plan.cache == "cold" else None
        with ExitStack() as owner:
            shared = tools.shared.lend([plan, *beside], contents, owner)
            own = create_resources(context, plan, owner, tools.memory)
            self._resources = shared | own
            tools.contents.fill_new(list(own.values()), _with_addresses(context, self._resources, contents))
            self._passes = _steps(tools, plan, modules, self._resources, owner)
            self._objects = owner.pop_all()
        self._zeroed = tuple(resource for resource in self._resources.values() if resource.buffer.zeroed)
        self._timed = tuple(step for step in self._passes if step.timed)
        self._prepared = len(self._timed) == len(self._passes)
        self._batches: dict[_Batch, Handle] = {}
        self._stateful = plan.is_stateful
        self._consumed = [
            resource
            for resource in self._resources.values()
            if self._stateful and resource.buffer.role != "input" and (plan.restored or resource.buffer.has_contents)
        ]
        consumed = {resource.buffer.name for resource in self._consumed}
        self._first_contents = {name: content for name, content in contents.items() if name in consumed}
        tools.loaded_plans.add(self)

    def outputs(self) -> Arrays:
        self._run_all()
        return self._read_outputs()

    def last_outputs(self) -> Arrays:
        if not self._stateful and (after := list(takewhile(lambda step: not step.timed, reversed(self._passes)))):
            with self._context.running() as commands:
                self._record(commands, after[::-1], 1, ())
        return self._read_outputs()

    def read(self, names: Iterable[str]) -> Arrays:
        resources = {name: self._resources[name] for name in names}
        return {name: as_array(found.buffer, self._tools.staging.download(found)) for name, found in resources.items()}

    def write(self, contents: Arrays) -> None:
        resources = [self._resources[name] for name in contents if not self._resources[name].buffer.addresses]
        self._tools.contents.fill(resources, contents)

    def time(self, repeats: int) -> float:
        if self._stateful:
            return sum(self._time_afresh() for _ in range(repeats)) / repeats
        if not self._prepared:
            self._run_all()
        if self._eviction is None:
            return self._elapsed(_Batch(self._timed, repeats, self._zeroed)) / repeats
        # A submission each, so that the untimed evictions cannot add up to a driver's watchdog.
        return sum(self._elapsed(_Batch(self._timed, 1, self._zeroed)) for _ in range(repeats)) / repeats

    def close(self) -> None:
        self._tools.loaded_plans.discard(self)
        self._objects.close()

    def _read_outputs(self) -> Arrays:
        return self.read(name for name, resource in self._resources.items() if resource.buffer.role == "output")

    def _run_all(self) -> None:
        with self._context.running() as commands:
            self._record(commands, self._passes, 1, self._zeroed)
        self._prepared = True

    def _time_afresh(self) -> float:
        """Time one repeat as the check ran it: from the first contents, and through the untimed passes too."""
        self._tools.contents.fill(self._consumed, self._first_contents)
        times = [(self._elapsed(batch), timed) for batch, timed in self._stretches]
        return sum(us for us, timed in times if timed)

    @cached_property
    def _stretches(self) -> list[tuple[_Batch, bool]]:
        """Return a batch for each run of timed or untimed passes. Clearing comes first, and is timed."""
        runs = [(tuple(run), timed) for timed, run in groupby(self._passes, lambda step: step.timed)]
        if self._zeroed and not runs[0][1]:
            runs.insert(0, ((), True))
        return [(_Batch(passes, 1, () if place else self._zeroed), timed) for place, (passes, timed) in enumerate(runs)]

    def _elapsed(self, batch: _Batch) -> float:
        if self._tools.shares_commands:
            return self._context.elapsed(self._stopwatched(batch, self._context.recording_anew()))
        if batch not in self._batches:
            self._batches[batch] = self._stopwatched(batch, self._context.recording(self._objects))
        return self._context.elapsed(self._batches[batch])

    def _stopwatched(self, batch: _Batch, recording: AbstractContextManager[Handle]) -> Handle:
        with recording as commands:
            if self._eviction is not None:
                self._eviction.record(commands)
            with self._context.stopwatch(commands):
                self._record(commands, *batch)
        return commands

    def _record(
        self, commands: Handle, passes: Sequence[DeviceStep], repeats: int, zeroed: Sequence[DeviceResource]
    ) -> None:
        """Each step waits for the one before it unless the plan says otherwise, and each repeat waits for the last."""
        bound = None
        for repeat in range(repeats):
            if zeroed:
                if repeat:
                    barrier(commands, COMPUTE | TRANSFER, TRANSFER)
                for resource in zeroed:
                    resource.clear(commands)
                barrier(commands, COMPUTE | TRANSFER, COMPUTE)
            for place, step in enumerate(passes):
                only_compute = step.stages == passes[place - 1].stages == COMPUTE
                if not only_compute:
                    barrier(commands, COMPUTE | TRANSFER | passes[place - 1].stages, COMPUTE | step.stages)
                elif step.waits if place else repeat and not zeroed:
                    barrier(commands, COMPUTE, COMPUTE)
                if isinstance(step, Dispatch) and step is not bound:
                    step.bind(commands)
                    bound = step
                step.launch(commands)


def _with_addresses(context: LogicalDevice, resources: Mapping[str, DeviceResource], contents: Arrays) -> Arrays:
    """Return the contents with the device addresses that they hold, which exist only once the resources do."""
    complete = dict(contents)
    for name, resource in resources.items():
        if addresses := resource.buffer.addresses:
            block = as_bytes(resource.buffer, contents).tobytes()
            complete[name] = np.frombuffer(with_addresses(context, block, addresses, resources), np.uint8)
    return complete


def _steps(
    tools: DeviceTools,
    plan: Plan,
    modules: Mapping[str, bytes],
    resources: Mapping[str, DeviceResource],
    owner: ExitStack,
) -> list[DeviceStep]:
    """Return the plan's dispatches and transfers in order. Those that are alike share their Vulkan objects."""
    pipelines: dict[Hashable, Pipeline] = {}
    dispatches: dict[Pass, Dispatch] = {}
    for step in dict.fromkeys(plan.passes):
        if (key := pipeline_key(step)) not in pipelines:
            pipelines[key] = tools.pipelines.pipeline(step, modules[step.spirv], owner)
        dispatches[step] = Dispatch(tools.context, step, pipelines[key], resources, owner)
    placed: list[tuple[int, DeviceStep]] = [(move.before, DeviceTransfer(move, resources)) for move in plan.transfers]
    placed += [(index, dispatches[step]) for index, step in enumerate(plan.passes)]
    return [step for _, step in sorted(placed, key=lambda pair: pair[0])]
