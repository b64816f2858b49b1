// Instances and devices: which device the program sees, and what it enables there.
#include <algorithm>
#include <cstring>

#include "state.h"

namespace {

// Returns the loader's link to the next layer. The protocol has each layer advance it in place.
template <class Link>
Link* loader_link(const void* chain, VkStructureType type) {
    auto* link = find_in_chain<Link>(chain, type);
    while (link && link->function != VK_LAYER_LINK_INFO) link = find_in_chain<Link>(link->pNext, type);
    return const_cast<Link*>(link);
}

VkResult CreateInstance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator, VkInstance* made) {
    auto* link = loader_link<VkLayerInstanceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
    if (!link) return VK_ERROR_INITIALIZATION_FAILED;
    auto get_address = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    auto create = reinterpret_cast<PFN_vkCreateInstance>(get_address(nullptr, "vkCreateInstance"));
    VkResult result = create(info, allocator, made);
    if (result != VK_SUCCESS) return result;
    Lock lock;
    uint32_t declared = info->pApplicationInfo ? info->pApplicationInfo->apiVersion : 0;
    (instance_of(*made) = {{}, *made, get_address, std::max(declared, VK_API_VERSION_1_0)}).find_commands();
    return result;
}
HOOK(CreateInstance);

void DestroyInstance(VkInstance handle, const VkAllocationCallbacks* allocator) {
    if (!handle) return;
    Lock lock;
    auto destroy = NEXT(instance_of(handle), DestroyInstance);
    forget_instance(handle);
    destroy(handle, allocator);
}
HOOK(DestroyInstance);

Json identity(Instance& instance, VkPhysicalDevice physical) {
    VkPhysicalDevicePCIBusInfoPropertiesEXT bus{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT};
    VkPhysicalDeviceDriverProperties driver{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES, &bus};
    VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &driver};
    bus.pciBus = UINT32_MAX;
    if (instance.api_version >= VK_API_VERSION_1_1) {
        NEXT(instance, GetPhysicalDeviceProperties2)(physical, &all);
    } else {
        NEXT(instance, GetPhysicalDeviceProperties)(physical, &all.properties);
    }
    Json found = Json::object();
    found.add("name", all.properties.deviceName).add("driver_id", driver.driverID);
    found.add("driver_version", all.properties.driverVersion).add("driver_info", driver.driverInfo);
    if (bus.pciBus != UINT32_MAX) {
        found.add("bus", Json::array().add(bus.pciDomain).add(bus.pciBus).add(bus.pciDevice).add(bus.pciFunction));
    }
    return found;
}

// The program sees only the device that is being recorded, however it makes its choice.
VkResult EnumeratePhysicalDevices(VkInstance handle, uint32_t* count, VkPhysicalDevice* listed) {
    Lock lock;
    Instance& instance = instance_of(handle);
    auto enumerate = NEXT(instance, EnumeratePhysicalDevices);
    uint32_t total = 0;
    if (VkResult result = enumerate(handle, &total, nullptr); result < 0) return result;
    std::vector<VkPhysicalDevice> devices(total);
    if (VkResult result = enumerate(handle, &total, devices.data()); result < 0) return result;
    devices.resize(total);
    std::erase_if(devices, [&](VkPhysicalDevice physical) {
        return ask_number(Json::object().add("event", "hide").add("physical", identity(instance, physical)));
    });
    uint32_t shown = devices.size();
    *count = listed ? std::min(*count, shown) : shown;
    if (listed) std::copy_n(devices.begin(), *count, listed);
    return *count < shown ? VK_INCOMPLETE : VK_SUCCESS;
}
HOOK(EnumeratePhysicalDevices);

// Returns how many flags a feature structure has, by seeing how many the driver fills in. So the layer can copy
// structures that are newer than its headers. For any other structure the driver fills in none.
size_t flag_count(Instance& instance, VkPhysicalDevice physical, VkStructureType type) {
    struct {
        VkBaseOutStructure header;
        VkBool32 flags[128];
    } probe{{type, nullptr}, {}};
    memset(probe.flags, 0xFF, sizeof probe.flags);
    VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &probe};
    auto query = NEXT(instance, GetPhysicalDeviceFeatures2KHR);
    if (instance.api_version >= VK_API_VERSION_1_1) query = NEXT(instance, GetPhysicalDeviceFeatures2);
    if (query) query(physical, &features);
    return std::ranges::find_if(probe.flags, [](VkBool32 flag) { return flag > VK_TRUE; }) - probe.flags;
}

