"""This module describes a physical device as vkfarm records it: its pool, its capabilities and its slot."""

import math
import os
import platform
import re

from vkfarm.model.device import Capabilities, Pool
from vkfarm_worker.engines.identity import ANV, RADV, driver_name, vendor_name
from vkfarm_worker.engines.intel_units import execution_units
from vkfarm_worker.engines.vulkan.api import extension, listing, text, vk
from vkfarm_worker.engines.vulkan.physical_device import PhysicalDevice

_OPERATIONS = ("basic", "vote", "arithmetic", "ballot", "shuffle", "shuffle_relative", "clustered", "quad")
_COMPONENTS = dict(enumerate(("f16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64")))
_COMPILERS = {RADV: "RADV", ANV: "ANV"}
_NO_CARD = {RADV: "RADV_FORCE_FAMILY", ANV: "INTEL_NO_HW"}
_LIMITS = (
    "maxComputeSharedMemorySize",
    "maxComputeWorkGroupInvocations",
    "maxImageDimension2D",
    "maxImageDimension3D",
    "maxPerStageDescriptorSampledImages",
    "maxPerStageDescriptorSamplers",
    "maxPerStageDescriptorStorageBuffers",
    "maxPerStageDescriptorStorageImages",
    "maxPerStageDescriptorUniformBuffers",
    "maxPerStageResources",
    "maxPushConstantsSize",
    "maxStorageBufferRange",
    "maxUniformBufferRange",
)


def pool(physical: PhysicalDevice) -> Pool:
    properties = physical.properties
    vendor = vendor_name(properties.vendorID, physical.software)
    driver_id, driver_info = _driver(physical)
    return Pool(
        vendor=vendor,
        name=_compiler_name(physical) if _why_no_card(physical) else physical.name,
        driver=driver_name(driver_id, properties.driverVersion, driver_info),
        os=platform.system(),
        software=physical.software,
        capabilities=_capabilities(physical, vendor),
    )


def slot(physical: PhysicalDevice) -> str:
    if physical.software or _why_no_card(physical):
        return "software"
    if "VK_EXT_pci_bus_info" in physical.extensions:
        bus = physical.details("PCIBusInfoPropertiesEXT")
        return f"{bus.pciDomain:04x}:{bus.pciBus:02x}:{bus.pciDevice:02x}.{bus.pciFunction:x}"
    identity = physical.details("IDProperties")
    return bytes(identity.deviceUUID).hex()


def timing_fault(physical: PhysicalDevice) -> str:
    """Return why nothing can be timed on this device, or an empty string if it can."""
    if reason := _why_no_card(physical):
        return f"{reason}, so the driver compiles but runs nothing"
    if physical.timestamp_bits == 0 or not 0 < physical.limits.timestampPeriod < math.inf:
        return "it has no usable timestamps"
    return ""


def queue_family(physical: PhysicalDevice) -> str:
    family = physical.queue_family
    return f"{family}, {'graphics and compute' if physical.draws(family) else 'compute only'}"


def _why_no_card(physical: PhysicalDevice) -> str:
    """Return what in the environment has left a Mesa driver without a card, or an empty string."""
    if (variable := _NO_CARD.get(_driver(physical)[0])) is None:
        return ""
    if "drm_shim" in os.environ.get("LD_PRELOAD", ""):
        return "a drm shim is preloaded"
    return f"{variable} is set" if os.environ.get(variable, "") not in ("", "0", "false") else ""


def _compiler_name(physical: PhysicalDevice) -> str:
    """Name a compiler after the chip that the driver reports in brackets, whichever chip was asked for."""
    chip = re.search(r"\((?:RADV )?(\w+)[^()]*\)$", physical.name)
    return f"{_COMPILERS[_driver(physical)[0]]} compiler for {(chip[1] if chip else physical.name).lower()}"


def _driver(physical: PhysicalDevice) -> tuple[int, str]:
    if physical.version < (1, 2) and "VK_KHR_driver_properties" not in physical.extensions:
        return 0, ""
    driver = physical.details("DriverProperties")
    return driver.driverID, text(driver.driverInfo)


