"""This module holds the buffers of which all the plans that are timed together use one copy."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from vkfarm.model.plan import Buffer, Plan
from vkfarm_worker.engines.interface import Arrays
from vkfarm_worker.engines.vulkan.contents import DeviceContents
from vkfarm_worker.engines.vulkan.logical_device import LogicalDevice
from vkfarm_worker.engines.vulkan.resources import DeviceResource, buffer_usages, create_buffers


@dataclass(eq=False)
class _Copy:
    buffers: tuple[Buffer, ...]
    usages: dict[str, int]
    resources: dict[str, DeviceResource]
    objects: ExitStack
    plans: Sequence[Plan] = ()
    """These are the plans for which it was last filled."""
    users: int = 0


class SharedBuffers:
    """A copy lasts until it has no user and plans with other shared buffers are loaded."""

    def __init__(self, context: LogicalDevice, contents: DeviceContents) -> None:
        self._context, self._contents = context, contents
        self._copies: list[_Copy] = []
        context.objects.callback(self.drop_unused)

    def lend(self, plans: Sequence[Plan], contents: Arrays, owner: ExitStack) -> dict[str, DeviceResource]:
        """Return the first plan's shared buffers, which are its to use until `owner` closes."""
        by_name = sorted(plans[0].buffers, key=lambda buffer: buffer.name)
        buffers = tuple(buffer for buffer in by_name if buffer.kind == "shared")
        usages = dict.fromkeys((buffer.name for buffer in buffers), 0)
        for own in map(buffer_usages, plans if buffers else ()):
            usages = {name: usage | own.get(name, 0) for name, usage in usages.items()}
        copy = next((copy for copy in self._copies if (copy.buffers, copy.usages) == (buffers, usages)), None)
        self.drop_unused(but=copy)
        if copy is None:
            with ExitStack() as objects:
                resources = create_buffers(self._context, buffers, usages, objects)
                self._copies.append(copy := _Copy(buffers, usages, resources, objects.pop_all()))
        if plans[0] not in copy.plans:  # Other plans may have written to what these read.
            self._contents.fill(list(copy.resources.values()), contents)
            copy.plans = plans
        copy.users += 1
        owner.callback(self._take_back, copy)
        return copy.resources

    def _take_back(self, copy: _Copy) -> None:
        copy.users -= 1

    def drop_unused(self, but: _Copy | None = None) -> None:
        for copy in [copy for copy in self._copies if not copy.users and copy is not but]:
            self._copies.remove(copy)
            copy.objects.close()
