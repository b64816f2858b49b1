// Descriptor sets: their layouts, every way of writing to them, and their binding in a command buffer.
#include "state.h"

namespace {

using Allocator = const VkAllocationCallbacks*;

// Moves a slot that lies past the end of its binding on to the next binding, as Vulkan does in an update.
bool settle(const SetLayout& layout, Slot& slot) {
    for (auto binding = layout.lower_bound(slot.first); binding != layout.end(); ++binding) {
        slot.first = binding->first;
        if (slot.second < binding->second.count) return true;
        slot.second -= binding->second.count;
    }
    return false;
}

enum class Source { buffer, buffer_view, image, other };

Source source_of(VkDescriptorType type) {
    if (type <= VK_DESCRIPTOR_TYPE_STORAGE_IMAGE) return Source::image;
    if (type <= VK_DESCRIPTOR_TYPE_STORAGE_TEXEL_BUFFER) return Source::buffer_view;
    return type <= VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC ? Source::buffer : Source::other;
}

Descriptor read_descriptor(Device& device, VkDescriptorType type, const void* data) {
    Descriptor descriptor{type};
    if (source_of(type) == Source::buffer) {
        auto* info = static_cast<const VkDescriptorBufferInfo*>(data);
        descriptor.range = {look_up(device.buffers, info->buffer), info->offset, info->range, VK_FORMAT_UNDEFINED};
    } else if (source_of(type) == Source::buffer_view) {
        descriptor.range = look_up(device.buffer_views, *static_cast<const VkBufferView*>(data));
    } else {
        auto* info = static_cast<const VkDescriptorImageInfo*>(data);
        if (type <= VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER)
            descriptor.sampler = look_up(device.samplers, info->sampler);
        if (type != VK_DESCRIPTOR_TYPE_SAMPLER) {
            descriptor.view = look_up(device.image_views, info->imageView);
            descriptor.layout = info->imageLayout;
        }
    }
    return descriptor;
}

// Every kind of update comes down to a template's entry.
void update(Device& device, DescriptorSet& set, const VkDescriptorUpdateTemplateEntry& entry, const void* data) {
    if (source_of(entry.descriptorType) == Source::other) return;
    Slot slot{entry.dstBinding, entry.dstArrayElement};
    for (uint32_t index = 0; index < entry.descriptorCount && settle(set.layout, slot); index++, slot.second++) {
        auto* item = static_cast<const char*>(data) + entry.offset + index * entry.stride;
        Descriptor& descriptor = set.descriptors[slot] = read_descriptor(device, entry.descriptorType, item);
        auto& immutable = set.layout[slot.first].immutable_samplers;
        if (!immutable.empty()) descriptor.sampler = immutable[slot.second];
    }
}

void write(Device& device, DescriptorSet& set, const VkWriteDescriptorSet& write) {
    auto from = [&](const auto* items) {
        VkDescriptorUpdateTemplateEntry entry{
            write.dstBinding, write.dstArrayElement, write.descriptorCount, write.descriptorType, 0, sizeof *items};
        update(device, set, entry, items);
    };
    if (source_of(write.descriptorType) == Source::buffer) from(write.pBufferInfo);
    if (source_of(write.descriptorType) == Source::buffer_view) from(write.pTexelBufferView);
    if (source_of(write.descriptorType) == Source::image) from(write.pImageInfo);
}

void copy(Device& device, const VkCopyDescriptorSet& copy) {
    auto source = look_up(device.sets, copy.srcSet), target = look_up(device.sets, copy.dstSet);
    if (!source || !target) return;
    Slot from{copy.srcBinding, copy.srcArrayElement}, to{copy.dstBinding, copy.dstArrayElement};
    for (uint32_t index = 0; index < copy.descriptorCount; index++, from.second++, to.second++) {
        if (!settle(source->layout, from) || !settle(target->layout, to)) return;
        if (source->descriptors.contains(from)) target->descriptors[to] = source->descriptors[from];
    }
}

// An immutable sampler that stands alone is never written, so it is there from the start.
std::shared_ptr<DescriptorSet> new_set(const SetLayout& layout, VkDescriptorPool pool) {
    auto set = std::make_shared<DescriptorSet>(DescriptorSet{layout, pool});
    for (auto& [number, binding] : layout) {
        if (binding.type != VK_DESCRIPTOR_TYPE_SAMPLER) continue;
        for (uint32_t element = 0; element < binding.immutable_samplers.size(); element++) {
            (set->descriptors[{number, element}] = {binding.type}).sampler = binding.immutable_samplers[element];
        }
    }
    return set;
}

VkResult CreateDescriptorSetLayout(VkDevice handle, const VkDescriptorSetLayoutCreateInfo* info, Allocator allocator,
                                   VkDescriptorSetLayout* made) {
    Lock lock;
    Device& device = device_of(handle);
    VkResult result = NEXT(device, CreateDescriptorSetLayout)(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    SetLayout& layout = device.set_layouts[*made] = {};
    for (auto* given = info->pBindings; given != info->pBindings + info->bindingCount; given++) {
        LayoutBinding& binding = layout[given->binding] = {given->descriptorType, given->descriptorCount, {}};
        if (binding.type > VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER || !given->pImmutableSamplers) continue;
        for (uint32_t element = 0; element < binding.count; element++) {
            binding.immutable_samplers.push_back(look_up(device.samplers, given->pImmutableSamplers[element]));
        }
    }
    return result;
}
HOOK(CreateDescriptorSetLayout);

VkResult CreatePipelineLayout(VkDevice handle, const VkPipelineLayoutCreateInfo* info, Allocator allocator,
                              VkPipelineLayout* made) {
    Lock lock;
    Device& device = device_of(handle);
    VkResult result = NEXT(device, CreatePipelineLayout)(handle, info, allocator, made);
    if (result != VK_SUCCESS) return result;
    auto& layouts = device.pipeline_layouts[*made] = {};
    for (uint32_t index = 0; index < info->setLayoutCount; index++) {
        layouts.push_back(look_up(device.set_layouts, info->pSetLayouts[index]));
    }
    return result;
}
HOOK(CreatePipelineLayout);

VkResult AllocateDescriptorSets(VkDevice handle, const VkDescriptorSetAllocateInfo* info, VkDescriptorSet* made) {
    Lock lock;
    Device& device = device_of(handle);
    VkResult result = NEXT(device, AllocateDescriptorSets)(handle, info, made);
    for (uint32_t index = 0; result == VK_SUCCESS && index < info->descriptorSetCount; index++) {
        device.sets[made[index]] = new_set(device.set_layouts[info->pSetLayouts[index]], info->descriptorPool);
    }
    return result;
}
HOOK(AllocateDescriptorSets);

void DestroyDescriptorPool(VkDevice handle, VkDescriptorPool pool, Allocator allocator) {
    Lock lock;
    Device& device = device_of(handle);
    std::erase_if(device.sets, [&](auto& entry) { return entry.second->pool == pool; });
    NEXT(device, DestroyDescriptorPool)(handle, pool, allocator);
}
HOOK(DestroyDescriptorPool);

void UpdateDescriptorSets(VkDevice handle, uint32_t write_count, const VkWriteDescriptorSet* writes,
                          uint32_t copy_count, const VkCopyDescriptorSet* copies) {
    Lock lock;
    Device& device = device_of(handle);
    for (uint32_t index = 0; index < write_count; index++) {
        if (auto set = look_up(device.sets, writes[index].dstSet)) write(device, *set, writes[index]);
    }
    for (uint32_t index = 0; index < copy_count; index++) copy(device, copies[index]);
    NEXT(device, UpdateDescriptorSets)(handle, write_count, writes, copy_count, copies);
}
HOOK(UpdateDescriptorSets);

VkResult CreateDescriptorUpdateTemplate(VkDevice handle, const VkDescriptorUpdateTemplateCreateInfo* info,
                                        Allocator allocator, VkDescriptorUpdateTemplate* made) {
    Lock lock;
    Device& device = device_of(handle);
    VkResult result = NEXT(device, CreateDescriptorUpdateTemplate)(handle, info, allocator, made);
    auto* entries = info->pDescriptorUpdateEntries;
    if (result == VK_SUCCESS) device.templates[*made].assign(entries, entries + info->descriptorUpdateEntryCount);
    return result;
}
HOOK(CreateDescriptorUpdateTemplate);

void UpdateDescriptorSetWithTemplate(VkDevice handle, VkDescriptorSet target, VkDescriptorUpdateTemplate pattern,
                                     const void* data) {
    Lock lock;
    Device& device = device_of(handle);
    if (auto set = look_up(device.sets, target)) {
        for (auto& entry : device.templates[pattern]) update(device, *set, entry, data);
    }
    NEXT(device, UpdateDescriptorSetWithTemplate)(handle, target, pattern, data);
}
HOOK(UpdateDescriptorSetWithTemplate);

void bind(Device& device, VkCommandBuffer commands, uint32_t first, uint32_t count, const VkDescriptorSet* sets,
          uint32_t offset_count, const uint32_t* offsets) {
    uint32_t taken = 0;
    for (uint32_t index = 0; index < count; index++) {
        BoundSet& bound = device.command_buffers[commands].sets[first + index] = {look_up(device.sets, sets[index])};
        if (!bound.set) continue;
        for (auto& [number, binding] : bound.set->layout) {
            bool dynamic = binding.type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC ||
                           binding.type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER_DYNAMIC;
            for (uint32_t element = 0; dynamic && element < binding.count && taken < offset_count; element++) {
                bound.dynamic_offsets[{number, element}] = offsets[taken++];
            }
        }
    }
}

void CmdBindDescriptorSets(VkCommandBuffer commands, VkPipelineBindPoint point, VkPipelineLayout layout, uint32_t first,
                           uint32_t count, const VkDescriptorSet* sets, uint32_t offset_count,
                           const uint32_t* offsets) {
    Lock lock;
    Device& device = device_of(commands);
    if (point == VK_PIPELINE_BIND_POINT_COMPUTE) bind(device, commands, first, count, sets, offset_count, offsets);
    NEXT(device, CmdBindDescriptorSets)(commands, point, layout, first, count, sets, offset_count, offsets);
}
HOOK(CmdBindDescriptorSets);

void CmdBindDescriptorSets2(VkCommandBuffer commands, const VkBindDescriptorSetsInfo* info) {
    Lock lock;
    Device& device = device_of(commands);
    if (info->stageFlags & VK_SHADER_STAGE_COMPUTE_BIT) {
        bind(device, commands, info->firstSet, info->descriptorSetCount, info->pDescriptorSets,
             info->dynamicOffsetCount, info->pDynamicOffsets);
    }
    NEXT(device, CmdBindDescriptorSets2)(commands, info);
}
HOOK(CmdBindDescriptorSets2);

// Returns the set that a push writes to. Descriptors that were pushed earlier stay.
DescriptorSet& pushed_set(Device& device, VkCommandBuffer commands, VkPipelineLayout layout, uint32_t number) {
    auto& layouts = device.pipeline_layouts[layout];
    auto set = new_set(number < layouts.size() ? layouts[number] : SetLayout{}, VK_NULL_HANDLE);
    BoundSet& bound = device.command_buffers[commands].sets[number];
    if (bound.set && !bound.set->pool) set->descriptors.merge(bound.set->descriptors);
    return *(bound = {set}).set;
}

void CmdPushDescriptorSet(VkCommandBuffer commands, VkPipelineBindPoint point, VkPipelineLayout layout, uint32_t number,
                          uint32_t count, const VkWriteDescriptorSet* writes) {
    Lock lock;
    Device& device = device_of(commands);
    if (point == VK_PIPELINE_BIND_POINT_COMPUTE) {
        DescriptorSet& set = pushed_set(device, commands, layout, number);
        for (uint32_t index = 0; index < count; index++) write(device, set, writes[index]);
    }
    NEXT(device, CmdPushDescriptorSet)(commands, point, layout, number, count, writes);
}
HOOK(CmdPushDescriptorSet);

void CmdPushDescriptorSetWithTemplate(VkCommandBuffer commands, VkDescriptorUpdateTemplate pattern,
                                      VkPipelineLayout layout, uint32_t number, const void* data) {
    Lock lock;
    Device& device = device_of(commands);
    DescriptorSet& set = pushed_set(device, commands, layout, number);
    for (auto& entry : device.templates[pattern]) update(device, set, entry, data);
    NEXT(device, CmdPushDescriptorSetWithTemplate)(commands, pattern, layout, number, data);
}
HOOK(CmdPushDescriptorSetWithTemplate);

}  // namespace
