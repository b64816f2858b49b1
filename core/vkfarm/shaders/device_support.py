"""These checks decide whether a pool can run a benchmark, and what must be enabled for it."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from vkfarm.errors import UnsupportedError
from vkfarm.model.device import Capabilities
from vkfarm.model.plan import Buffer, Pass
from vkfarm.spirv.capabilities import CORE_SINCE, EXTENSION_OF, Needs
from vkfarm.spirv.registry import Version
from vkfarm.spirv.specialisation import Footprint

_MATRIX_SHAPE = re.compile(r"\d+x\d+x\d+:.*")
_RANGES = {"storage": "maxStorageBufferRange", "uniform": "maxUniformBufferRange"}


@dataclass(frozen=True)
class Enabled:
    api_version: Version
    features: tuple[str, ...]
    extensions: tuple[str, ...]


def _refuse(missing: Iterable[str]) -> None:
    if names := list(dict.fromkeys(missing)):
        raise UnsupportedError(f"needs {'; '.join(names)}")


def enable(required: Iterable[str], modules: Iterable[Needs], device: Capabilities, api: str) -> Enabled:
    """Return what must be enabled on the device, or raise UnsupportedError.

    `required` has features, extensions and cooperative-matrix shapes beyond the modules' own.
    A program may declare an `api` that is newer than the device's, and then gets the device's.
    """
    names, operations = set(required), set[str]()
    version = min((1, int(api.removeprefix("vulkan1."))), device.api_version)
    for needs in modules:
        names |= needs.names | needs.optional.intersection(device.features)
        operations |= needs.subgroup_operations
        version = max(version, needs.api_version)
    shapes = set(filter(_MATRIX_SHAPE.fullmatch, names))
    extensions = {name for name in names if name.startswith("VK_")}
    features = names - shapes - extensions | ({"cooperativeMatrix"} if shapes else set())
    missing = sorted(features.difference(device.features))
    extensions |= {EXTENSION_OF[name] for name in features.intersection(device.features) if name in EXTENSION_OF}
    for extension in sorted(extensions.difference(device.extensions)):
        if extension in CORE_SINCE and CORE_SINCE[extension] <= device.api_version:
            version = max(version, CORE_SINCE[extension])
        else:
            missing.append(extension)
    missing += [f"cooperative matrices of {shape}" for shape in sorted(shapes.difference(device.cooperative_matrices))]
    missing += [f"subgroup {name} operations" for name in sorted(operations.difference(device.subgroup_operations))]
    if version > device.api_version:
        missing.append("Vulkan {}.{} (the device has {}.{})".format(*version, *device.api_version))
    _refuse(missing)
    separate = (name for name in extensions if name not in CORE_SINCE or CORE_SINCE[name] > version)
    return Enabled(version, tuple(sorted(features)), tuple(sorted(separate)))


def subgroup_size(wanted: int, device: Capabilities) -> int | None:
    """Return the subgroup size to require of the pipeline, or None if none is wanted or the device has no choice."""
    if wanted and wanted in device.subgroup_sizes:
        return wanted
    if wanted and (device.subgroup_sizes or wanted != device.subgroup_size):
        sizes = ", ".join(map(str, device.subgroup_sizes or [device.subgroup_size]))
        _refuse([f"subgroups of {wanted} (the device has {sizes})"])
    return None


def check_limits(buffers: Iterable[Buffer], passes: Iterable[tuple[Pass, Footprint]], device: Capabilities) -> None:
    demands = [demand for buffer in buffers for demand in _buffer_demands(buffer)]
    missing = []
    for dispatch, footprint in passes:
        demands += _pass_demands(dispatch, footprint)
        missing += [f"cooperative matrices of {s}" for s in footprint.matrices if s not in device.cooperative_matrices]
        size = dispatch.subgroup_size or device.subgroup_size
        if dispatch.full_subgroups and size and footprint.local_size and footprint.local_size[0] % size:
            missing.append(f"full subgroups, but local_size_x = {footprint.local_size[0]} is no multiple of {size}")
    missing += [
        f"{amount} {what} ({limit} is {device.limits[limit]})"
        for limit, amount, what in demands
        if amount > device.limits.get(limit, amount)
    ]
    _refuse(missing)


def _buffer_demands(buffer: Buffer) -> Iterator[tuple[str, int, str]]:
    if buffer.kind == "image":
        sides = buffer.shape[:-1]
        yield f"maxImageDimension{len(sides)}D", max(sides), f"texels along a side of '{buffer.name}'"
    elif buffer.kind in _RANGES:
        yield _RANGES[buffer.kind], buffer.size, f"bytes in '{buffer.name}'"


def _pass_demands(dispatch: Pass, footprint: Footprint) -> Iterator[tuple[str, int, str]]:
    invocations = math.prod(footprint.local_size)
    yield "maxComputeWorkGroupInvocations", invocations, "invocations in a workgroup"
    yield "maxComputeSharedMemorySize", footprint.shared_bytes, "bytes of shared memory"
    yield "maxPushConstantsSize", len(dispatch.push_constants) // 2, "bytes of push constants"
    buffers = sum(binding.descriptor == "storage_buffer" for binding in dispatch.bindings)
    yield "maxPerStageDescriptorStorageBuffers", buffers, "storage buffers"
    if dispatch.subgroup_size:
        yield (
            "maxComputeWorkgroupSubgroups",
            math.ceil(invocations / dispatch.subgroup_size),
            "subgroups in a workgroup",
        )
    for index, (axis, size) in enumerate(zip("xyz", footprint.local_size, strict=False)):
        yield f"maxComputeWorkGroupSize[{index}]", size, f"invocations along {axis}"
    for index, (axis, count) in enumerate(zip("xyz", dispatch.groups, strict=True)):
        yield f"maxComputeWorkGroupCount[{index}]", count, f"workgroups along {axis}"
