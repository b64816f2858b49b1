"""Contents of any size reach the device, and outputs come back, through a small window of host memory."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np

from vkfarm.util.threads import spread
from vkfarm_worker.engines.buffer_bytes import Bytes
from vkfarm_worker.engines.vulkan.api import call, fetch, ffi, vk
from vkfarm_worker.engines.vulkan.logical_device import TRANSFER, LogicalDevice, barrier
from vkfarm_worker.engines.vulkan.resources import DeviceResource, Piece

WINDOW = 8 << 20
_ALIGNMENT = 256
_COPIED = 2 << 20
"""A thread copies this many bytes at a time."""

WindowLoad = list[tuple[DeviceResource, Bytes, Piece, int]]
"""This lists the pieces that fill the window once, each with its place in it."""


class Staging:
    def __init__(self, context: LogicalDevice) -> None:
        self._context = context
        memory_owner = context.objects.enter_context(ExitStack())
        usage = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        self._buffer = context.create("Buffer", vk.VkBufferCreateInfo(size=WINDOW, usage=usage), context.objects)
        needs = fetch("VkMemoryRequirements", "vkGetBufferMemoryRequirements", context.device, self._buffer)
        mapped = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
        memory_type = context.memory_type(needs.memoryTypeBits, mapped | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT, mapped)
        memory = context.allocate(needs.size, memory_type, memory_owner)
        call("vkBindBufferMemory", context.device, self._buffer, memory, 0)
        address = fetch("void *", "vkMapMemory", context.device, memory, 0, WINDOW, 0)
        self._window = np.frombuffer(ffi.buffer(address, WINDOW), np.uint8)

    def upload(self, contents: Iterable[tuple[DeviceResource, Bytes]]) -> None:
        """Give new resources their first contents. Small ones share a submission."""
        for load in _loads(contents):
            with self._context.running() as commands:
                for resource, content, piece, offset in load:
                    part = content[piece.start : piece.start + piece.size]
                    _copy(part, self._window[offset : offset + part.size])
                    self._window[offset + part.size : offset + piece.size] = 0
                    if piece.start == 0:
                        resource.prepare(commands)
                    resource.write(commands, piece, self._buffer, offset)

    def download(self, resource: DeviceResource) -> Bytes:
        content = np.empty(resource.size, np.uint8)
        for piece in resource.pieces(WINDOW):
            with self._context.running() as commands:
                resource.read(commands, piece, self._buffer)
                barrier(commands, TRANSFER, vk.VK_PIPELINE_STAGE_HOST_BIT)
            _copy(self._window[: piece.size], content[piece.start : piece.start + piece.size])
        return content


def _copy(source: Bytes, target: Bytes) -> None:
    """Copy on several cores, since one alone is several times slower than the bus."""
    parts = (slice(start, start + _COPIED) for start in range(0, source.size, _COPIED))
    spread(lambda part: np.copyto(target[part], source[part]), parts)


def _loads(contents: Iterable[tuple[DeviceResource, Bytes]]) -> Iterator[WindowLoad]:
    load: WindowLoad = []
    offset = 0
    for resource, content in contents:
        for piece in resource.pieces(WINDOW):
            if offset + piece.size > WINDOW:
                yield load
                load, offset = [], 0
            load.append((resource, content, piece, offset))
            offset += piece.size + -piece.size % _ALIGNMENT
    if load:
        yield load
