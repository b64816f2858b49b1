"""This module turns one pass into a pipeline, and into a dispatch with its resources bound."""

from collections import Counter
from collections.abc import Hashable, Mapping
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

from vkfarm.model.plan import Binding, Pass, Sampler
from vkfarm_worker.engines.buffer_bytes import padded
from vkfarm_worker.engines.vulkan.api import NULL, Handle, Struct, call, fetch, ffi, lib, vk
from vkfarm_worker.engines.vulkan.logical_device import COMPUTE, INDIRECT, LogicalDevice
from vkfarm_worker.engines.vulkan.resources import DeviceResource, with_addresses

_STAGE = vk.VK_SHADER_STAGE_COMPUTE_BIT
_BIND_POINT = vk.VK_PIPELINE_BIND_POINT_COMPUTE
_VARYING_SUBGROUPS, _FULL_SUBGROUPS = 0x1, 0x2  # The `vulkan` package defines these flags as None.
_OF_THE_DISPATCH = {"bindings", "groups", "push_constants", "timed", "indirect", "addresses", "waits"}
_remembered = lru_cache(maxsize=64)
"""Every replicate describes its pipelines alike, and a structure takes longer to build than most calls take."""


@_remembered
def pipeline_key(step: Pass) -> Hashable:
    """Return a value that is equal for passes that can share a pipeline."""
    layout = tuple(sorted(_array_lengths(step).items()))
    return step.model_dump_json(exclude=_OF_THE_DISPATCH), layout, len(step.push_constants)


def _descriptor_type(binding: Binding) -> int:
    return int(getattr(vk, f"VK_DESCRIPTOR_TYPE_{binding.descriptor.upper()}"))


def _array_lengths(step: Pass) -> dict[tuple[int, int, int], int]:
    """Return the number of descriptors for each set, binding and type."""
    ordered = sorted(step.bindings, key=lambda binding: binding.element)
    return {(binding.set, binding.binding, _descriptor_type(binding)): binding.element + 1 for binding in ordered}


class Pipeline:
    def __init__(
        self, context: LogicalDevice, step: Pass, spirv: bytes, owner: ExitStack, flags: int = 0, cache: Handle = NULL
    ) -> None:
        set_count = 1 + max((binding.set for binding in step.bindings), default=0)
        self.set_layouts = [
            context.create("DescriptorSetLayout", _set_layout(step, number), owner) for number in range(set_count)
        ]
        push_size = len(padded(bytes.fromhex(step.push_constants)))
        ranges = [vk.VkPushConstantRange(stageFlags=_STAGE, size=push_size)]
        info = vk.VkPipelineLayoutCreateInfo(
            pSetLayouts=self.set_layouts, pPushConstantRanges=ranges if push_size else []
        )
        self.layout = context.create("PipelineLayout", info, owner)
        flags |= step.flags
        chain = [vk.VkPipelineCreateFlags2CreateInfoKHR(flags=flags) if flags >> 32 else None]
        if step.robustness:
            kinds = dict(zip(("storageBuffers", "uniformBuffers", "images"), step.robustness, strict=True))
            chain.append(vk.VkPipelineRobustnessCreateInfoEXT(pNext=chain[-1], **kinds))
        stage = _stage(context, step, spirv, owner)
        info = vk.VkComputePipelineCreateInfo(pNext=chain[-1], flags=flags % 2**32, stage=stage, layout=self.layout)
        self.handle = fetch("VkPipeline", "vkCreateComputePipelines", context.device, cache, 1, info, NULL)
        owner.callback(lib.vkDestroyPipeline, context.device, self.handle, NULL)


