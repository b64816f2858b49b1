// Dispatches, copies and fills. Each distinct one is described once, and is afterwards known by its serial.
#include <cstring>

#include "state.h"

namespace {

// A step's description, with the uses in it in the same order as `uses`.
class Description {
  public:
    Json fields = Json::object();
    std::vector<Use> uses;

    explicit Description(const char* command) { fields.add("command", command); }

    void refuse(const char* reason) { fault_ = reason; }

    void add(Json place, const Use& use) {
        if (use.buffer) {
            place.add("memory", use.buffer->memory).add("offset", use.buffer->memory_offset + use.offset);
            place.add("size", use.size).add("local", use.buffer->local).add("buffer", use.buffer->serial);
        }
        places_.add(place);
        uses.push_back(use);
    }

    void add(const char* role, std::shared_ptr<Buffer> buffer, VkDeviceSize offset, VkDeviceSize size,
             bool is_parameter = false) {
        if (!buffer) return refuse("it uses a buffer that the layer does not know");
        if (size == VK_WHOLE_SIZE) size = (buffer->size - offset) / 4 * 4;
        add(Json::object().add("role", role), {buffer, offset, size, nullptr, {}, is_parameter});
    }

    // Appends the step to the command buffer's work, and returns its serial.
    uint64_t write_down(Device& device, Commands& commands) {
        fields.add("uses", places_).add("fault", fault_);
        fields.add("label", commands.labels.empty() ? "" : commands.labels.back());
        uint64_t& serial = device.steps[fields.text()];
        if (!serial) {
            serial = new_serial();
            Json message = Json::object();
            tell(message.add("event", "step").add("serial", serial).add("device", device.serial).add("step", fields));
        }
        commands.work.steps.push_back(2 * serial + commands.after_barrier);
        commands.after_barrier = false;
        return serial;
    }

