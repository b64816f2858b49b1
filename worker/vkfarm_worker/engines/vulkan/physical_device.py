"""This module wraps a Vulkan instance and the properties of its physical devices."""

from functools import cached_property

from vkfarm.spirv.registry import FeatureStructure, Version
from vkfarm_worker.engines.interface import EngineError
from vkfarm_worker.engines.vulkan.api import NULL, Handle, Struct, call, fetch, listing, text, vk
from vkfarm_worker.engines.vulkan.features import FeatureChain, available_structures

NEWEST = (1, 4)
USUAL = (1, 3)
"""An instance declares this unless a plan asks for more. NVIDIA compiles alike for 1.1 (kp's) to 1.3, but not 1.4."""


class PhysicalDevice:
    def __init__(self, instance: Handle, handle: Handle) -> None:
        self.instance = instance
        self.handle = handle
        self.properties = fetch("VkPhysicalDeviceProperties", "vkGetPhysicalDeviceProperties", handle)
        self.limits = self.properties.limits
        self.name = text(self.properties.deviceName)
        self.software: bool = self.properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        self.integrated: bool = self.properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU
        self.discrete: bool = self.properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
        packed = self.properties.apiVersion
        self.version: Version = min((packed >> 22 & 0x7F, packed >> 12 & 0x3FF), NEWEST)

    @cached_property
    def extensions(self) -> set[str]:
        found = listing("VkExtensionProperties", "vkEnumerateDeviceExtensionProperties", self.handle, NULL)
        return {text(extension.extensionName) for extension in found}

    @cached_property
    def structures(self) -> list[FeatureStructure]:
        return available_structures(self.version, self.extensions)

    @cached_property
    def features(self) -> set[str]:
        chain = FeatureChain(self.structures)
        call("vkGetPhysicalDeviceFeatures2", self.handle, chain.head)
        # Descriptors are never updated after binding, and those features can forbid robust access.
        return {name for name in chain.present if not name.endswith("UpdateAfterBind")}

    @cached_property
    def memory(self) -> Struct:
        return fetch("VkPhysicalDeviceMemoryProperties", "vkGetPhysicalDeviceMemoryProperties", self.handle)

    @cached_property
    def _families(self) -> Struct:
        return listing("VkQueueFamilyProperties", "vkGetPhysicalDeviceQueueFamilyProperties", self.handle)

    @cached_property
    def compute_families(self) -> dict[int, int]:
        """Return the valid bits of a timestamp on each queue family that can compute."""
        return {
            index: int(family.timestampValidBits)
            for index, family in enumerate(self._families)
            if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT
        }

    def draws(self, family: int) -> bool:
        return bool(self._families[family].queueFlags & vk.VK_QUEUE_GRAPHICS_BIT)

    @cached_property
    def queue_family(self) -> int:
        """Return a compute family with timestamps, and if possible one that the desktop cannot be drawing on."""
        if not self.compute_families:
            raise EngineError(f"{self.name} has no compute queue")
        return min(self.compute_families, key=lambda family: (self.compute_families[family] == 0, self.draws(family)))

    @property
    def timestamp_bits(self) -> int:
        return self.compute_families[self.queue_family]

    @cached_property
    def local_bytes(self) -> int:
        """Return the size of the largest heap of the device's own memory."""
        heaps = self.memory.memoryHeaps[0 : self.memory.memoryHeapCount]
        return int(max(heap.size for heap in heaps if heap.flags & vk.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT))

    def details(self, stem: str) -> Struct:
        """Return one of the structures that extend `VkPhysicalDeviceProperties2`, such as `SubgroupProperties`."""
        details = getattr(vk, f"VkPhysicalDevice{stem}")()
        call("vkGetPhysicalDeviceProperties2", self.handle, vk.VkPhysicalDeviceProperties2(pNext=details))
        return details

    def microseconds(self, start: int, end: int, family: int | None = None) -> float:
        """Return the time between two timestamps, which may have wrapped."""
        bits = self.timestamp_bits if family is None else self.compute_families[family]
        return float((end - start) % (1 << bits) * self.limits.timestampPeriod / 1000)


class VulkanInstance:
    def __init__(self, declared: Version = USUAL) -> None:
        application = vk.VkApplicationInfo(pApplicationName="vkfarm", apiVersion=declared[0] << 22 | declared[1] << 12)
        self._handle = fetch(
            "VkInstance", "vkCreateInstance", vk.VkInstanceCreateInfo(pApplicationInfo=application), NULL
        )

    def devices(self) -> list[PhysicalDevice]:
        handles = listing("VkPhysicalDevice", "vkEnumeratePhysicalDevices", self._handle)
        return [PhysicalDevice(self._handle, handle) for handle in handles]

    def close(self) -> None:
        call("vkDestroyInstance", self._handle, NULL)
        self._handle = NULL
