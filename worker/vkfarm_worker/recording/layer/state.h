// What the layer remembers of a program's Vulkan objects, and how a hook reaches the next layer.
#pragma once

#include <vulkan/vulkan.h>
#include <vulkan/vk_layer.h>

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "channel.h"

// One lock guards all state and the channel. Hooks release it before a call that may wait for long.
struct Lock : std::unique_lock<std::recursive_mutex> {
    Lock();
};

// Returns a number that nothing else in this process has.
uint64_t new_serial();

struct Buffer {
    VkBuffer handle;
    VkDeviceSize size;
    uint64_t memory;  // The serial of its allocation, so that two buffers on the same bytes are seen to alias.
    VkDeviceSize memory_offset = 0;
    bool local = true;
    VkDeviceAddress address = 0;
    uint64_t serial = new_serial();  // It tells the buffer from an earlier one that lay in the same place.
};

struct Allocation {
    uint64_t serial;
    bool local;
};

struct Image {
    VkImage handle;
    VkExtent3D extent;
    std::map<std::pair<uint32_t, uint32_t>, uint64_t> serials;  // By mip level and layer.
};

struct ImageView {
    VkImage image;
    VkImageSubresourceLayers subresource;
    VkFormat format;
    VkExtent3D extent;
    uint32_t dimensions;  // 0 unless it is a plain view of one 2D or 3D colour subresource.
    uint64_t serial;
};

struct BufferView {
    std::weak_ptr<Buffer> buffer;
    VkDeviceSize offset, size;
    VkFormat format;
};

// One array element of a binding. Its weak pointers expire when the program destroys what it names.
struct Descriptor {
    VkDescriptorType type;
    BufferView range{};
    std::weak_ptr<ImageView> view{};
    VkImageLayout layout = VK_IMAGE_LAYOUT_GENERAL;
    std::shared_ptr<Json> sampler{};
};

struct LayoutBinding {
    VkDescriptorType type;
    uint32_t count;
    std::vector<std::shared_ptr<Json>> immutable_samplers;
};
using SetLayout = std::map<uint32_t, LayoutBinding>;
using Slot = std::pair<uint32_t, uint32_t>;  // A binding and an array element.

struct DescriptorSet {
    SetLayout layout;
    VkDescriptorPool pool;  // Null for pushed descriptors.
    std::map<Slot, Descriptor> descriptors{};
};

struct BoundSet {
    std::shared_ptr<DescriptorSet> set;
    std::map<Slot, uint32_t> dynamic_offsets{};
};

struct Module {
    std::shared_ptr<std::vector<char>> code;
    std::string name{};
};

struct Pipeline {
    Module module;
    Json description;
    uint64_t serial = 0;  // 0 until the recorder has been told of it. The rest is the recorder's answer.
    uint64_t push_size = 0;
    Numbers address_offsets{};
    std::vector<std::pair<uint32_t, uint32_t>> bindings{};  // The sets and bindings that its module uses.
};

// Host-visible memory that receives copies of the program's ranges.
struct Block;
struct Slice {
    std::shared_ptr<Block> block;
    VkDeviceSize offset = 0, size = 0;
    const char* bytes() const;
};

struct SavedRange {
    uint64_t use;
    Slice before, after;
};

// The copies that surround one dispatch.
struct Snapshot {
    size_t position;  // Among the steps of its command buffer or submission.
    std::vector<Slice> parameters{};
    std::vector<SavedRange> ranges{};
    bool has_contents = false;
};

// Steps in order. Each is twice its serial, plus one if a barrier comes before it.
struct Work {
    Numbers steps;
    std::vector<Snapshot> snapshots;
    void append(const Work& later);
};

struct Commands {
    VkCommandPool pool;
    bool one_time = false;
    bool after_barrier = true;
    std::optional<uint64_t> line{};
    std::shared_ptr<Pipeline> pipeline{};
    std::map<uint32_t, BoundSet> sets{};
    std::vector<char> push{};
    std::vector<std::string> labels{};
    Slice spare{};
    Work work{};
};

struct Submission {
    uint64_t line;
    uint32_t family;
    uint64_t thread;
    Work work;
    VkFence fence;  // Null if there is no snapshot to wait for.
};

template <class Handle, class Value>
using Shared = std::unordered_map<Handle, std::shared_ptr<Value>>;

template <class Table, class Key>
typename Table::mapped_type look_up(const Table& table, Key key) {
    auto found = table.find(key);
    return found == table.end() ? typename Table::mapped_type{} : found->second;
}

