"""This module puts a plan's buffers and images in the device's own memory."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from vkfarm.model.plan import Binding, Buffer, Descriptor, Location, Plan, item_size
from vkfarm_worker.engines.buffer_bytes import whole_words
from vkfarm_worker.engines.recycling import RecycledMemory
from vkfarm_worker.engines.vulkan.api import NULL, Handle, Struct, call, extension, fetch, ffi, lib, vk
from vkfarm_worker.engines.vulkan.logical_device import TRANSFER, LogicalDevice
from vkfarm_worker.engines.vulkan.physical_device import PhysicalDevice

_BLOCK = 1 << 30
"""Resources share an allocation up to this size, since allocating is the slowest part of loading a plan."""

_GENERAL = vk.VK_IMAGE_LAYOUT_GENERAL
_WHOLE_IMAGE = vk.VkImageSubresourceRange(aspectMask=vk.VK_IMAGE_ASPECT_COLOR_BIT, levelCount=1, layerCount=1)
_ONE_LAYER = vk.VkImageSubresourceLayers(aspectMask=vk.VK_IMAGE_ASPECT_COLOR_BIT, layerCount=1)
_BUFFER_USAGES = {
    "storage_buffer": vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT,
    "uniform_buffer": vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT,
    "storage_texel_buffer": vk.VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT,
    "uniform_texel_buffer": vk.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT,
}
_ADDRESSED = 0x20000  # The `vulkan` package has no name for this usage.
_ZERO = ffi.new("VkClearColorValue *")


@dataclass(frozen=True)
class Piece:
    """A piece is a run of a resource's bytes that one copy command moves."""

    start: int
    size: int


class DeviceBuffer:
    kind = "Buffer"

    def __init__(self, context: LogicalDevice, buffer: Buffer, usage: int, owner: ExitStack) -> None:
        self.buffer = buffer
        self.size = max(whole_words(buffer.size), 4)
        self.addressed = bool(usage & _ADDRESSED)
        usage |= vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        self.handle = context.create("Buffer", vk.VkBufferCreateInfo(size=self.size, usage=usage), owner)

    def descriptor(self, context: LogicalDevice, binding: Binding, sampler: Handle, owner: ExitStack) -> dict[str, Any]:
        if binding.format is None:
            size = binding.size or self.size - binding.offset
            return {"pBufferInfo": [vk.VkDescriptorBufferInfo(buffer=self.handle, offset=binding.offset, range=size)]}
        info = vk.VkBufferViewCreateInfo(
            buffer=self.handle,
            format=_named_format(binding.format),
            offset=binding.offset,
            range=binding.size or self.buffer.size - binding.offset,
        )
        return {"pTexelBufferView": [context.create("BufferView", info, owner)]}

    def pieces(self, most: int) -> Iterator[Piece]:
        return (Piece(start, min(most, self.size - start)) for start in range(0, self.size, most))

    def prepare(self, commands: Handle) -> None:
        """Do nothing, since a buffer needs no change of layout."""

    def write(self, commands: Handle, piece: Piece, source: Handle, offset: int) -> None:
        region = vk.VkBufferCopy(srcOffset=offset, dstOffset=piece.start, size=piece.size)
        call("vkCmdCopyBuffer", commands, source, self.handle, 1, region)

    def read(self, commands: Handle, piece: Piece, target: Handle) -> None:
        region = vk.VkBufferCopy(srcOffset=piece.start, size=piece.size)
        call("vkCmdCopyBuffer", commands, self.handle, target, 1, region)

    def clear(self, commands: Handle, word: int = 0) -> None:
        lib.vkCmdFillBuffer(commands, self.handle, 0, self.size, word)


