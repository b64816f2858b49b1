"""This module works out what a SPIR-V module needs of a device."""

from dataclasses import dataclass

from vkfarm.spirv.binary import Declarations, Op, scalar_size
from vkfarm.spirv.registry import Version, registry
from vkfarm.spirv.specialisation import LOCAL_SIZE_ID

_API_VERSIONS = {(1, 4): (1, 2), (1, 5): (1, 2), (1, 6): (1, 3)}
"""This gives the version of Vulkan that a version of SPIR-V needs."""

# The specification states these needs only in its prose, so the registry's tables lack them.
_FEATURE_OF_CAPABILITY = {"ShaderClockKHR": "shaderSubgroupClock"}
_OPTIONAL_FEATURE_OF_EXTENSION = {
    "GL_EXT_scalar_block_layout": "scalarBlockLayout",
    "SPV_KHR_maximal_reconvergence": "shaderMaximalReconvergence",
    "SPV_KHR_subgroup_rotate": "shaderSubgroupRotateClustered",
    "SPV_KHR_subgroup_uniform_control_flow": "shaderSubgroupUniformControlFlow",
}

_NAMED_WITH_EXTENSION = {capability.feature for capability in registry().capabilities.values()} | {
    "computeFullSubgroups",
    "maintenance4",
    "scalarBlockLayout",
    "shaderSharedInt64Atomics",
    "shaderSubgroupClock",
    "shaderSubgroupExtendedTypes",
    "subgroupSizeControl",
}
"""A plan with one of these features names its extension too. For the others, the engine adds the extension.

A plan's digest covers its extensions, so a name that is added here makes stored plans look changed.
"""
EXTENSION_OF = {
    feature: structure.extension
    for structure in reversed(registry().structures)
    for feature in _NAMED_WITH_EXTENSION.intersection(structure.features)
    if structure.extension
}
CORE_SINCE = registry().core_since


@dataclass(frozen=True)
class Needs:
    api_version: Version
    names: frozenset[str]
    """The device must have these features and extensions."""
    optional: frozenset[str]
    """The module may rely on these features without declaring them. They are enabled where the device has them."""
    subgroup_operations: frozenset[str]


def needs(module: Declarations, unoptimised: Declarations) -> Needs:
    """Return what the module needs, or raise `ValueError` if it declares a capability that is not known.

    `unoptimised` is the same shader before optimisation, which still lists its GLSL extensions.
    """
    tables = registry()
    if unknown := sorted(set(module.capabilities) - tables.capabilities.keys()):
        raise ValueError(
            f"it declares SPIR-V capability {unknown[0]}, which Vulkan does not allow or which is newer than vkfarm"
        )
    capabilities = [tables.capabilities[number] for number in module.capabilities]
    features = {_FEATURE_OF_CAPABILITY.get(capability.name, capability.feature) for capability in capabilities}
    extensions = {capability.extension for capability in capabilities}
    extensions |= {tables.spirv_extensions.get(name, "") for name in module.extensions}
    if any(_is_extended(module, type_id) for type_id in module.subgroup_types):
        features.add("shaderSubgroupExtendedTypes")
    # One capability stands for atomics on buffers and on shared memory, which are separate features.
    optional = {name.replace("shaderBuffer", "shaderShared") for name in features} - features
    optional |= {_OPTIONAL_FEATURE_OF_EXTENSION.get(name, "") for name in unoptimised.extensions}
    if LOCAL_SIZE_ID in module.modes:
        optional.add("maintenance4")
    return Needs(
        _API_VERSIONS.get(module.version, (1, 1)),
        frozenset(filter(None, features | extensions)),
        frozenset(filter(None, optional)),
        frozenset(filter(None, (capability.subgroup_operation for capability in capabilities))),
    )


def _is_extended(module: Declarations, type_id: int) -> bool:
    op, operands = module.types[type_id]
    scalar = module.scalar(operands[0] if op == Op.TYPE_VECTOR else type_id)
    return scalar not in ("", "f64") and scalar_size(scalar) != 4
