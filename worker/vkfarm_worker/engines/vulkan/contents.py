"""This module gives resources their contents. Those that every replicate needs again stay on the device."""

import weakref
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from vkfarm.model.plan import Buffer, Extent, FileRange, Plan
from vkfarm_worker.engines.buffer_bytes import Bytes, as_bytes, read_range
from vkfarm_worker.engines.interface import Arrays
from vkfarm_worker.engines.vulkan.api import Handle, call, vk
from vkfarm_worker.engines.vulkan.logical_device import TRANSFER, LogicalDevice, barrier
from vkfarm_worker.engines.vulkan.resources import DeviceBuffer, DeviceResource, create_buffers
from vkfarm_worker.engines.vulkan.staging import Staging

_WORTH_FILLING = 1 << 20
"""A smaller buffer is quicker to upload with the others than to fill in a submission of its own."""
_WORTH_KEEPING = 1 << 19
"""A smaller array is as quick to upload again as to copy on the device."""
_SHARE_OF_MEMORY = 1 / 8
"""Contents that would take more of the device's memory than this are uploaded each time."""


class DeviceContents:
    def __init__(self, context: LogicalDevice, staging: Staging) -> None:
        self._context, self._staging = context, staging
        self._kept: dict[FileRange, tuple[DeviceResource, ExitStack]] = {}
        self._keeps_arrays = False
        self._seen: weakref.WeakValueDictionary[int, Bytes] = weakref.WeakValueDictionary()
        self._copies: dict[int, tuple[DeviceResource, ExitStack]] = {}
        """This holds a copy of each read-only array that was loaded twice, by its `id`, for as long as it lives."""
        context.objects.callback(self.keep_for, [])

    def keep_for(self, plans: Sequence[Plan]) -> None:
        """Hold the stored contents of these plans on the device, and no others. Arrays stay only beside small plans."""
        buffers = [buffer for plan in plans for buffer in plan.buffers if buffer.kind != "image"]
        wanted = {extent.source for buffer in buffers for extent in buffer.stored or ()}
        physical = self._context.physical
        room = physical.local_bytes * _SHARE_OF_MEMORY
        if sum(source.size for source in wanted) > room:
            wanted = set()
        for source in self._kept.keys() - wanted:
            self._kept.pop(source)[1].close()
        for source in wanted - self._kept.keys():
            self._kept[source] = self._uploaded(read_range(source))
        self._keeps_arrays = not physical.software and 0 < sum(buffer.size for buffer in buffers) <= room
        for key in () if self._keeps_arrays else list(self._copies):
            self._drop_copy(key)

    def fill_new(self, resources: Sequence[DeviceResource], contents: Arrays) -> None:
        """Fill a plan's resources as it is loaded, from the device's own copies where it has them."""
        copies = {resource: copy for resource in resources if (copy := self._copy_for(resource, contents))}
        self.fill([resource for resource in resources if resource not in copies], contents)
        if copies:
            with self._context.running() as commands:
                for resource, copy in copies.items():
                    call("vkCmdCopyBuffer", commands, copy.handle, resource.handle, 1, vk.VkBufferCopy(size=copy.size))

    def fill(self, resources: Sequence[DeviceResource], contents: Arrays) -> None:
        held = [resource for resource in resources if self._holds(resource.buffer)]
        others = [resource for resource in resources if not self._holds(resource.buffer)]
        uploaded = [resource for resource in others if not self._filled_in_place(resource, contents)]
        self._staging.upload((resource, as_bytes(resource.buffer, contents)) for resource in uploaded)
        if not held:
            return
        with self._context.running() as commands:
            for resource in held:
                resource.clear(commands)
            barrier(commands)
            for resource in held:
                for extent in resource.buffer.stored or ():
                    self._copy(commands, extent, resource.handle)

    def _copy(self, commands: Handle, extent: Extent, target: Handle) -> None:
        """Copy the extent's source into place, and then double it until the extent is full."""
        done = extent.source.size
        region = vk.VkBufferCopy(dstOffset=extent.at, size=done)
        call("vkCmdCopyBuffer", commands, self._kept[extent.source][0].handle, target, 1, region)
        while done < extent.size:
            barrier(commands, TRANSFER, TRANSFER)
            region = vk.VkBufferCopy(
                srcOffset=extent.at, dstOffset=extent.at + done, size=min(done, extent.size - done)
            )
            call("vkCmdCopyBuffer", commands, target, target, 1, region)
            done *= 2

    def _copy_for(self, resource: DeviceResource, contents: Arrays) -> DeviceResource | None:
        array = contents.get(resource.buffer.name)
        if array is None or not self._keeps_arrays or not isinstance(resource, DeviceBuffer):
            return None
        whole = array if array.base is None else array.base
        is_constant = isinstance(whole, np.ndarray) and whole.flags.owndata and not whole.flags.writeable
        if not (is_constant and array.flags.c_contiguous and _WORTH_KEEPING <= array.nbytes == whole.nbytes):
            return None
        flat, key = as_bytes(resource.buffer, contents), id(whole)
        if key not in self._seen:
            self._seen[key] = whole
            return None
        if key not in self._copies:
            self._copies[key] = self._uploaded(flat)
            weakref.finalize(whole, self._drop_copy, key).atexit = False
        return self._copies[key][0]

    def _drop_copy(self, key: int) -> None:
        if key in self._copies:
            self._copies.pop(key)[1].close()

    def _uploaded(self, content: Bytes) -> tuple[DeviceResource, ExitStack]:
        buffer = Buffer(name="kept", dtype="u8", shape=(content.size,))
        with ExitStack() as owner:
            resource = create_buffers(self._context, [buffer], {"kept": 0}, owner)["kept"]
            self._staging.upload([(resource, content)])
            return resource, owner.pop_all()

    def _filled_in_place(self, resource: DeviceResource, contents: Arrays) -> bool:
        """Have the device fill a large buffer whose contents are one repeated element, such as an output's poison."""
        array = contents.get(resource.buffer.name)
        if not isinstance(resource, DeviceBuffer) or resource.buffer.stored is not None or array is None:
            return False
        if any(array.strides) or array.itemsize > 4 or array.nbytes != resource.size or resource.size < _WORTH_FILLING:
            return False
        with self._context.running() as commands:
            resource.clear(commands, int.from_bytes(array.flat[:1].tobytes() * (4 // array.itemsize), "little"))
        return True

    def _holds(self, buffer: Buffer) -> bool:
        if buffer.stored is None or buffer.kind == "image":
            return False
        return all(extent.source in self._kept for extent in buffer.stored)
