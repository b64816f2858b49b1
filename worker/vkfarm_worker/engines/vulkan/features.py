"""This module asks a device for its features and enables them, by name and through the registry's structures."""

from collections.abc import Collection, Iterable, Sequence

from vkfarm.spirv.registry import FeatureStructure, Version, registry
from vkfarm_worker.engines.vulkan.api import NULL, Struct, ffi

_MOST_FLAGS = 128
_COMPANIONS = {
    "robustBufferAccess2": "robustBufferAccess",
    "variablePointers": "variablePointersStorageBuffer",
    "vulkanMemoryModel": "vulkanMemoryModelDeviceScope",
    "VK_KHR_cooperative_matrix": "VK_KHR_vulkan_memory_model",
}
"""These must be enabled together too, although the registry lists no dependency between them."""


def available_structures(version: Version, extensions: Collection[str]) -> list[FeatureStructure]:
    """Return the feature structures that a device of this version, with these extensions, understands."""
    found: dict[int, FeatureStructure] = {}
    for structure in registry().structures:
        if structure.since <= version < structure.until and (
            not structure.extension or structure.extension in extensions
        ):
            found.setdefault(structure.structure_type, structure)
    return list(found.values())


def companions(names: Collection[str]) -> set[str]:
    """Return what Vulkan wants enabled together with these features or extensions."""
    dependencies = {needed for name in names for needed in registry().dependencies.get(name, ())}
    return dependencies | {_COMPANIONS[name] for name in names if name in _COMPANIONS}


def named_features(features: Iterable[str], available: Collection[str]) -> set[str]:
    """Replace each `TYPE:INDEX` that the registry knows by its name, or drop it if the engine does not enable that."""
    known = {structure.structure_type: structure.features for structure in registry().structures}
    named = set()
    for feature in features:
        kind, _, index = feature.partition(":")
        if not index or int(kind) not in known:
            named.add(feature)
        else:
            named.update(name for name in known[int(kind)][int(index) :][:1] if name in available)
    return named


def is_unnamed(feature: str) -> bool:
    return ":" in feature


def unnamed_structures(features: Iterable[str]) -> list[FeatureStructure]:
    """Return a roomy structure for each type among the features that have no name."""
    kinds = sorted({int(feature.partition(":")[0]) for feature in filter(is_unnamed, features)})
    return [
        FeatureStructure(structure_type=kind, features=tuple(f"{kind}:{index}" for index in range(_MOST_FLAGS)))
        for kind in kinds
    ]


class FeatureChain:
    """This links feature structures, to query or create a device. The first is `VkPhysicalDeviceFeatures2`."""

    def __init__(self, structures: Sequence[FeatureStructure], enabled: Collection[str] = ()) -> None:
        header = ffi.sizeof("VkBaseOutStructure") // 4
        self._words = [ffi.new("uint32_t[]", header + len(structure.features) + 1) for structure in structures]
        self._flags = [
            (name, words, header + place)
            for structure, words in zip(structures, self._words, strict=True)
            for place, name in enumerate(structure.features)
        ]
        for name, words, place in self._flags:
            words[place] = name in enabled
        following = NULL
        for structure, words in reversed(list(zip(structures, self._words, strict=True))):
            link = ffi.cast("VkBaseOutStructure *", words)
            link.sType, link.pNext, following = structure.structure_type, following, link

    @property
    def head(self) -> Struct:
        return ffi.cast("VkPhysicalDeviceFeatures2 *", self._words[0])

    @property
    def present(self) -> set[str]:
        return {name for name, words, place in self._flags if words[place]}
