"""This module wraps a logical device with one set of features, its queue, and what all plans on it share."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from vkfarm.model.plan import Plan
from vkfarm.spirv.registry import Version
from vkfarm_worker.engines.interface import EngineError
from vkfarm_worker.engines.vulkan.api import NULL, Handle, Struct, call, fetch, ffi, lib, vk
from vkfarm_worker.engines.vulkan.features import FeatureChain, companions, named_features, unnamed_structures
from vkfarm_worker.engines.vulkan.physical_device import USUAL, PhysicalDevice

_ADDRESSED = 0x2  # The `vulkan` package has no name for this flag of an allocation.
_FOREVER = 2**64 - 1
"""Waits have no time limit, since the parent process ends a hang."""
POLLED_SECONDS = 0.005
"""A discrete GPU's fence is polled for this long before the thread sleeps. Any other device shares power with the core.

A thread that sleeps through every batch wakes late and with cold caches, so a replicate takes half as long again.
"""

_AFTER_COMPUTE = vk.VkMemoryBarrier(
    srcAccessMask=vk.VK_ACCESS_SHADER_WRITE_BIT,
    dstAccessMask=vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_UNIFORM_READ_BIT,
)
_AFTER_ALL = vk.VkMemoryBarrier(
    srcAccessMask=vk.VK_ACCESS_MEMORY_WRITE_BIT,
    dstAccessMask=vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT,
)
_BEGINNING = vk.VkCommandBufferBeginInfo()
COMPUTE = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
TRANSFER = vk.VK_PIPELINE_STAGE_TRANSFER_BIT
INDIRECT = vk.VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT


def barrier(commands: Handle, before: int = COMPUTE | TRANSFER, after: int = COMPUTE | TRANSFER) -> None:
    """Let earlier work in the stages `before` finish, and show its writes to later work in the stages `after`."""
    memory = _AFTER_COMPUTE if before == after == COMPUTE else _AFTER_ALL
    lib.vkCmdPipelineBarrier(commands, before, after, 0, 1, ffi.addressof(memory), 0, NULL, 0, NULL)


@contextmanager
def _recording(commands: Handle) -> Iterator[Handle]:
    call("vkBeginCommandBuffer", commands, _BEGINNING)
    barrier(commands)
    yield commands
    call("vkEndCommandBuffer", commands)


@dataclass(frozen=True)
class DeviceRequirements:
    """A logical device is created with these."""

    features: frozenset[str]
    extensions: frozenset[str]
    declared: Version
    """The instance declares this version of Vulkan."""
    queue_family: int

    @classmethod
    def of(cls, plan: Plan, physical: PhysicalDevice) -> "DeviceRequirements":
        features = list(plan.features)
        if plan.addressed:
            features.append("bufferDeviceAddress")
        if any(step.subgroup_size for step in plan.passes):
            features.append("subgroupSizeControl")
        if any(step.full_subgroups for step in plan.passes):
            features.append("computeFullSubgroups")
        return cls._completed(tuple(features), plan.extensions, plan.api_version, plan.queue_family, physical)

    @classmethod
    @lru_cache(maxsize=64)  # Every load asks several times, and a recorded program names some hundred features.
    def _completed(
        cls,
        asked_features: tuple[str, ...],
        asked_extensions: tuple[str, ...],
        version: Version,
        queue_family: int | None,
        physical: PhysicalDevice,
    ) -> "DeviceRequirements":
        features = named_features(asked_features, physical.features)
        # Statistics cost nothing until a pipeline asks for them. SPIR-V 1.6 gives workgroup sizes by id.
        helpful = {"pipelineExecutableInfo", "maintenance4" if version >= (1, 3) else ""}
        features |= (helpful | companions(features)) & physical.features
        extensions = set(asked_extensions)
        extensions |= {
            structure.extension
            for structure in physical.structures
            if structure.extension and features & set(structure.features)
        }
        while more := companions(extensions) & physical.extensions - extensions:
            extensions |= more
        family = physical.queue_family if queue_family is None else queue_family
        return cls(frozenset(features), frozenset(extensions), max(version, USUAL), family)

    @cached_property
    def compilation(self) -> tuple[Version, int, frozenset[str]]:
        """Return the part that changes how a kernel runs although the kernel does not use it."""
        return self.declared, self.queue_family, frozenset(name for name in self.features if name.startswith("robust"))

    def shared_with(self, others: Iterable["DeviceRequirements"]) -> "DeviceRequirements":
        alike = [other for other in others if other.compilation == self.compilation]
        features = self.features.union(*(other.features for other in alike))
        extensions = self.extensions.union(*(other.extensions for other in alike))
        return replace(self, features=features, extensions=extensions)


class LogicalDevice:
    def __init__(self, physical: PhysicalDevice, needs: DeviceRequirements) -> None:
        self.physical, self._family = physical, needs.queue_family
        if self._family not in physical.compute_families:  # Vulkan wants each instance asked before a family is used.
            raise EngineError(f"{physical.name} cannot compute on queue family {self._family}")
        self.objects = ExitStack()
        """This owns what lives as long as the device."""
        first, *others = physical.structures
        needed = [structure for structure in others if needs.features & set(structure.features)]
        chain = FeatureChain([first, *needed, *unnamed_structures(needs.features)], needs.features)
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=self._family, pQueuePriorities=[1.0])
        info = vk.VkDeviceCreateInfo(
            pNext=chain.head, pQueueCreateInfos=[queue], ppEnabledExtensionNames=sorted(needs.extensions)
        )
        self.device = fetch("VkDevice", "vkCreateDevice", physical.handle, info, NULL)
        self.objects.callback(lib.vkDestroyDevice, self.device, NULL)
        self._queue = fetch("VkQueue", "vkGetDeviceQueue", self.device, self._family, 0)
        self._submitted = ffi.new("VkCommandBuffer[1]")
        self._submission = vk.VkSubmitInfo(commandBufferCount=1, pCommandBuffers=self._submitted)

    def create(self, kind: str, info: Struct, owner: ExitStack) -> Handle:
        """Create an object such as a `Buffer`, which is destroyed when `owner` closes."""
        handle = fetch(f"Vk{kind}", f"vkCreate{kind}", self.device, info, NULL)
        owner.callback(getattr(lib, f"vkDestroy{kind}"), self.device, handle, NULL)
        return handle

    def memory_type(self, allowed: int, *preferences: int) -> int:
        """Return the first allowed memory type that has the preferred flags, trying the preferences in order."""
        memory = self.physical.memory
        for preference in preferences:
            for index in range(memory.memoryTypeCount):
                if allowed >> index & 1 and memory.memoryTypes[index].propertyFlags & preference == preference:
                    return index
        raise EngineError("the device has no memory of the kind needed")

    def allocate(self, size: int, memory_type: int, owner: ExitStack, *, addressed: bool = False) -> Handle:
        flags = vk.VkMemoryAllocateFlagsInfo(flags=_ADDRESSED)
        info = vk.VkMemoryAllocateInfo(
            pNext=flags if addressed else None, allocationSize=size, memoryTypeIndex=memory_type
        )
        try:
            memory = fetch("VkDeviceMemory", "vkAllocateMemory", self.device, info, NULL)
        except EngineError as error:
            raise EngineError(f"cannot allocate {size / 2**20:.0f} MiB: {error}") from None
        owner.callback(lib.vkFreeMemory, self.device, memory, NULL)
        return memory

    def recording(self, owner: ExitStack) -> AbstractContextManager[Handle]:
        """Record a new command buffer, whose work starts after all that was submitted before."""
        commands = fetch("VkCommandBuffer", "vkAllocateCommandBuffers", self.device, self._one_command_buffer)
        owner.callback(lib.vkFreeCommandBuffers, self.device, self._command_pool, 1, [commands])
        return _recording(commands)

    def recording_anew(self) -> AbstractContextManager[Handle]:
        """Record the device's one lasting command buffer, in place of what it held."""
        pool, commands = self._lasting
        call("vkResetCommandPool", self.device, pool, 0)
        return _recording(commands)

    @contextmanager
    def running(self) -> Iterator[Handle]:
        """Record a command buffer that runs once, at the end of the block."""
        with ExitStack() as owner:
            with self.recording(owner) as commands:
                yield commands
            self.submit(commands)

    @contextmanager
    def stopwatch(self, commands: Handle) -> Iterator[None]:
        """Put timestamps round what the block records; `elapsed` reads them."""
        lib.vkCmdResetQueryPool(commands, self._query_pool, 0, 2)
        lib.vkCmdWriteTimestamp(commands, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, self._query_pool, 0)
        yield
        lib.vkCmdWriteTimestamp(commands, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, self._query_pool, 1)

    def submit(self, commands: Handle) -> None:
        """Run a command buffer, and wait for it."""
        self._submitted[0] = commands
        call("vkQueueSubmit", self._queue, 1, self._submission, self._fence)
        if self.physical.discrete:
            deadline = time.monotonic() + POLLED_SECONDS
            while lib.vkGetFenceStatus(self.device, self._fence) == vk.VK_NOT_READY and time.monotonic() < deadline:
                pass
        call("vkWaitForFences", self.device, 1, [self._fence], 1, _FOREVER)
        call("vkResetFences", self.device, 1, [self._fence])

    def elapsed(self, commands: Handle) -> float:
        """Run a command buffer that has a stopwatch, and give its microseconds."""
        self.submit(commands)
        ticks = ffi.new("uint64_t[2]")
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        call("vkGetQueryPoolResults", self.device, self._query_pool, 0, 2, 16, ticks, 8, flags)
        return self.physical.microseconds(ticks[0], ticks[1], self._family)

    def close(self) -> None:
        self.objects.close()

    @cached_property
    def _command_pool(self) -> Handle:
        info = vk.VkCommandPoolCreateInfo(queueFamilyIndex=self._family)
        return self.create("CommandPool", info, self.objects)

    @cached_property
    def _one_command_buffer(self) -> Struct:
        return vk.VkCommandBufferAllocateInfo(commandPool=self._command_pool, commandBufferCount=1)

    @cached_property
    def _lasting(self) -> tuple[Handle, Handle]:
        """Return a pool and its only command buffer, which therefore gets the same memory after each reset."""
        pool = self.create("CommandPool", vk.VkCommandPoolCreateInfo(queueFamilyIndex=self._family), self.objects)
        info = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
        return pool, fetch("VkCommandBuffer", "vkAllocateCommandBuffers", self.device, info)

    @cached_property
    def _query_pool(self) -> Handle:
        info = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=2)
        return self.create("QueryPool", info, self.objects)

    @cached_property
    def _fence(self) -> Handle:
        return self.create("Fence", vk.VkFenceCreateInfo(), self.objects)
