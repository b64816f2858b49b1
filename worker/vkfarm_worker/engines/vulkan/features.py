"""Vulkan's features by name: which structure holds each, and which extension brings it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from vkfarm_worker.engines.vulkan.api import NULL, Struct, ffi, structure_type, vk

Version = tuple[int, int]


@dataclass(frozen=True)
class Group:
    """A feature structure: the usual header, then one 32-bit flag for each name."""

    structure_type: int
    names: tuple[str, ...]
    extension: str = ""
    since: Version = (1, 1)
    until: Version = (99, 0)
    """From this version on, a core structure holds the same features, and the two may not be mixed."""

    def serves(self, version: Version, extensions: Collection[str]) -> bool:
        return self.since <= version < self.until and (not self.extension or self.extension in extensions)


def _flags(kind: str) -> tuple[str, ...]:
    return tuple(name for name, _ in ffi.typeof(kind).fields if name not in ("sType", "pNext"))


def _known(stem: str, extension: str = "", since: Version = (1, 1), until: Version = (99, 0)) -> Group:
    kind = f"VkPhysicalDevice{stem}"
    return Group(structure_type(kind), _flags(kind), extension, since, until)


_MATRIX_2 = (
    "WorkgroupScope",
    "FlexibleDimensions",
    "Reductions",
    "Conversions",
    "PerElementOperations",
    "TensorAddressing",
    "BlockLoads",
)

GROUPS = (
    Group(vk.VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, _flags("VkPhysicalDeviceFeatures")),
    _known("Vulkan11Features", since=(1, 2)),
    _known("Vulkan12Features", since=(1, 2)),
    _known("Vulkan13Features", since=(1, 3)),
    _known("16BitStorageFeatures", until=(1, 2)),
    _known("VariablePointersFeatures", until=(1, 2)),
    _known("8BitStorageFeatures", "VK_KHR_8bit_storage", until=(1, 2)),
    _known("ShaderFloat16Int8Features", "VK_KHR_shader_float16_int8", until=(1, 2)),
    _known("ShaderAtomicInt64Features", "VK_KHR_shader_atomic_int64", until=(1, 2)),
    _known("ShaderSubgroupExtendedTypesFeatures", "VK_KHR_shader_subgroup_extended_types", until=(1, 2)),
    _known("ScalarBlockLayoutFeatures", "VK_EXT_scalar_block_layout", until=(1, 2)),
    _known("UniformBufferStandardLayoutFeatures", "VK_KHR_uniform_buffer_standard_layout", until=(1, 2)),
    _known("VulkanMemoryModelFeatures", "VK_KHR_vulkan_memory_model", until=(1, 2)),
    _known("ImageRobustnessFeatures", "VK_EXT_image_robustness", until=(1, 3)),
    _known("Maintenance4Features", "VK_KHR_maintenance4", until=(1, 3)),
    _known("ShaderIntegerDotProductFeatures", "VK_KHR_shader_integer_dot_product", until=(1, 3)),
    _known("SubgroupSizeControlFeatures", "VK_EXT_subgroup_size_control", until=(1, 3)),
    _known("ZeroInitializeWorkgroupMemoryFeatures", "VK_KHR_zero_initialize_workgroup_memory", until=(1, 3)),
    _known("CooperativeMatrixFeaturesKHR", "VK_KHR_cooperative_matrix"),
    _known("PipelineExecutablePropertiesFeaturesKHR", "VK_KHR_pipeline_executable_properties"),
    _known("Robustness2FeaturesEXT", "VK_EXT_robustness2"),
    _known("ShaderAtomicFloatFeaturesEXT", "VK_EXT_shader_atomic_float"),
    _known("ShaderAtomicFloat2FeaturesEXT", "VK_EXT_shader_atomic_float2"),
    _known("ShaderClockFeaturesKHR", "VK_KHR_shader_clock"),
    _known("ShaderSMBuiltinsFeaturesNV", "VK_NV_shader_sm_builtins"),
    _known("ShaderSubgroupUniformControlFlowFeaturesKHR", "VK_KHR_shader_subgroup_uniform_control_flow"),
    _known("WorkgroupMemoryExplicitLayoutFeaturesKHR", "VK_KHR_workgroup_memory_explicit_layout"),
    # Newer than the `vulkan` package's headers.
    Group(1000593000, tuple(f"cooperativeMatrix{name}" for name in _MATRIX_2), "VK_NV_cooperative_matrix2"),
    Group(1000416000, ("shaderSubgroupRotate", "shaderSubgroupRotateClustered"), "VK_KHR_shader_subgroup_rotate"),
    Group(1000544000, ("shaderExpectAssume",), "VK_KHR_shader_expect_assume"),
    Group(1000528000, ("shaderFloatControls2",), "VK_KHR_shader_float_controls2"),
    Group(1000434000, ("shaderMaximalReconvergence",), "VK_KHR_shader_maximal_reconvergence"),
    Group(
        1000141000,
        ("shaderBFloat16Type", "shaderBFloat16DotProduct", "shaderBFloat16CooperativeMatrix"),
        "VK_KHR_shader_bfloat16",
    ),
)

COMPANIONS = {
    "robustBufferAccess2": "robustBufferAccess",
    "variablePointers": "variablePointersStorageBuffer",
    "vulkanMemoryModel": "vulkanMemoryModelDeviceScope",
    "VK_EXT_shader_atomic_float2": "VK_EXT_shader_atomic_float",
    "VK_NV_cooperative_matrix2": "VK_KHR_cooperative_matrix",
    "VK_KHR_cooperative_matrix": "VK_KHR_vulkan_memory_model",
    "VK_KHR_shader_float_controls2": "VK_KHR_shader_float_controls",
    "VK_KHR_spirv_1_4": "VK_KHR_shader_float_controls",
}
"""What Vulkan wants enabled together with a feature or an extension."""


class Chain:
    """Linked feature structures, to ask a device or to create one. The first is `VkPhysicalDeviceFeatures2`."""

    def __init__(self, groups: Sequence[Group], enabled: Collection[str] = ()) -> None:
        header = ffi.sizeof("VkBaseOutStructure") // 4
        self._words = [ffi.new("uint32_t[]", header + len(group.names) + 1) for group in groups]
        self._flags = [
            (name, words, header + place)
            for group, words in zip(groups, self._words, strict=True)
            for place, name in enumerate(group.names)
        ]
        for name, words, place in self._flags:
            words[place] = name in enabled
        following = NULL
        for group, words in reversed(list(zip(groups, self._words, strict=True))):
            link = ffi.cast("VkBaseOutStructure *", words)
            link.sType, link.pNext, following = group.structure_type, following, link

    @property
    def head(self) -> Struct:
        return ffi.cast("VkPhysicalDeviceFeatures2 *", self._words[0])

    @property
    def present(self) -> set[str]:
        return {name for name, words, place in self._flags if words[place]}
