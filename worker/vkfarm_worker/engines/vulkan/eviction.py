"""This module empties the caches between the repeats of a cold benchmark."""

from contextlib import ExitStack

from vkfarm.model.plan import Binding, Buffer, Pass, Plan
from vkfarm_worker.engines import shaders
from vkfarm_worker.engines.vulkan.api import Handle, vk
from vkfarm_worker.engines.vulkan.logical_device import LogicalDevice, barrier
from vkfarm_worker.engines.vulkan.physical_device import PhysicalDevice
from vkfarm_worker.engines.vulkan.pipeline import Dispatch, Pipeline
from vkfarm_worker.engines.vulkan.resources import create_resources

_GROUP_BYTES = 128 * 16 * 16
"""One workgroup of evict.comp reads this many bytes."""

_MEBIBYTES = {vk.VK_PHYSICAL_DEVICE_TYPE_CPU: 64, vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: 128}
_DISCRETE_MEBIBYTES = 512
"""This is four times a last-level cache of 128 MiB. Vulkan does not tell a cache's size."""


def ballast_size(physical: PhysicalDevice) -> int:
    wanted = _MEBIBYTES.get(physical.properties.deviceType, _DISCRETE_MEBIBYTES) << 20
    return (
        int(min(wanted, physical.local_bytes // 4, physical.limits.maxStorageBufferRange))
        // _GROUP_BYTES
        * _GROUP_BYTES
    )


class Eviction:
    """This reads a large buffer. A copy or a fill would leave dirty lines for the benchmark to write back."""

    def __init__(self, context: LogicalDevice) -> None:
        size = ballast_size(context.physical)
        bindings = (Binding(binding=0, buffer="ballast"),)
        read = Pass(spirv="evict", bindings=bindings, groups=(size // _GROUP_BYTES, 1, 1), push_constants="00000000")
        fill = read.model_copy(update={"push_constants": "01000000"})
        plan = Plan(buffers=(Buffer(name="ballast", dtype="u8", shape=(size,)),), passes=(fill, read))
        resources = create_resources(context, plan, context.objects)
        pipeline = Pipeline(context, read, shaders.spirv("evict"), context.objects)
        self._read = Dispatch(context, read, pipeline, resources, context.objects)
        with ExitStack() as owner, context.running() as commands:
            filling = Dispatch(context, fill, pipeline, resources, owner)
            filling.bind(commands)
            filling.launch(commands)

    def record(self, commands: Handle) -> None:
        self._read.bind(commands)
        self._read.launch(commands)
        barrier(commands)
