// Memory, buffers, images, their views, and samplers. Buffers and images are made so that they can be copied from.
#include <algorithm>

#include "state.h"

namespace {

using Allocator = const VkAllocationCallbacks*;

VkResult AllocateMemory(VkDevice handle, const VkMemoryAllocateInfo* info, Allocator allocator, VkDeviceMemory* made) {
    Lock lock;
    Device& device = device_of(handle);
    VkResult result = NEXT(device, AllocateMemory)(handle, info, allocator, made);
    if (result != VK_SUCCESS) {
        tell(Json::object().add("event", "memory_refused"));
        return result;
    }
    bool local = device.memory.memoryTypes[info->memoryTypeIndex].propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    device.allocations[*made] = {new_serial(), local};
    return result;
}
HOOK(AllocateMemory);

VkResult CreateBuffer(VkDevice handle, const VkBufferCreateInfo* info, Allocator allocator, VkBuffer* made) {
    Lock lock;
    Device& device = device_of(handle);
    VkBufferCreateInfo readable = *info;
    readable.usage |= VK_BUFFER_USAGE_TRANSFER_SRC_BIT;
    constexpr VkStructureType wide_type = VK_STRUCTURE_TYPE_BUFFER_USAGE_FLAGS_2_CREATE_INFO;
    VkBufferUsageFlags2CreateInfo wide;
    if (auto* given = find_in_chain<VkBufferUsageFlags2CreateInfo>(info->pNext, wide_type);
        given && given == info->pNext) {
        wide = *given;
        wide.usage |= VK_BUFFER_USAGE_2_TRANSFER_SRC_BIT;
        readable.pNext = &wide;
    }
    VkResult result = NEXT(device, CreateBuffer)(handle, &readable, allocator, made);
    if (result == VK_SUCCESS) device.buffers[*made] = std::make_shared<Buffer>(Buffer{*made, info->size, new_serial()});
    return result;
}
HOOK(CreateBuffer);

void DestroyBuffer(VkDevice handle, VkBuffer destroyed, Allocator allocator) {
    Lock lock;
    Device& device = device_of(handle);
    if (auto buffer = look_up(device.buffers, destroyed);
        buffer && look_up(device.addresses, buffer->address) == buffer) {
        device.addresses.erase(buffer->address);
    }
    device.buffers.erase(destroyed);
    NEXT(device, DestroyBuffer)(handle, destroyed, allocator);
}
HOOK(DestroyBuffer);

void place(Device& device, VkBuffer handle, VkDeviceMemory memory, VkDeviceSize offset) {
    if (auto buffer = look_up(device.buffers, handle)) {
        Allocation allocation = look_up(device.allocations, memory);
        buffer->memory = allocation.serial;
        buffer->memory_offset = offset;
        buffer->local = allocation.local;
    }
}

VkResult BindBufferMemory(VkDevice handle, VkBuffer buffer, VkDeviceMemory memory, VkDeviceSize offset) {
    Lock lock;
    Device& device = device_of(handle);
    place(device, buffer, memory, offset);
    return NEXT(device, BindBufferMemory)(handle, buffer, memory, offset);
}
HOOK(BindBufferMemory);

VkResult BindBufferMemory2(VkDevice handle, uint32_t count, const VkBindBufferMemoryInfo* infos) {
    Lock lock;
    Device& device = device_of(handle);
    for (auto* info = infos; info != infos + count; info++)
        place(device, info->buffer, info->memory, info->memoryOffset);
    return NEXT(device, BindBufferMemory2)(handle, count, infos);
}
HOOK(BindBufferMemory2);

VkDeviceAddress GetBufferDeviceAddress(VkDevice handle, const VkBufferDeviceAddressInfo* info) {
    Lock lock;
    Device& device = device_of(handle);
    VkDeviceAddress address = NEXT(device, GetBufferDeviceAddress)(handle, info);
    if (auto buffer = look_up(device.buffers, info->buffer)) device.addresses[buffer->address = address] = buffer;
    return address;
}
HOOK(GetBufferDeviceAddress);

VkResult CreateBufferView(VkDevice handle, const VkBufferViewCreateInfo* info, Allocator allocator,
                          VkBufferView* made) {
    Lock lock;
    Device& device = device_of(handle);
    VkResult result = NEXT(device, CreateBufferView)(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    device.buffer_views[*made] = {look_up(device.buffers, info->buffer), info->offset, info->range, info->format};
    return result;
}
HOOK(CreateBufferView);

VkResult CreateImage(VkDevice handle, const VkImageCreateInfo* info, Allocator allocator, VkImage* made) {
    Lock lock;
    Device& device = device_of(handle);
    VkImageCreateInfo readable = *info;
    bool bindable = info->usage & (VK_IMAGE_USAGE_STORAGE_BIT | VK_IMAGE_USAGE_SAMPLED_BIT);
    if (bindable) readable.usage |= VK_IMAGE_USAGE_TRANSFER_SRC_BIT;
    VkResult result = NEXT(device, CreateImage)(handle, &readable, allocator, made);
    if (result != VK_SUCCESS) return result;
    device.images.erase(*made);
    if (bindable && info->samples == VK_SAMPLE_COUNT_1_BIT) device.images[*made] = {*made, info->extent, {}};
    return result;
}
HOOK(CreateImage);

bool is_plain(const VkImageViewCreateInfo& info) {
    auto [red, green, blue, alpha] = info.components;
    auto keeps = [](VkComponentSwizzle given, VkComponentSwizzle own) { return !given || given == own; };
    const VkImageSubresourceRange& range = info.subresourceRange;
    return range.aspectMask == VK_IMAGE_ASPECT_COLOR_BIT &&
           (range.levelCount == 1 || range.levelCount == VK_REMAINING_MIP_LEVELS) &&
           keeps(red, VK_COMPONENT_SWIZZLE_R) && keeps(green, VK_COMPONENT_SWIZZLE_G) &&
           keeps(blue, VK_COMPONENT_SWIZZLE_B) && keeps(alpha, VK_COMPONENT_SWIZZLE_A);
}

VkResult CreateImageView(VkDevice handle, const VkImageViewCreateInfo* info, Allocator allocator, VkImageView* made) {
    Lock lock;
    Device& device = device_of(handle);
    VkResult result = NEXT(device, CreateImageView)(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    uint32_t level = info->subresourceRange.baseMipLevel, layer = info->subresourceRange.baseArrayLayer;
    ImageView view{info->image, {VK_IMAGE_ASPECT_COLOR_BIT, level, layer, 1}, info->format, {}, 0, 0};
    if (auto found = device.images.find(info->image); found != device.images.end() && is_plain(*info)) {
        Image& image = found->second;
        auto shrunk = [&](uint32_t side) { return std::max(side >> level, 1u); };
        view.extent = {shrunk(image.extent.width), shrunk(image.extent.height), shrunk(image.extent.depth)};
        view.serial = image.serials.try_emplace({level, layer}, new_serial()).first->second;
        if (info->viewType == VK_IMAGE_VIEW_TYPE_2D && image.extent.depth == 1) view.dimensions = 2;
        if (info->viewType == VK_IMAGE_VIEW_TYPE_3D) view.dimensions = 3;
    }
    device.image_views[*made] = std::make_shared<ImageView>(view);
    return result;
}
HOOK(CreateImageView);

void DestroyImageView(VkDevice handle, VkImageView view, Allocator allocator) {
    Lock lock;
    Device& device = device_of(handle);
    device.image_views.erase(view);
    NEXT(device, DestroyImageView)(handle, view, allocator);
}
HOOK(DestroyImageView);

VkResult CreateSampler(VkDevice handle, const VkSamplerCreateInfo* info, Allocator allocator, VkSampler* made) {
    Lock lock;
    Device& device = device_of(handle);
    VkResult result = NEXT(device, CreateSampler)(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    Json sampler = Json::object();
    sampler.add("filters", Json::array().add(info->magFilter).add(info->minFilter));
    sampler.add("address_modes", Json::array().add(info->addressModeU).add(info->addressModeV).add(info->addressModeW));
    sampler.add("border", info->borderColor).add("unnormalised", info->unnormalizedCoordinates);
    device.samplers[*made] = std::make_shared<Json>(sampler);
    return result;
}
HOOK(CreateSampler);

}  // namespace
