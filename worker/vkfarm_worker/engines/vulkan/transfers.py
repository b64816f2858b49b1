"""A plan's copies and fills, as commands among its dispatches."""

from collections.abc import Mapping

from vkfarm.model.plan import Copy, Transfer
from vkfarm_worker.engines.vulkan.api import Handle, ffi, lib
from vkfarm_worker.engines.vulkan.logical_device import TRANSFER
from vkfarm_worker.engines.vulkan.resources import DeviceResource


class DeviceTransfer:
    stages: int = TRANSFER
    timed = True
    waits = True

    def __init__(self, transfer: Transfer, resources: Mapping[str, DeviceResource]) -> None:
        target = resources[transfer.target.buffer].handle
        if isinstance(transfer, Copy):
            starts = transfer.source.offset, transfer.target.offset
            regions = [(starts[0] + source, starts[1] + offset, size) for source, offset, size in transfer.regions]
            source = resources[transfer.source.buffer].handle
            self._command = lib.vkCmdCopyBuffer
            self._arguments = source, target, len(regions), ffi.new("VkBufferCopy[]", regions)
        else:
            self._command = lib.vkCmdFillBuffer
            self._arguments = target, transfer.target.offset, transfer.size, transfer.word

    def launch(self, commands: Handle) -> None:
        self._command(commands, *self._arguments)
