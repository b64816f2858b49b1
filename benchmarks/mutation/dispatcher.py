"""This is the oracle's own way to run a plan on Vulkan. It binds storage buffers only, and times nothing."""

import ctypes
import importlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkfarm.model.plan import Pass, Plan
from vkfarm.settings import Settings

ARENA_BYTES = 8 << 20
ALIGNMENT = 256

Memory = dict[str, NDArray[np.uint8]]


class ArenaDevice:
    """All buffers lie in one arena, which each run copies to the device and back. Access is robust."""

    def __init__(self, index: int) -> None:
        if loader := Settings.read().vulkan_loader:
            ctypes.CDLL(str(loader))
        self._vk = vk = importlib.import_module("vulkan")
        application = vk.VkApplicationInfo(apiVersion=vk.VK_MAKE_VERSION(1, 2, 0))
        instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(pApplicationInfo=application), None)
        self._physical = vk.vkEnumeratePhysicalDevices(instance)[index]
        families = vk.vkGetPhysicalDeviceQueueFamilyProperties(self._physical)
        family = next(n for n, found in enumerate(families) if found.queueFlags & vk.VK_QUEUE_COMPUTE_BIT)
        small = vk.VkPhysicalDeviceVulkan12Features(shaderFloat16=1, shaderInt8=1, storageBuffer8BitAccess=1)
        half = vk.VkPhysicalDeviceVulkan11Features(pNext=small, storageBuffer16BitAccess=1)
        queues = [vk.VkDeviceQueueCreateInfo(queueFamilyIndex=family, pQueuePriorities=[1.0])]
        robust = vk.VkPhysicalDeviceFeatures(robustBufferAccess=1)
        wanted = vk.VkDeviceCreateInfo(pNext=half, pQueueCreateInfos=queues, pEnabledFeatures=[robust])
        self._device = vk.vkCreateDevice(self._physical, wanted, None)
        self._queue = vk.vkGetDeviceQueue(self._device, family, 0)
        self._pool = vk.vkCreateCommandPool(self._device, vk.VkCommandPoolCreateInfo(queueFamilyIndex=family), None)
        self._arena, _ = self._allocate(vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)
        self._mirror, memory = self._allocate(
            vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
        )
        self._mapped = np.frombuffer(vk.vkMapMemory(self._device, memory, 0, ARENA_BYTES, 0), np.uint8)

    @contextmanager
    def loaded(
        self, plan: Plan, modules: Mapping[str, bytes], sizes: Mapping[str, int]
    ) -> Iterator[Callable[[Memory], Memory]]:
        """Yield a function that runs the plan once, from each buffer's bytes before to its bytes after."""
        vk = self._vk
        starts = list(accumulate((size + -size % ALIGNMENT for size in sizes.values()), initial=0))
        spans = {name: slice(start, start + size) for (name, size), start in zip(sizes.items(), starts, strict=False)}
        whole = [vk.VkBufferCopy(size=starts[-1])]
        [commands] = vk.vkAllocateCommandBuffers(
            self._device, vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        )

        def run(before: Memory) -> Memory:
            for name, span in spans.items():
                self._mapped[span] = before[name]
            vk.vkQueueSubmit(self._queue, 1, [vk.VkSubmitInfo(pCommandBuffers=[commands])], None)
            vk.vkQueueWaitIdle(self._queue)
            return {name: self._mapped[span].copy() for name, span in spans.items()}

        with ExitStack() as objects:
            objects.callback(vk.vkFreeCommandBuffers, self._device, self._pool, 1, [commands])
            vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
            vk.vkCmdCopyBuffer(commands, self._mirror, self._arena, 1, whole)
            self._barrier(commands)
            for step in plan.passes:
                self._record(commands, step, modules[step.spirv], spans, objects)
                self._barrier(commands)
            vk.vkCmdCopyBuffer(commands, self._arena, self._mirror, 1, whole)
            self._barrier(commands)
            vk.vkEndCommandBuffer(commands)
            yield run

    def _record(self, commands: Any, step: Pass, code: bytes, spans: Mapping[str, slice], objects: ExitStack) -> None:
        vk, device = self._vk, self._device
        storage, stage = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, vk.VK_SHADER_STAGE_COMPUTE_BIT

        def create(kind: str, **fields: Any) -> Any:
            handle = getattr(vk, f"vkCreate{kind}")(device, getattr(vk, f"Vk{kind}CreateInfo")(**fields), None)
            objects.callback(getattr(vk, f"vkDestroy{kind}"), device, handle, None)
            return handle

        slots = [vk.VkDescriptorSetLayoutBinding(bound.binding, storage, 1, stage) for bound in step.bindings]
        set_layout = create("DescriptorSetLayout", pBindings=slots)
        pool = create("DescriptorPool", maxSets=1, pPoolSizes=[vk.VkDescriptorPoolSize(storage, len(slots))])
        [descriptors] = vk.vkAllocateDescriptorSets(
            device, vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[set_layout])
        )
        for bound in step.bindings:
            span = spans[bound.buffer]
            region = [vk.VkDescriptorBufferInfo(self._arena, span.start, span.stop - span.start)]
            write = vk.VkWriteDescriptorSet(
                dstSet=descriptors,
                dstBinding=bound.binding,
                descriptorCount=1,
                descriptorType=storage,
                pBufferInfo=region,
            )
            vk.vkUpdateDescriptorSets(device, 1, [write], 0, None)

        layout = create(
            "PipelineLayout", pSetLayouts=[set_layout], pPushConstantRanges=[vk.VkPushConstantRange(stage, 0, 128)]
        )
        words = bytes.fromhex("".join(word for _, word in step.spec_constants))
        entries = [vk.VkSpecializationMapEntry(spec_id, 4 * n, 4) for n, (spec_id, _) in enumerate(step.spec_constants)]
        constants = vk.VkSpecializationInfo(len(entries), entries or None, len(words), vk.ffi.from_buffer(words))
        module = create("ShaderModule", codeSize=len(code), pCode=code)
        shader = vk.VkPipelineShaderStageCreateInfo(
            stage=stage, module=module, pName="main", pSpecializationInfo=constants
        )
        wanted = vk.VkComputePipelineCreateInfo(stage=shader, layout=layout)
        pipeline = vk.vkCreateComputePipelines(device, None, 1, [wanted], None)[0]
        objects.callback(vk.vkDestroyPipeline, device, pipeline, None)

        vk.vkCmdBindPipeline(commands, vk.VK_PIPELINE_BIND_POINT_COMPUTE, pipeline)
        vk.vkCmdBindDescriptorSets(commands, vk.VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, [descriptors], 0, None)
        if pushed := bytes.fromhex(step.push_constants):
            vk.vkCmdPushConstants(commands, layout, stage, 0, len(pushed), vk.ffi.from_buffer(pushed))
        vk.vkCmdDispatch(commands, *step.groups)

    def _barrier(self, commands: Any) -> None:
        vk = self._vk
        written = vk.VK_ACCESS_MEMORY_WRITE_BIT
        everything = vk.VkMemoryBarrier(srcAccessMask=written, dstAccessMask=written | vk.VK_ACCESS_MEMORY_READ_BIT)
        stages = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
        vk.vkCmdPipelineBarrier(
            commands, stages, stages | vk.VK_PIPELINE_STAGE_HOST_BIT, 0, 1, [everything], 0, None, 0, None
        )

    def _allocate(self, flags: int) -> tuple[Any, Any]:
        vk, device = self._vk, self._device
        copied = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        usage = copied | vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
        buffer = vk.vkCreateBuffer(device, vk.VkBufferCreateInfo(size=ARENA_BYTES, usage=usage), None)
        needs = vk.vkGetBufferMemoryRequirements(device, buffer)
        offered = vk.vkGetPhysicalDeviceMemoryProperties(self._physical)
        chosen = next(
            n
            for n in range(offered.memoryTypeCount)
            if needs.memoryTypeBits >> n & 1 and offered.memoryTypes[n].propertyFlags & flags == flags
        )
        memory = vk.vkAllocateMemory(
            device, vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=chosen), None
        )
        vk.vkBindBufferMemory(device, buffer, memory, 0)
        return buffer, memory
