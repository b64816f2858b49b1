"""This module hands a closed plan's memory to the next plan, since allocating is the slowest part of loading one."""

from contextlib import ExitStack
from typing import NamedTuple

from vkfarm_worker.engines.vulkan.api import Handle
from vkfarm_worker.engines.vulkan.logical_device import LogicalDevice


class _Block(NamedTuple):
    kind: tuple[int, int, bool]
    memory: Handle
    owner: ExitStack


class RecycledMemory:
    """The block that was closed last goes out first, whichever plan had it. So plans that swap order swap memory."""

    def __init__(self, context: LogicalDevice) -> None:
        self._context = context
        self._is_on = False
        self._spare: list[_Block] = []
        context.objects.callback(self._free_spare)

    def switch(self, on: bool) -> None:
        self._is_on = on
        if not on:
            self._free_spare()

    def allocate(self, size: int, memory_type: int, owner: ExitStack, *, addressed: bool = False) -> Handle:
        kind = size, memory_type, addressed
        if self._spare and self._spare[-1].kind == kind:
            block = self._spare.pop()
        else:
            self._free_spare()  # Plans of different sizes must not each keep a place of their own.
            own = ExitStack()
            block = _Block(kind, self._context.allocate(size, memory_type, own, addressed=addressed), own)
        owner.callback(self._take_back, block)
        return block.memory

    def _take_back(self, block: _Block) -> None:
        self._spare.append(block)
        self.switch(self._is_on)

    def _free_spare(self) -> None:
        while self._spare:
            self._spare.pop(0).owner.close()
