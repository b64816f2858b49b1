"""Gives resources their first contents. Stored ones stay on the device, since every replicate needs them again."""

from collections.abc import Sequence
from contextlib import ExitStack

from vkfarm.model.plan import Buffer, Extent, FileRange, Plan
from vkfarm_worker.engines.buffer_bytes import as_bytes, read_range
from vkfarm_worker.engines.interface import Arrays
from vkfarm_worker.engines.vulkan.api import Handle, call, vk
from vkfarm_worker.engines.vulkan.logical_device import TRANSFER, LogicalDevice, barrier
from vkfarm_worker.engines.vulkan.resources import DeviceBuffer, DeviceResource, create_resources
from vkfarm_worker.engines.vulkan.staging import Staging

_WORTH_FILLING = 1 << 20
"""A smaller buffer is quicker to upload with the others than to fill in a submission of its own."""
_SHARE_OF_MEMORY = 1 / 8
"""Contents that would take more of the device's memory than this are uploaded each time."""


class DeviceContents:
    def __init__(self, context: LogicalDevice, staging: Staging) -> None:
        self._context, self._staging = context, staging
        self._kept: dict[FileRange, tuple[DeviceResource, ExitStack]] = {}
        context.objects.callback(self.keep_for, [])

    def keep_for(self, plans: Sequence[Plan]) -> None:
        """Hold the stored contents of these plans on the device, and no others."""
        buffers = [buffer for plan in plans for buffer in plan.buffers if buffer.kind != "image"]
        wanted = {extent.source for buffer in buffers for extent in buffer.stored or ()}
        if sum(source.size for source in wanted) > self._context.physical.local_bytes * _SHARE_OF_MEMORY:
            wanted = set()
        for source in self._kept.keys() - wanted:
            self._kept.pop(source)[1].close()
        for source in wanted - self._kept.keys():
            plan = Plan(buffers=(Buffer(name="kept", dtype="u8", shape=(source.size,)),), passes=())
            with ExitStack() as owner:
                resource = create_resources(self._context, plan, owner)["kept"]
                self._staging.upload([(resource, read_range(source))])
                self._kept[source] = resource, owner.pop_all()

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
