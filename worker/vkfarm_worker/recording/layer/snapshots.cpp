// Copies of what a dispatch uses, made by commands that the layer adds before and after it.
#include <algorithm>

#include "state.h"

struct Block {
    Device& device;
    VkBuffer buffer = VK_NULL_HANDLE;
    VkDeviceMemory memory = VK_NULL_HANDLE;
    void* mapped = nullptr;
    VkDeviceSize size = 0;

    explicit Block(Device& owner) : device(owner) {}
    Block(const Block&) = delete;
    ~Block() {
        NEXT(device, DestroyBuffer)(device.handle, buffer, nullptr);
        NEXT(device, FreeMemory)(device.handle, memory, nullptr);
    }
};

const char* Slice::bytes() const { return static_cast<const char*>(block->mapped) + offset; }

namespace {

constexpr VkDeviceSize SHARED_BLOCK = 1 << 20, ALIGNMENT = 64;
// A block may be this many times as large as what it serves for.
constexpr VkDeviceSize ROOMIEST = 8;

// The recorder's answer to whether it wants a step's contents. After `wanted` come three numbers for each range to
// copy: the index of its use, its size, and whether the dispatch may write to it.
enum Answer { not_in_this_line, not_now, wanted };

std::optional<uint32_t> readable_type(const Device& device, uint32_t allowed) {
    constexpr VkMemoryPropertyFlags mapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    for (VkMemoryPropertyFlags wish : {mapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, mapped}) {
        for (uint32_t type = 0; type < device.memory.memoryTypeCount; type++) {
            if (allowed >> type & 1 && (device.memory.memoryTypes[type].propertyFlags & wish) == wish) return type;
        }
    }
    return std::nullopt;
}

// Returns a slice without a block if there is no room.
Slice new_block(Device& device, VkDeviceSize size) {
    auto block = std::make_shared<Block>(device);
    VkBufferCreateInfo info{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, nullptr, 0, size, VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    VkBuffer buffer;
    if (NEXT(device, CreateBuffer)(device.handle, &info, nullptr, &buffer) != VK_SUCCESS) return {};
    block->buffer = buffer;
    VkMemoryRequirements needs;
    NEXT(device, GetBufferMemoryRequirements)(device.handle, buffer, &needs);
    std::optional<uint32_t> type = readable_type(device, needs.memoryTypeBits);
    VkMemoryAllocateInfo allocation{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size, type.value_or(0)};
    VkDeviceMemory memory;
    if (!type || NEXT(device, AllocateMemory)(device.handle, &allocation, nullptr, &memory) != VK_SUCCESS) return {};
    block->memory = memory;
    if (NEXT(device, BindBufferMemory)(device.handle, buffer, memory, 0) != VK_SUCCESS) return {};
    if (NEXT(device, MapMemory)(device.handle, memory, 0, VK_WHOLE_SIZE, 0, &block->mapped) != VK_SUCCESS) return {};
    block->size = size;
    device.blocks.push_back(block);
    return {block, 0, size};
}

// Pinning memory takes longer than all else in a snapshot, so a block that nothing refers to any more serves again.
// A new block takes the place of the idle ones that are smaller, which bounds what the layer holds.
Slice take_block(Device& device, VkDeviceSize size) {
    const std::shared_ptr<Block>* best = nullptr;
    for (const auto& block : device.blocks) {
        bool fits = block.use_count() == 1 && block->size >= size && block->size / ROOMIEST <= size;
        if (fits && (!best || block->size < (*best)->size)) best = &block;
    }
    if (best) return {*best, 0, size};
    std::erase_if(device.blocks, [&](const auto& block) { return block.use_count() == 1 && block->size < size; });
    return new_block(device, size);
}

Slice reserve(Device& device, Commands& commands, VkDeviceSize size) {
    if (size > SHARED_BLOCK / 4) return take_block(device, size);
    VkDeviceSize padded = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    Slice& spare = commands.spare;
    if (spare.size < padded) spare = take_block(device, SHARED_BLOCK);
    Slice taken{spare.block, spare.offset, size};
    if (spare.block) spare = {spare.block, spare.offset + padded, spare.size - padded};
    return taken;
}

void barrier(Device& device, VkCommandBuffer handle, const VkImageMemoryBarrier* image = nullptr) {
    VkMemoryBarrier memory{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_MEMORY_WRITE_BIT,
                           VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
    constexpr VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    NEXT(device, CmdPipelineBarrier)(handle, all, all | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &memory, 0, nullptr,
                                     image ? 1 : 0, image);
}

void change_layout(Device& device, VkCommandBuffer handle, const ImageView& view, VkImageLayout from,
                   VkImageLayout to) {
    if (from == to) return;
    auto [aspect, level, layer, layers] = view.subresource;
    VkImageMemoryBarrier change{VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
                                nullptr,
                                VK_ACCESS_MEMORY_WRITE_BIT,
                                VK_ACCESS_MEMORY_READ_BIT,
                                from,
                                to,
                                VK_QUEUE_FAMILY_IGNORED,
                                VK_QUEUE_FAMILY_IGNORED,
                                view.image,
                                {aspect, level, 1, layer, layers}};
    barrier(device, handle, &change);
}

void copy(Device& device, VkCommandBuffer handle, const Use& use, const Slice& target) {
    if (use.buffer) {
        VkBufferCopy region{use.offset, target.offset, target.size};
        NEXT(device, CmdCopyBuffer)(handle, use.buffer->handle, target.block->buffer, 1, &region);
        return;
    }
    VkBufferImageCopy region{target.offset, 0, 0, use.view->subresource, {}, use.view->extent};
    change_layout(device, handle, *use.view, use.layout, VK_IMAGE_LAYOUT_GENERAL);
    NEXT(device, CmdCopyImageToBuffer)(handle, use.view->image, VK_IMAGE_LAYOUT_GENERAL, target.block->buffer, 1,
                                       &region);
    change_layout(device, handle, *use.view, VK_IMAGE_LAYOUT_GENERAL, use.layout);
}

Numbers ask_for_contents(Device& device, Commands& commands, uint64_t step) {
    if (!commands.line) commands.line = current_line();
    if (auto found = device.declined.find(step); found != device.declined.end() && found->second == *commands.line) {
        return {not_in_this_line};
    }
    Numbers answer = ask(Json::object().add("event", "dispatch").add("step", step).add("line", *commands.line));
    if (answer.empty()) answer = {not_in_this_line};
    if (answer[0] == not_in_this_line) device.declined[step] = *commands.line;
    return answer;
}

bool reserve_ranges(Device& device, Commands& commands, const Numbers& answer, size_t use_count, Snapshot& snapshot) {
    for (size_t index = 1; index + 2 < answer.size(); index += 3) {
        uint64_t use = answer[index], size = answer[index + 1], written = answer[index + 2];
        SavedRange range{use, reserve(device, commands, size), written ? reserve(device, commands, size) : Slice{}};
        if (use >= use_count || !range.before.block || (written && !range.after.block)) return false;
        snapshot.ranges.push_back(range);
    }
    return true;
}

}  // namespace

Snapshot copy_before(Device& device, VkCommandBuffer handle, uint64_t step, const std::vector<Use>& uses) {
    Commands& commands = device.command_buffers[handle];
    Snapshot snapshot{commands.work.steps.size() - 1};
    Numbers answer = ask_for_contents(device, commands, step);
    snapshot.has_contents = answer[0] == wanted && reserve_ranges(device, commands, answer, uses.size(), snapshot);
    if (!snapshot.has_contents) snapshot.ranges.clear();
    if (!snapshot.has_contents && std::ranges::none_of(uses, &Use::is_parameter)) return snapshot;
    barrier(device, handle);
    for (const Use& use : uses) {
        if (!use.is_parameter) continue;
        if (Slice slice = reserve(device, commands, use.size); slice.block) {
            copy(device, handle, use, slice);
            snapshot.parameters.push_back(slice);
        }
    }
    for (const SavedRange& range : snapshot.ranges) copy(device, handle, uses[range.use], range.before);
    barrier(device, handle);
    return snapshot;
}

void copy_after(Device& device, VkCommandBuffer handle, const std::vector<Use>& uses, Snapshot snapshot) {
    if (snapshot.has_contents) {
        barrier(device, handle);
        for (const SavedRange& range : snapshot.ranges) {
            if (range.after.block) copy(device, handle, uses[range.use], range.after);
        }
        barrier(device, handle);
    }
    if (snapshot.has_contents || !snapshot.parameters.empty()) {
        device.command_buffers[handle].work.snapshots.push_back(std::move(snapshot));
    }
}