// Returns each enabled feature as the type of its structure and its index there.
Json enabled_features(Instance& instance, VkPhysicalDevice physical, const VkDeviceCreateInfo& info) {
    constexpr VkStructureType core = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
    constexpr size_t core_flags = sizeof(VkPhysicalDeviceFeatures) / sizeof(VkBool32);
    Json enabled = Json::array();
    auto add = [&](VkStructureType type, const void* flags, size_t count) {
        for (size_t index = 0; index < count; index++) {
            if (static_cast<const VkBool32*>(flags)[index] == VK_TRUE) enabled.add(Json::array().add(type).add(index));
        }
    };
    if (info.pEnabledFeatures) add(core, info.pEnabledFeatures, core_flags);
    for (auto* link = static_cast<const VkBaseInStructure*>(info.pNext); link; link = link->pNext) {
        if (link->sType == VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO) continue;
        add(link->sType, link + 1, link->sType == core ? core_flags : flag_count(instance, physical, link->sType));
    }
    return enabled;
}

VkResult CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo* info, const VkAllocationCallbacks* allocator,
                      VkDevice* made) {
    auto* link = loader_link<VkLayerDeviceCreateInfo>(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
    if (!link) return VK_ERROR_INITIALIZATION_FAILED;
    const VkLayerDeviceLink next = *link->u.pLayerInfo;
    link->u.pLayerInfo = next.pNext;
    Lock lock;
    Instance& instance = instance_of(physical);
    Json features = enabled_features(instance, physical, *info);
    auto create = next.pfnNextGetInstanceProcAddr(instance.handle, "vkCreateDevice");
    VkResult result = reinterpret_cast<PFN_vkCreateDevice>(create)(physical, info, allocator, made);
    if (result != VK_SUCCESS) return result;

    Device& device = device_of(*made);
    device.handle = *made;
    device.instance = &instance;
    device.get_address = next.pfnNextGetDeviceProcAddr;
    device.find_commands();
    device.serial = new_serial();
    NEXT(instance, GetPhysicalDeviceMemoryProperties)(physical, &device.memory);
    Json extensions = Json::array();
    for (uint32_t index = 0; index < info->enabledExtensionCount; index++) {
        extensions.add(info->ppEnabledExtensionNames[index]);
    }
    Json message = Json::object();
    message.add("event", "device").add("serial", device.serial).add("physical", identity(instance, physical));
    tell(message.add("api_version", instance.api_version).add("features", features).add("extensions", extensions));
    return result;
}
HOOK(CreateDevice);

void DestroyDevice(VkDevice handle, const VkAllocationCallbacks* allocator) {
    if (!handle) return;
    Lock lock;
    Device& device = device_of(handle);
    deliver(device, UINT64_MAX);
    device.command_buffers.clear();  // Their snapshots are freed through the device.
    device.blocks.clear();
    auto destroy = NEXT(device, DestroyDevice);
    forget_device(handle);
    destroy(handle, allocator);
}
HOOK(DestroyDevice);

void GetDeviceQueue(VkDevice handle, uint32_t family, uint32_t index, VkQueue* queue) {
    Lock lock;
    Device& device = device_of(handle);
    NEXT(device, GetDeviceQueue)(handle, family, index, queue);
    device.families[*queue] = family;
}
HOOK(GetDeviceQueue);

void GetDeviceQueue2(VkDevice handle, const VkDeviceQueueInfo2* info, VkQueue* queue) {
    Lock lock;
    Device& device = device_of(handle);
    NEXT(device, GetDeviceQueue2)(handle, info, queue);
    device.families[*queue] = info->queueFamilyIndex;
}
HOOK(GetDeviceQueue2);

}  // namespace
