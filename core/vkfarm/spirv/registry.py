"""These are the tables that `generate_registry` derives from Khronos's Vulkan registry and SPIR-V grammar."""

from functools import cache
from pathlib import Path

from vkfarm.model.record import Record

PATH = Path(__file__).with_name("registry.json")

Version = tuple[int, int]


class SpirvCapability(Record):
    """A device needs this feature, extension or subgroup operation for a capability. With none, any device has it."""

    name: str
    feature: str = ""
    extension: str = ""
    subgroup_operation: str = ""


class FeatureStructure(Record):
    """A feature structure has Vulkan's usual header, and then one 32-bit flag for each of its features."""

    structure_type: int
    features: tuple[str, ...]
    extension: str = ""
    since: Version = (1, 1)
    until: Version = (99, 0)
    """From this version on, a core structure holds the same features, and the two may not be mixed."""


class Registry(Record):
    generated_from: str
    capabilities: dict[int, SpirvCapability]
    """The keys are the capabilities' numbers in SPIR-V."""
    spirv_extensions: dict[str, str]
    """This gives the Vulkan extension for each SPIR-V extension that no feature accounts for."""
    structures: tuple[FeatureStructure, ...]
    """The first is `VkPhysicalDeviceFeatures2`. A structure that two extensions bring is listed for each."""
    core_since: dict[str, Version]
    """This gives the version of Vulkan that took an extension into its core."""
    dependencies: dict[str, tuple[str, ...]]
    """This gives the device extensions that must be enabled together with an extension."""


@cache
def registry() -> Registry:
    return Registry.model_validate_json(PATH.read_bytes())
