"""What a module needs of a device, from the Vulkan specification's tables of SPIR-V capabilities and extensions."""

from dataclasses import dataclass

from vkfarm.spirv.binary import Declarations, Op, scalar_size
from vkfarm.spirv.specialisation import LOCAL_SIZE_ID

Version = tuple[int, int]

_API_VERSIONS = {(1, 4): (1, 2), (1, 5): (1, 2), (1, 6): (1, 3)}
_SUBGROUP_OPERATIONS = dict(
    enumerate(("basic", "vote", "arithmetic", "ballot", "shuffle", "shuffle_relative", "clustered", "quad"), 61)
)
_FEATURES = {
    9: "shaderFloat16",
    10: "shaderFloat64",
    11: "shaderInt64",
    12: "shaderBufferInt64Atomics",
    22: "shaderInt16",
    25: "shaderImageGatherExtended",
    39: "shaderInt8",
    55: "shaderStorageImageReadWithoutFormat",
    56: "shaderStorageImageWriteWithoutFormat",
    4428: "workgroupMemoryExplicitLayout",
    4429: "workgroupMemoryExplicitLayout8BitAccess",
    4430: "workgroupMemoryExplicitLayout16BitAccess",
    4433: "storageBuffer16BitAccess",
    4434: "uniformAndStorageBuffer16BitAccess",
    4435: "storagePushConstant16",
    4441: "variablePointersStorageBuffer",
    4442: "variablePointers",
    4448: "storageBuffer8BitAccess",
    4449: "uniformAndStorageBuffer8BitAccess",
    4450: "storagePushConstant8",
    5055: "shaderSubgroupClock",
    5116: "shaderBFloat16Type",
    5117: "shaderBFloat16DotProduct",
    5118: "shaderBFloat16CooperativeMatrix",
    5345: "vulkanMemoryModel",
    5346: "vulkanMemoryModelDeviceScope",
    5347: "bufferDeviceAddress",
    5430: "cooperativeMatrixReductions",
    5431: "cooperativeMatrixConversions",
    5432: "cooperativeMatrixPerElementOperations",
    5433: "cooperativeMatrixTensorAddressing",
    5434: "cooperativeMatrixBlockLoads",
    5612: "shaderBufferFloat32AtomicMinMax",
    5629: "shaderExpectAssume",
    6019: "shaderIntegerDotProduct",
    6022: "cooperativeMatrix",
    6026: "shaderSubgroupRotate",
    6029: "shaderFloatControls2",
    6033: "shaderBufferFloat32AtomicAdd",
    6034: "shaderBufferFloat64AtomicAdd",
    6095: "shaderBufferFloat16AtomicAdd",
}
_EXTENSIONS = {
    "SPV_KHR_shader_ballot": "VK_EXT_shader_subgroup_ballot",
    "SPV_KHR_subgroup_vote": "VK_EXT_shader_subgroup_vote",
    "SPV_KHR_float_controls": "VK_KHR_shader_float_controls",
    "SPV_KHR_non_semantic_info": "VK_KHR_shader_non_semantic_info",
    "SPV_KHR_maximal_reconvergence": "VK_KHR_shader_maximal_reconvergence",
    "SPV_KHR_subgroup_uniform_control_flow": "VK_KHR_shader_subgroup_uniform_control_flow",
    "SPV_EXT_float8": "VK_EXT_shader_float8",
    "SPV_AMD_gcn_shader": "VK_AMD_gcn_shader",
    "SPV_AMD_shader_ballot": "VK_AMD_shader_ballot",
    "SPV_AMD_shader_trinary_minmax": "VK_AMD_shader_trinary_minmax",
    "SPV_NV_cooperative_matrix": "VK_NV_cooperative_matrix",
    "SPV_NV_cooperative_vector": "VK_NV_cooperative_vector",
    "SPV_NV_shader_sm_builtins": "VK_NV_shader_sm_builtins",
    "SPV_NV_shader_subgroup_partitioned": "VK_NV_shader_subgroup_partitioned",
}
_WISHES = {
    "GL_EXT_scalar_block_layout": "scalarBlockLayout",
    "SPV_KHR_maximal_reconvergence": "shaderMaximalReconvergence",
    "SPV_KHR_subgroup_rotate": "shaderSubgroupRotateClustered",
    "SPV_KHR_subgroup_uniform_control_flow": "shaderSubgroupUniformControlFlow",
    "SPV_NV_shader_sm_builtins": "shaderSMBuiltins",
}
# An extension, the version that took it into core, and its features.
_HOMES: tuple[tuple[str, Version | None, str], ...] = (
    ("VK_KHR_shader_float16_int8", (1, 2), "shaderFloat16 shaderInt8"),
    ("VK_KHR_8bit_storage", (1, 2), "storageBuffer8BitAccess uniformAndStorageBuffer8BitAccess storagePushConstant8"),
    ("VK_KHR_shader_atomic_int64", (1, 2), "shaderBufferInt64Atomics shaderSharedInt64Atomics"),
    ("VK_KHR_vulkan_memory_model", (1, 2), "vulkanMemoryModel vulkanMemoryModelDeviceScope"),
    ("VK_KHR_buffer_device_address", (1, 2), "bufferDeviceAddress"),
    ("VK_KHR_shader_subgroup_extended_types", (1, 2), "shaderSubgroupExtendedTypes"),
    ("VK_EXT_scalar_block_layout", (1, 2), "scalarBlockLayout"),
    ("VK_KHR_shader_float_controls", (1, 2), ""),
    ("VK_EXT_subgroup_size_control", (1, 3), "subgroupSizeControl computeFullSubgroups"),
    ("VK_KHR_shader_integer_dot_product", (1, 3), "shaderIntegerDotProduct"),
    ("VK_KHR_maintenance4", (1, 3), "maintenance4"),
    ("VK_KHR_shader_non_semantic_info", (1, 3), ""),
    ("VK_KHR_shader_expect_assume", (1, 4), "shaderExpectAssume"),
    ("VK_KHR_shader_subgroup_rotate", (1, 4), "shaderSubgroupRotate"),
    ("VK_KHR_shader_float_controls2", (1, 4), "shaderFloatControls2"),
    ("VK_KHR_cooperative_matrix", None, "cooperativeMatrix"),
    ("VK_KHR_shader_clock", None, "shaderSubgroupClock"),
    ("VK_KHR_shader_bfloat16", None, " ".join(_FEATURES[each] for each in range(5116, 5119))),
    ("VK_KHR_workgroup_memory_explicit_layout", None, " ".join(_FEATURES[each] for each in range(4428, 4431))),
    ("VK_NV_cooperative_matrix2", None, " ".join(_FEATURES[each] for each in range(5430, 5435))),
    ("VK_EXT_shader_atomic_float", None, "shaderBufferFloat32AtomicAdd shaderBufferFloat64AtomicAdd"),
    ("VK_EXT_shader_atomic_float2", None, "shaderBufferFloat32AtomicMinMax shaderBufferFloat16AtomicAdd"),
)
EXTENSION_OF = {feature: extension for extension, _, features in _HOMES for feature in features.split()}
CORE_SINCE = {extension: version for extension, version, _ in _HOMES if version}