def _capabilities(physical: PhysicalDevice, vendor: str) -> Capabilities:
    subgroup = physical.details("SubgroupProperties")
    operations = subgroup.supportedOperations if subgroup.supportedStages & vk.VK_SHADER_STAGE_COMPUTE_BIT else 0
    return Capabilities(
        api_version=physical.version,
        subgroup_size=subgroup.subgroupSize,
        subgroup_sizes=_subgroup_sizes(physical),
        subgroup_operations=tuple(name for bit, name in enumerate(_OPERATIONS) if operations >> bit & 1),
        cores=_cores(physical),
        units=_units(physical, vendor),
        extensions=tuple(sorted(physical.extensions)),
        features=tuple(sorted(physical.features)),
        limits=_limits(physical),
        cooperative_matrices=_cooperative_matrices(physical),
    )


def _subgroup_sizes(physical: PhysicalDevice) -> tuple[int, ...]:
    if "subgroupSizeControl" not in physical.features:
        return ()
    control = physical.details("SubgroupSizeControlProperties")
    if not control.requiredSubgroupSizeStages & vk.VK_SHADER_STAGE_COMPUTE_BIT:
        return ()
    return tuple(1 << power for power in range(8) if control.minSubgroupSize <= 1 << power <= control.maxSubgroupSize)


def _cores(physical: PhysicalDevice) -> int:
    if "VK_NV_shader_sm_builtins" in physical.extensions:
        return int(physical.details("ShaderSMBuiltinsPropertiesNV").shaderSMCount)
    if "VK_AMD_shader_core_properties2" in physical.extensions:
        return int(physical.details("ShaderCoreProperties2AMD").activeComputeUnitCount)
    if "VK_AMD_shader_core_properties" in physical.extensions:
        core = physical.details("ShaderCorePropertiesAMD")
        return int(core.shaderEngineCount * core.shaderArraysPerEngineCount * core.computeUnitsPerShaderArray)
    return 0


def _units(physical: PhysicalDevice, vendor: str) -> str:
    """Return the chip's size where its name does not settle that. Of NVIDIA's names, only GeForce's are reused."""
    if _why_no_card(physical):
        return ""
    if vendor == "Intel":
        count, unit = execution_units(slot(physical)), "EUs"
    elif vendor == "AMD" or "GeForce" in physical.name:
        count, unit = _cores(physical), "CUs" if vendor == "AMD" else "SMs"
    else:
        return ""
    return f"{count} {unit}" if count else ""


def _limits(physical: PhysicalDevice) -> dict[str, int]:
    limits = {name: getattr(physical.limits, name) for name in _LIMITS}
    for name in ("maxComputeWorkGroupCount", "maxComputeWorkGroupSize"):
        limits |= {f"{name}[{axis}]": value for axis, value in enumerate(getattr(physical.limits, name))}
    limits["maxMemoryAllocationSize"] = physical.details("Maintenance3Properties").maxMemoryAllocationSize
    if "subgroupSizeControl" in physical.features:
        control = physical.details("SubgroupSizeControlProperties")
        limits["maxComputeWorkgroupSubgroups"] = control.maxComputeWorkgroupSubgroups
    # Some drivers say "no limit" with a number that no database column holds.
    return {name: min(value, 2**63 - 1) for name, value in limits.items()}


def _cooperative_matrices(physical: PhysicalDevice) -> tuple[str, ...]:
    if "cooperativeMatrix" not in physical.features:
        return ()
    query = extension(physical.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")
    offered = listing("VkCooperativeMatrixPropertiesKHR", query, physical.handle)
    shapes = set()
    for shape in offered:
        types = (shape.AType, shape.BType, shape.CType, shape.ResultType)
        if shape.scope == vk.VK_SCOPE_SUBGROUP_KHR and all(kind in _COMPONENTS for kind in types):
            shapes.add(f"{shape.MSize}x{shape.NSize}x{shape.KSize}:{','.join(_COMPONENTS[kind] for kind in types)}")
    return tuple(sorted(shapes))
