"""This module turns one pass into a pipeline, and into a dispatch with its resources bound."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack

from vkfarm.model.plan import Pass
from vkfarm_worker.engines.buffer_bytes import padded
from vkfarm_worker.engines.vulkan.api import NULL, Handle, Struct, call, fetch, ffi, lib, vk
from vkfarm_worker.engines.vulkan.logical_device import LogicalDevice
from vkfarm_worker.engines.vulkan.resources import DeviceResource

_STAGE = vk.VK_SHADER_STAGE_COMPUTE_BIT
_BIND_POINT = vk.VK_PIPELINE_BIND_POINT_COMPUTE
_FULL_SUBGROUPS = 0x2  # The `vulkan` package defines this flag as None.


def _descriptor_type(descriptor: str) -> int:
    return int(getattr(vk, f"VK_DESCRIPTOR_TYPE_{descriptor.upper()}"))


class Pipeline:
    def __init__(self, context: LogicalDevice, step: Pass, spirv: bytes, owner: ExitStack, flags: int = 0) -> None:
        self.push_constants = padded(bytes.fromhex(step.push_constants))
        bindings = [
            vk.VkDescriptorSetLayoutBinding(
                binding=binding.binding,
                descriptorType=_descriptor_type(binding.descriptor),
                descriptorCount=1,
                stageFlags=_STAGE,
            )
            for binding in step.bindings
        ]
        info = vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings)
        self.set_layout = context.create("DescriptorSetLayout", info, owner)
        ranges = [vk.VkPushConstantRange(stageFlags=_STAGE, size=len(self.push_constants))]
        info = vk.VkPipelineLayoutCreateInfo(
            pSetLayouts=[self.set_layout], pPushConstantRanges=ranges if self.push_constants else []
        )
        self.layout = context.create("PipelineLayout", info, owner)
        stage = _stage(context, step, spirv, owner)
        info = vk.VkComputePipelineCreateInfo(flags=flags, stage=stage, layout=self.layout)
        self.handle = fetch("VkPipeline", "vkCreateComputePipelines", context.device, NULL, 1, info, NULL)
        owner.callback(lib.vkDestroyPipeline, context.device, self.handle, NULL)


class Dispatch:
    def __init__(
        self,
        context: LogicalDevice,
        step: Pass,
        spirv: bytes,
        resources: Mapping[str, DeviceResource],
        owner: ExitStack,
    ) -> None:
        self.step = step
        self._pipeline = Pipeline(context, step, spirv, owner)
        self._sets = [self._descriptor_set(context, resources, owner)] if step.bindings else []

    def bind(self, commands: Handle) -> None:
        pipeline = self._pipeline
        lib.vkCmdBindPipeline(commands, _BIND_POINT, pipeline.handle)
        if self._sets:
            lib.vkCmdBindDescriptorSets(commands, _BIND_POINT, pipeline.layout, 0, 1, self._sets, 0, NULL)
        if constants := pipeline.push_constants:
            lib.vkCmdPushConstants(commands, pipeline.layout, _STAGE, 0, len(constants), constants)

    def launch(self, commands: Handle) -> None:
        lib.vkCmdDispatch(commands, *self.step.groups)

    def _descriptor_set(
        self, context: LogicalDevice, resources: Mapping[str, DeviceResource], owner: ExitStack
    ) -> Handle:
        counts = Counter(_descriptor_type(binding.descriptor) for binding in self.step.bindings)
        sizes = [vk.VkDescriptorPoolSize(type=kind, descriptorCount=count) for kind, count in counts.items()]
        pool = context.create("DescriptorPool", vk.VkDescriptorPoolCreateInfo(maxSets=1, pPoolSizes=sizes), owner)
        info = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[self._pipeline.set_layout])
        descriptor_set = fetch("VkDescriptorSet", "vkAllocateDescriptorSets", context.device, info)
        for binding in self.step.bindings:
            write = vk.VkWriteDescriptorSet(
                dstSet=descriptor_set,
                dstBinding=binding.binding,
                descriptorCount=1,
                descriptorType=_descriptor_type(binding.descriptor),
                **resources[binding.buffer].descriptor(context, owner),
            )
            call("vkUpdateDescriptorSets", context.device, 1, write, 0, NULL)
        return descriptor_set


def _stage(context: LogicalDevice, step: Pass, spirv: bytes, owner: ExitStack) -> Struct:
    info = vk.VkShaderModuleCreateInfo(codeSize=len(spirv), pCode=spirv)
    size = vk.VkPipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=step.subgroup_size)
    return vk.VkPipelineShaderStageCreateInfo(
        pNext=size if step.subgroup_size else None,
        flags=_FULL_SUBGROUPS if step.full_subgroups else 0,
        stage=_STAGE,
        module=context.create("ShaderModule", info, owner),
        pName="main",
        pSpecializationInfo=_specialisation(step) if step.spec_constants else None,
    )


def _specialisation(step: Pass) -> Struct:
    values = [bytes.fromhex(value) for _, value in step.spec_constants]
    # Some drivers load a 64-bit constant in place, so each value gets eight bytes.
    entries = [
        vk.VkSpecializationMapEntry(constantID=constant, offset=8 * place, size=len(values[place]))
        for place, (constant, _) in enumerate(step.spec_constants)
    ]
    data = b"".join(value.ljust(8, b"\0") for value in values)
    return vk.VkSpecializationInfo(pMapEntries=entries, dataSize=len(data), pData=ffi.from_buffer(data))
