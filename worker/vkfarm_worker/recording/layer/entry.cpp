// The layer's entry point, and the tables through which a call finds its hook and the next layer.
#include "state.h"

namespace {

// These are never destroyed, since a program may still call Vulkan from its own static destructors.
template <class Value>
Value& lasting() {
    static auto* value = new Value;
    return *value;
}
auto& hooks() { return lasting<std::unordered_map<std::string, PFN_vkVoidFunction>>(); }
auto& instances() { return lasting<std::unordered_map<void*, Instance>>(); }
auto& devices() { return lasting<std::unordered_map<void*, Device>>(); }

// The loader gives an instance and its physical devices one dispatch table, and a device and its children another.
void* dispatch_key(void* dispatchable) { return *static_cast<void**>(dispatchable); }

PFN_vkVoidFunction hooked(const char* name, PFN_vkVoidFunction next) {
    PFN_vkVoidFunction hook = look_up(hooks(), name);
    return next && hook ? hook : next;
}

PFN_vkVoidFunction GetDeviceProcAddr(VkDevice handle, const char* name) {
    Lock lock;
    auto get_address = device_of(handle).get_address;
    lock.unlock();
    return hooked(name, get_address(handle, name));
}
HOOK(GetDeviceProcAddr);

PFN_vkVoidFunction GetInstanceProcAddr(VkInstance handle, const char* name) {
    std::string_view wanted = name;
    if (wanted == "vkCreateInstance" || wanted == "vkCreateDevice" || wanted == "vkGetInstanceProcAddr") {
        return look_up(hooks(), name);
    }
    if (!handle) return nullptr;
    Lock lock;
    auto found = instances().find(dispatch_key(handle));
    if (found == instances().end()) return nullptr;
    auto get_address = found->second.get_address;
    lock.unlock();
    return hooked(name, get_address(handle, name));
}
HOOK(GetInstanceProcAddr);

}  // namespace

Lock::Lock() : unique_lock(lasting<std::recursive_mutex>()) {}

uint64_t new_serial() {
    static uint64_t last = 0;
    return ++last;
}

Hook::Hook(const char* name, PFN_vkVoidFunction function) {
    hooks()[name] = function;
    hooks()[std::string(name) + "KHR"] = function;
}

Instance& instance_of(void* dispatchable) { return instances()[dispatch_key(dispatchable)]; }
Device& device_of(void* dispatchable) { return devices()[dispatch_key(dispatchable)]; }
void forget_instance(void* dispatchable) { instances().erase(dispatch_key(dispatchable)); }
void forget_device(void* dispatchable) { devices().erase(dispatch_key(dispatchable)); }

void Instance::find_commands() {
    for (const char* name : names()) commands.push_back(get_address(handle, name));
}

void Device::find_commands() {
    for (const char* name : names()) {
        PFN_vkVoidFunction command = get_address(handle, (std::string(name) + "KHR").c_str());
        if (!command) command = get_address(handle, name);
        if (!command) command = instance->get_address(instance->handle, name);  // As for the debug commands.
        commands.push_back(command);
    }
}

extern "C" __attribute__((visibility("default"))) VkResult
vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface* loader) {
    loader->loaderLayerInterfaceVersion = 2;
    loader->pfnGetInstanceProcAddr = GetInstanceProcAddr;
    loader->pfnGetDeviceProcAddr = GetDeviceProcAddr;
    loader->pfnGetPhysicalDeviceProcAddr = nullptr;
    return VK_SUCCESS;
}