  private:
    Json places_ = Json::array();
    const char* fault_ = "";
};

const char* role_of(VkDescriptorType type) {
    static const char* const roles[] = {"sampler",        "combined_image_sampler", "sampled_image",
                                        "storage_image",  "uniform_texel_buffer",   "storage_texel_buffer",
                                        "uniform_buffer", "storage_buffer",         "uniform_buffer",
                                        "storage_buffer"};
    return roles[type];
}

// Returns false if the descriptor names nothing that is alive.
bool add_descriptor(Description& step, Json place, const Descriptor& descriptor, uint32_t dynamic_offset) {
    place.add("role", role_of(descriptor.type));
    if (descriptor.sampler) place.add("sampler", *descriptor.sampler);
    if (auto buffer = descriptor.range.buffer.lock()) {
        auto [_, offset, size, format] = descriptor.range;
        if (size == VK_WHOLE_SIZE) size = buffer->size - offset;
        bool uniform = descriptor.type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER ||
                       descriptor.type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC;
        step.add(place.add("format", format), {buffer, offset + dynamic_offset, size, nullptr, {}, uniform});
    } else if (auto view = descriptor.view.lock()) {
        if (!view->dimensions) step.refuse("it binds an image view that is not one plain 2D or 3D colour image");
        Json extent = Json::array();
        if (view->dimensions == 3) extent.add(view->extent.depth);
        extent.add(view->extent.height).add(view->extent.width);
        place.add("memory", view->serial).add("format", view->format).add("extent", extent);
        step.add(place, {nullptr, 0, 0, view, descriptor.layout});
    } else if (descriptor.type == VK_DESCRIPTOR_TYPE_SAMPLER) {
        step.add(place, {});
    } else {
        return false;
    }
    return true;
}

void add_binding(Description& step, BoundSet& bound, uint32_t set, uint32_t binding) {
    bool found = false;
    if (bound.set) {
        auto& descriptors = bound.set->descriptors;
        auto end = descriptors.lower_bound({binding + 1, 0});
        for (auto entry = descriptors.lower_bound({binding, 0}); entry != end; ++entry) {
            Json place = Json::object().add("set", set).add("binding", binding).add("element", entry->first.second);
            found |= add_descriptor(step, place, entry->second, look_up(bound.dynamic_offsets, entry->first));
        }
    }
    if (!found) step.refuse("one of its bindings is null, or of a kind that is not recorded");
}

// Nothing says how far a shader reaches from an address, so the range runs to the end of the buffer.
void add_address(Description& step, Device& device, const std::vector<char>& push, uint64_t at) {
    VkDeviceAddress address = 0;
    if (at + sizeof address <= push.size()) memcpy(&address, &push[at], sizeof address);
    auto after = device.addresses.upper_bound(address);
    if (after == device.addresses.begin()) return;
    auto& [start, buffer] = *std::prev(after);
    if (address - start >= buffer->size) return;
    Use use{buffer, address - start, buffer->size - (address - start)};
    step.add(Json::object().add("role", "address").add("binding", at), use);
}

template <class Launch>
void dispatch(Device& device, VkCommandBuffer handle, Description& step, Launch launch) {
    Commands& commands = device.command_buffers[handle];
    if (auto pipeline = commands.pipeline) {
        introduce(device, *pipeline);
        std::vector<char> push = commands.push;
        push.resize(pipeline->push_size);
        step.fields.add("pipeline", pipeline->serial).add("push", hex(push.data(), push.size()));
        for (auto [set, binding] : pipeline->bindings) add_binding(step, commands.sets[set], set, binding);
        for (uint64_t at : pipeline->address_offsets) add_address(step, device, push, at);
    } else {
        step.refuse("it runs no compute pipeline that the layer knows");
    }
    Snapshot snapshot = copy_before(device, handle, step.write_down(device, commands), step.uses);
    launch();
    copy_after(device, handle, step.uses, std::move(snapshot));
}

Description direct(uint32_t x, uint32_t y, uint32_t z) {
    Description step("dispatch");
    step.fields.add("groups", Json::array().add(x).add(y).add(z));
    return step;
}

void CmdDispatch(VkCommandBuffer handle, uint32_t x, uint32_t y, uint32_t z) {
    Lock lock;
    Device& device = device_of(handle);
    Description step = direct(x, y, z);
    dispatch(device, handle, step, [&] { NEXT(device, CmdDispatch)(handle, x, y, z); });
}
HOOK(CmdDispatch);

void CmdDispatchBase(VkCommandBuffer handle, uint32_t first_x, uint32_t first_y, uint32_t first_z, uint32_t x,
                     uint32_t y, uint32_t z) {
    Lock lock;
    Device& device = device_of(handle);
    Description step = direct(x, y, z);
    if (first_x || first_y || first_z) step.refuse("its grid does not start at zero");
    dispatch(device, handle, step, [&] { NEXT(device, CmdDispatchBase)(handle, first_x, first_y, first_z, x, y, z); });
}
HOOK(CmdDispatchBase);

void CmdDispatchIndirect(VkCommandBuffer handle, VkBuffer buffer, VkDeviceSize offset) {
    Lock lock;
    Device& device = device_of(handle);
    Description step("dispatch");
    step.add("indirect", look_up(device.buffers, buffer), offset, sizeof(VkDispatchIndirectCommand), true);
    dispatch(device, handle, step, [&] { NEXT(device, CmdDispatchIndirect)(handle, buffer, offset); });
}
HOOK(CmdDispatchIndirect);

// A copy uses the span of its regions at each end, and its regions count from the starts of those spans.
template <class Region>
void copy(Device& device, VkCommandBuffer handle, VkBuffer source, VkBuffer target, uint32_t count,
          const Region* regions) {
    if (!count) return;
    VkDeviceSize source_start = UINT64_MAX, source_end = 0, target_start = UINT64_MAX, target_end = 0;
    for (auto* region = regions; region != regions + count; region++) {
        source_start = std::min(source_start, region->srcOffset);
        source_end = std::max(source_end, region->srcOffset + region->size);
        target_start = std::min(target_start, region->dstOffset);
        target_end = std::max(target_end, region->dstOffset + region->size);
    }
    Json listed = Json::array();
    for (auto* region = regions; region != regions + count; region++) {
        listed.add(Json::array()
                       .add(region->srcOffset - source_start)
                       .add(region->dstOffset - target_start)
                       .add(region->size));
    }
    Description step("copy");
    step.fields.add("regions", listed);
    step.add("source", look_up(device.buffers, source), source_start, source_end - source_start);
    step.add("target", look_up(device.buffers, target), target_start, target_end - target_start);
    step.write_down(device, device.command_buffers[handle]);
}

void CmdCopyBuffer(VkCommandBuffer handle, VkBuffer source, VkBuffer target, uint32_t count,
                   const VkBufferCopy* regions) {
    Lock lock;
    Device& device = device_of(handle);
    copy(device, handle, source, target, count, regions);
    NEXT(device, CmdCopyBuffer)(handle, source, target, count, regions);
}
HOOK(CmdCopyBuffer);

void CmdCopyBuffer2(VkCommandBuffer handle, const VkCopyBufferInfo2* info) {
    Lock lock;
    Device& device = device_of(handle);
    copy(device, handle, info->srcBuffer, info->dstBuffer, info->regionCount, info->pRegions);
    NEXT(device, CmdCopyBuffer2)(handle, info);
}
HOOK(CmdCopyBuffer2);

void CmdFillBuffer(VkCommandBuffer handle, VkBuffer buffer, VkDeviceSize offset, VkDeviceSize size, uint32_t word) {
    Lock lock;
    Device& device = device_of(handle);
    Description step("fill");
    step.fields.add("word", word);
    step.add("target", look_up(device.buffers, buffer), offset, size);
    step.write_down(device, device.command_buffers[handle]);
    NEXT(device, CmdFillBuffer)(handle, buffer, offset, size, word);
}
HOOK(CmdFillBuffer);

}  // namespace