@dataclass(frozen=True)
class Needs:
    api_version: Version
    names: frozenset[str]
    """Features and extensions."""
    wishes: frozenset[str]
    """Features that the module may rely on without declaring them. They are enabled where the device has them."""
    subgroup_operations: frozenset[str]


def needs(module: Declarations, named: Declarations) -> Needs:
    """`named` is the same shader before optimisation, which still lists its GLSL extensions."""
    features = {_FEATURES[each] for each in module.capabilities if each in _FEATURES}
    extensions = {_EXTENSIONS[each] for each in module.extensions if each in _EXTENSIONS}
    if any(_is_extended(module, type_id) for type_id in module.subgroup_types):
        features.add("shaderSubgroupExtendedTypes")
    wishes = {name.replace("shaderBuffer", "shaderShared") for name in features} - features
    wishes |= {_WISHES[each] for each in named.extensions if each in _WISHES}
    if LOCAL_SIZE_ID in module.modes:
        wishes.add("maintenance4")
    return Needs(
        _API_VERSIONS.get(module.version, (1, 1)),
        frozenset(features | extensions),
        frozenset(wishes),
        frozenset(_SUBGROUP_OPERATIONS[each] for each in module.capabilities if each in _SUBGROUP_OPERATIONS),
    )


def _is_extended(module: Declarations, type_id: int) -> bool:
    op, operands = module.types[type_id]
    scalar = module.scalar(operands[0] if op == Op.VECTOR else type_id)
    return scalar not in ("", "f64") and scalar_size(scalar) != 4