class Dispatch:
    def __init__(
        self,
        context: LogicalDevice,
        step: Pass,
        pipeline: Pipeline,
        resources: Mapping[str, DeviceResource],
        owner: ExitStack,
    ) -> None:
        self.timed, self.waits = step.timed, step.waits
        self.stages: int = COMPUTE | INDIRECT if step.indirect else COMPUTE
        self._step, self._pipeline = step, pipeline
        self._arguments = step.indirect and (resources[step.indirect.buffer].handle, step.indirect.offset)
        self._constants = with_addresses(context, padded(bytes.fromhex(step.push_constants)), step.addresses, resources)
        self._sets = self._descriptor_sets(context, resources, owner) if step.bindings else []

    def bind(self, commands: Handle) -> None:
        pipeline = self._pipeline
        lib.vkCmdBindPipeline(commands, _BIND_POINT, pipeline.handle)
        if self._sets:
            lib.vkCmdBindDescriptorSets(commands, _BIND_POINT, pipeline.layout, 0, len(self._sets), self._sets, 0, NULL)
        if self._constants:
            lib.vkCmdPushConstants(commands, pipeline.layout, _STAGE, 0, len(self._constants), self._constants)

    def launch(self, commands: Handle) -> None:
        if self._arguments:
            lib.vkCmdDispatchIndirect(commands, *self._arguments)
        else:
            lib.vkCmdDispatch(commands, *self._step.groups)

    def _descriptor_sets(
        self, context: LogicalDevice, resources: Mapping[str, DeviceResource], owner: ExitStack
    ) -> list[Handle]:
        layouts = self._pipeline.set_layouts
        pool = context.create("DescriptorPool", _descriptor_pool(self._step, len(layouts)), owner)
        infos = [vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[layout]) for layout in layouts]
        sets = [fetch("VkDescriptorSet", "vkAllocateDescriptorSets", context.device, info) for info in infos]
        for binding in self._step.bindings:
            write = vk.VkWriteDescriptorSet(
                dstSet=sets[binding.set],
                dstBinding=binding.binding,
                dstArrayElement=binding.element,
                descriptorCount=1,
                descriptorType=_descriptor_type(binding),
                **_descriptor(context, binding, resources, owner),
            )
            call("vkUpdateDescriptorSets", context.device, 1, write, 0, NULL)
        return sets


@_remembered
def _set_layout(step: Pass, number: int) -> Struct:
    bindings = [
        vk.VkDescriptorSetLayoutBinding(binding=binding, descriptorType=kind, descriptorCount=length, stageFlags=_STAGE)
        for (set_number, binding, kind), length in _array_lengths(step).items()
        if set_number == number
    ]
    return vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings)


@_remembered
def _descriptor_pool(step: Pass, sets: int) -> Struct:
    counts: Counter[int] = Counter()
    for (_, _, kind), length in _array_lengths(step).items():
        counts[kind] += length
    sizes = [vk.VkDescriptorPoolSize(type=kind, descriptorCount=count) for kind, count in counts.items()]
    return vk.VkDescriptorPoolCreateInfo(maxSets=sets, pPoolSizes=sizes)


def _descriptor(
    context: LogicalDevice, binding: Binding, resources: Mapping[str, DeviceResource], owner: ExitStack
) -> dict[str, Any]:
    sampler = _sampler(context, binding.sampler or Sampler(), owner) if "sampler" in binding.descriptor else None
    if binding.descriptor == "sampler":
        return {"pImageInfo": [vk.VkDescriptorImageInfo(sampler=sampler)]}
    return resources[binding.buffer].descriptor(context, binding, sampler, owner)


def _sampler(context: LogicalDevice, sampler: Sampler, owner: ExitStack) -> Handle:
    info = vk.VkSamplerCreateInfo(
        **dict(zip(("magFilter", "minFilter"), sampler.filters, strict=True)),
        **{f"addressMode{axis}": mode for axis, mode in zip("UVW", sampler.address_modes, strict=True)},
        borderColor=sampler.border,
        unnormalizedCoordinates=sampler.unnormalised,
    )
    return context.create("Sampler", info, owner)


def _stage(context: LogicalDevice, step: Pass, spirv: bytes, owner: ExitStack) -> Struct:
    info = vk.VkShaderModuleCreateInfo(codeSize=len(spirv), pCode=spirv)
    size = vk.VkPipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=step.subgroup_size)
    return vk.VkPipelineShaderStageCreateInfo(
        pNext=size if step.subgroup_size else None,
        flags=_FULL_SUBGROUPS * step.full_subgroups | _VARYING_SUBGROUPS * step.varying_subgroups,
        stage=_STAGE,
        module=context.create("ShaderModule", info, owner),
        pName=step.entry,
        pSpecializationInfo=_specialisation(step) if step.spec_constants else None,
    )


@_remembered
def _specialisation(step: Pass) -> Struct:
    values = [bytes.fromhex(value) for _, value in step.spec_constants]
    # Some drivers load a 64-bit constant in place, so each value gets eight bytes.
    entries = [
        vk.VkSpecializationMapEntry(constantID=constant, offset=8 * place, size=len(values[place]))
        for place, (constant, _) in enumerate(step.spec_constants)
    ]
    data = b"".join(value.ljust(8, b"\0") for value in values)
    return vk.VkSpecializationInfo(pMapEntries=entries, dataSize=len(data), pData=ffi.from_buffer(data))