class DeviceImage:
    """An image stays in the general layout, so that one pass may write it and the next fetch from it."""

    kind = "Image"
    addressed = False

    def __init__(self, context: LogicalDevice, buffer: Buffer, uses: Collection[Descriptor], owner: ExitStack) -> None:
        self.buffer = buffer
        self.size = buffer.size
        self._depth, self._height, self._width = (1, *buffer.shape[:-1])[-3:]
        self._row = self._width * buffer.shape[-1] * item_size(buffer.dtype)
        info = vk.VkImageCreateInfo(
            imageType=_image_type(buffer),
            format=_format(buffer),
            extent=vk.VkExtent3D(width=self._width, height=self._height, depth=self._depth),
            mipLevels=1,
            arrayLayers=1,
            samples=vk.VK_SAMPLE_COUNT_1_BIT,
            usage=_image_usage(uses),
        )
        self.handle = context.create("Image", info, owner)

    def descriptor(self, context: LogicalDevice, binding: Binding, sampler: Handle, owner: ExitStack) -> dict[str, Any]:
        info = vk.VkImageViewCreateInfo(
            image=self.handle,
            viewType=vk.VK_IMAGE_VIEW_TYPE_3D if len(self.buffer.shape) == 4 else vk.VK_IMAGE_VIEW_TYPE_2D,
            format=_format(self.buffer),
            subresourceRange=_WHOLE_IMAGE,
        )
        view = context.create("ImageView", info, owner)
        return {"pImageInfo": [vk.VkDescriptorImageInfo(sampler=sampler, imageView=view, imageLayout=_GENERAL)]}

    def pieces(self, most: int) -> Iterator[Piece]:
        """Yield whole slices where one fits, or else whole rows of one slice."""
        plane = self._row * self._height
        span, unit = (self.size, plane) if plane <= most else (plane, self._row)
        step = most // unit * unit
        for first in range(0, self.size, span):
            yield from (Piece(first + start, min(step, span - start)) for start in range(0, span, step))

    def prepare(self, commands: Handle) -> None:
        change = vk.VkImageMemoryBarrier(
            dstAccessMask=vk.VK_ACCESS_TRANSFER_WRITE_BIT,
            newLayout=_GENERAL,
            image=self.handle,
            subresourceRange=_WHOLE_IMAGE,
        )
        call("vkCmdPipelineBarrier", commands, TRANSFER, TRANSFER, 0, 0, NULL, 0, NULL, 1, change)

    def write(self, commands: Handle, piece: Piece, source: Handle, offset: int) -> None:
        call("vkCmdCopyBufferToImage", commands, source, self.handle, _GENERAL, 1, self._region(piece, offset))

    def read(self, commands: Handle, piece: Piece, target: Handle) -> None:
        call("vkCmdCopyImageToBuffer", commands, self.handle, _GENERAL, target, 1, self._region(piece, 0))

    def clear(self, commands: Handle) -> None:
        lib.vkCmdClearColorImage(commands, self.handle, _GENERAL, _ZERO, 1, ffi.addressof(_WHOLE_IMAGE))

    def _region(self, piece: Piece, offset: int) -> Struct:
        z, y = divmod(piece.start // self._row, self._height)
        rows = piece.size // self._row
        extent = vk.VkExtent3D(width=self._width, height=min(rows, self._height), depth=max(rows // self._height, 1))
        return vk.VkBufferImageCopy(
            bufferOffset=offset, imageSubresource=_ONE_LAYER, imageOffset=vk.VkOffset3D(y=y, z=z), imageExtent=extent
        )


DeviceResource = DeviceBuffer | DeviceImage


def create_resources(
    context: LogicalDevice, plan: Plan, owner: ExitStack, recycled: RecycledMemory | None = None
) -> dict[str, DeviceResource]:
    """Create the plan's own buffers and images, which are all but those that it shares."""
    memory = owner.enter_context(ExitStack())  # Entered first, so it is freed last.
    resources: dict[str, DeviceResource] = {}
    usages = buffer_usages(plan)
    for buffer in plan.buffers:
        if buffer.kind == "image":
            resources[buffer.name] = DeviceImage(context, buffer, _uses(plan, buffer), owner)
        elif buffer.kind not in ("host", "shared"):
            resources[buffer.name] = DeviceBuffer(context, buffer, usages[buffer.name], owner)
    _bind(context, list(resources.values()), recycled or RecycledMemory(), memory)
    return resources


def create_buffers(
    context: LogicalDevice, buffers: Sequence[Buffer], usages: Mapping[str, int], owner: ExitStack
) -> dict[str, DeviceResource]:
    """Create buffers that belong to no one plan."""
    memory = owner.enter_context(ExitStack())
    resources: dict[str, DeviceResource] = {
        buffer.name: DeviceBuffer(context, buffer, usages[buffer.name], owner) for buffer in buffers
    }
    _bind(context, list(resources.values()), RecycledMemory(), memory)
    return resources


def with_addresses(
    context: LogicalDevice,
    block: bytes,
    addresses: Sequence[tuple[int, Location]],
    resources: Mapping[str, DeviceResource],
) -> bytes:
    """Return a block of constants with each location's device address at its offset."""
    constants = bytearray(block)
    for offset, location in addresses:
        suffix = "KHR" if context.physical.version < (1, 2) else ""
        _, address_of = extension(context.physical.instance, f"vkGetBufferDeviceAddress{suffix}")
        info = vk.VkBufferDeviceAddressInfo(buffer=resources[location.buffer].handle)
        address = address_of(context.device, ffi.addressof(info)) + location.offset
        constants[offset : offset + 8] = address.to_bytes(8, "little")
    return bytes(constants)


def image_fault(physical: PhysicalDevice, plan: Plan, buffer: Buffer) -> str:
    """Return why the device cannot hold this image, or an empty string if it can."""
    if len(buffer.shape) not in (3, 4) or (buffer.shape[-1] not in (1, 2, 4) and not buffer.format):
        return f"image {buffer.name} is not 2D or 3D with 1, 2 or 4 channels"
    found = ffi.new("VkImageFormatProperties *")
    usage = _image_usage(_uses(plan, buffer))
    query = lib.vkGetPhysicalDeviceImageFormatProperties
    if query(physical.handle, _format(buffer), _image_type(buffer), vk.VK_IMAGE_TILING_OPTIMAL, usage, 0, found) < 0:
        kind = buffer.format or f"{buffer.shape[-1]}-channel {buffer.dtype}"
        return f"the device has no {kind} image for this use of {buffer.name}"
    largest = (found.maxExtent.width, found.maxExtent.height, found.maxExtent.depth)
    if not all(0 < side <= most for side, most in zip(buffer.shape[-2::-1], largest, strict=False)):
        return f"image {buffer.name} does not fit the device's {'x'.join(map(str, largest))} texels"
    return ""


def texel_buffer_fault(physical: PhysicalDevice, binding: Binding) -> str:
    """Return why the device cannot view a buffer as texels in this way, or nothing if it can."""
    if binding.format is None:
        return f"the texel buffer {binding.buffer} has no format"
    query = "vkGetPhysicalDeviceFormatProperties"
    able = fetch("VkFormatProperties", query, physical.handle, _named_format(binding.format)).bufferFeatures
    if able & getattr(vk, f"VK_FORMAT_FEATURE_{binding.descriptor.upper()}_BIT"):
        return ""
    return f"the device has no {binding.descriptor.replace('_', ' ')} of {binding.format} for {binding.buffer}"


def buffer_usages(plan: Plan) -> dict[str, int]:
    usages = {buffer.name: _BUFFER_USAGES.get(f"{buffer.kind}_buffer", 0) for buffer in plan.buffers}
    for step in plan.passes:
        for binding in step.bindings:
            if binding.buffer:
                usages[binding.buffer] |= _BUFFER_USAGES.get(binding.descriptor, 0)
        if step.indirect:
            usages[step.indirect.buffer] |= vk.VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT
    for name in plan.addressed:
        usages[name] |= _ADDRESSED
    return usages


def _bind(
    context: LogicalDevice,
    resources: Sequence[DeviceResource],
    source: RecycledMemory,
    owner: ExitStack,
) -> None:
    # Every resource starts on a page, so that its neighbours' sizes do not decide how its accesses align.
    page = max(context.physical.limits.bufferImageGranularity, 4096)
    blocks: list[tuple[int, list[tuple[DeviceResource, int]]]] = []
    ends: list[int] = []
    for resource in resources:
        query = f"vkGet{resource.kind}MemoryRequirements"
        needs = fetch("VkMemoryRequirements", query, context.device, resource.handle)
        memory_type = context.memory_type(needs.memoryTypeBits, vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0)
        if not blocks or blocks[-1][0] != memory_type or ends[-1] + needs.size > _BLOCK:
            blocks.append((memory_type, []))
            ends.append(0)
        offset = ends[-1] + -ends[-1] % max(page, needs.alignment)
        blocks[-1][1].append((resource, offset))
        ends[-1] = offset + needs.size
    for (memory_type, places), size in zip(blocks, ends, strict=True):
        addressed = any(resource.addressed for resource, _ in places)
        allocate = partial(context.allocate, size, memory_type, addressed=addressed)
        memory = source.take((size, memory_type, addressed), allocate, owner)
        for resource, offset in places:
            call(f"vkBind{resource.kind}Memory", context.device, resource.handle, memory, offset)


def _uses(plan: Plan, buffer: Buffer) -> set[Descriptor]:
    return {binding.descriptor for step in plan.passes for binding in step.bindings if binding.buffer == buffer.name}


def _image_type(buffer: Buffer) -> int:
    return int(vk.VK_IMAGE_TYPE_3D if len(buffer.shape) == 4 else vk.VK_IMAGE_TYPE_2D)


def _format(buffer: Buffer) -> int:
    channels = "".join(f"{channel}{buffer.dtype[1:]}" for channel in "RGBA"[: buffer.shape[-1]])
    numbers = {"f": "SFLOAT", "i": "SINT", "u": "UINT"}[buffer.dtype[0]]
    return _named_format(buffer.format or f"{channels}_{numbers}")


def _named_format(name: str) -> int:
    return int(getattr(vk, f"VK_FORMAT_{name}"))


def _image_usage(uses: Collection[Descriptor]) -> int:
    usage: int = vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT
    for use in uses:
        usage |= vk.VK_IMAGE_USAGE_STORAGE_BIT if use == "storage_image" else vk.VK_IMAGE_USAGE_SAMPLED_BIT
    return usage