// Every command that the layer calls has a place in a table, which is filled when an instance or a device is made.
// Looking one up later, under the layer's lock, could deadlock with a thread that holds the loader's lock.
template <size_t Length>
struct CommandName {
    char text[Length];
    constexpr CommandName(const char (&given)[Length]) { std::copy_n(given, Length, text); }
};

template <class Owner>
struct CommandTable {
    static std::vector<const char*>& names() {
        static auto* known = new std::vector<const char*>;
        return *known;
    }
    template <CommandName name>
    static inline const size_t place = (names().push_back(name.text), names().size() - 1);

    std::vector<PFN_vkVoidFunction> commands;
    template <CommandName name>
    PFN_vkVoidFunction next() const {
        return commands[place<name>];
    }
};

struct Instance : CommandTable<Instance> {
    VkInstance handle;
    PFN_vkGetInstanceProcAddr get_address;
    uint32_t api_version;
    void find_commands();
};

struct Device : CommandTable<Device> {
    VkDevice handle;
    Instance* instance;
    PFN_vkGetDeviceProcAddr get_address;
    uint64_t serial;
    VkPhysicalDeviceMemoryProperties memory;
    void find_commands();

    std::unordered_map<VkQueue, uint32_t> families;
    std::unordered_map<VkDeviceMemory, Allocation> allocations;
    Shared<VkBuffer, Buffer> buffers;
    std::map<VkDeviceAddress, std::shared_ptr<Buffer>> addresses;
    std::unordered_map<VkBufferView, BufferView> buffer_views;
    std::unordered_map<VkImage, Image> images;
    Shared<VkImageView, ImageView> image_views;
    Shared<VkSampler, Json> samplers;
    std::unordered_map<VkDescriptorSetLayout, SetLayout> set_layouts;
    std::unordered_map<VkPipelineLayout, std::vector<SetLayout>> pipeline_layouts;
    Shared<VkDescriptorSet, DescriptorSet> sets;
    std::unordered_map<VkDescriptorUpdateTemplate, std::vector<VkDescriptorUpdateTemplateEntry>> templates;
    std::unordered_map<VkShaderModule, Module> modules;
    Shared<VkPipeline, Pipeline> pipelines;
    std::unordered_map<VkCommandBuffer, Commands> command_buffers;
    std::unordered_map<std::string, uint64_t> steps;  // Their serials, by their descriptions.
    std::unordered_map<uint64_t, uint64_t> declined;  // For a step, the line in which no snapshot of it is wanted.
    std::deque<Submission> pending;
    std::vector<std::shared_ptr<Block>> blocks;
};

// Any dispatchable handle leads to its instance or its device. Callers hold the lock.
Instance& instance_of(void* dispatchable);
Device& device_of(void* dispatchable);
void forget_instance(void* dispatchable);
void forget_device(void* dispatchable);

#define NEXT(owner, name) reinterpret_cast<PFN_vk##name>((owner).template next<"vk" #name>())

// Registers a function as the layer's version of the command of that name, and of its KHR alias.
struct Hook {
    Hook(const char* name, PFN_vkVoidFunction function);
};
#define HOOK(name) \
    const Hook hook_##name("vk" #name, reinterpret_cast<PFN_vkVoidFunction>(static_cast<PFN_vk##name>(name)))

template <class Structure>
const Structure* find_in_chain(const void* chain, VkStructureType type) {
    auto* link = static_cast<const VkBaseInStructure*>(chain);
    while (link && link->sType != type) link = link->pNext;
    return reinterpret_cast<const Structure*>(link);
}

// What one step binds, reads or writes: a range of a buffer, an image, or neither for a sampler.
struct Use {
    std::shared_ptr<Buffer> buffer{};
    VkDeviceSize offset = 0, size = 0;
    std::shared_ptr<ImageView> view{};
    VkImageLayout layout = VK_IMAGE_LAYOUT_GENERAL;
    bool is_parameter = false;  // A uniform buffer or indirect arguments, whose bytes are part of the work.
};

// pipelines.cpp
void introduce(Device& device, Pipeline& pipeline);

// snapshots.cpp
Snapshot copy_before(Device& device, VkCommandBuffer handle, uint64_t step, const std::vector<Use>& uses);
void copy_after(Device& device, VkCommandBuffer handle, const std::vector<Use>& uses, Snapshot snapshot);

// submissions.cpp
void deliver(Device& device, uint64_t nanoseconds);
