// The life of a command buffer, and the state that its dispatches depend on.
#include <algorithm>

#include "state.h"

void Work::append(const Work& later) {
    for (Snapshot snapshot : later.snapshots) {
        snapshot.position += steps.size();
        snapshots.push_back(std::move(snapshot));
    }
    steps.insert(steps.end(), later.steps.begin(), later.steps.end());
}

namespace {

VkResult AllocateCommandBuffers(VkDevice handle, const VkCommandBufferAllocateInfo* info, VkCommandBuffer* made) {
    Lock lock;
    Device& device = device_of(handle);
    VkResult result = NEXT(device, AllocateCommandBuffers)(handle, info, made);
    for (uint32_t index = 0; result == VK_SUCCESS && index < info->commandBufferCount; index++) {
        device.command_buffers[made[index]] = {info->commandPool};
    }
    return result;
}
HOOK(AllocateCommandBuffers);

void FreeCommandBuffers(VkDevice handle, VkCommandPool pool, uint32_t count, const VkCommandBuffer* freed) {
    Lock lock;
    Device& device = device_of(handle);
    NEXT(device, FreeCommandBuffers)(handle, pool, count, freed);
    for (uint32_t index = 0; index < count; index++) device.command_buffers.erase(freed[index]);
}
HOOK(FreeCommandBuffers);

VkResult ResetCommandPool(VkDevice handle, VkCommandPool pool, VkCommandPoolResetFlags flags) {
    Lock lock;
    Device& device = device_of(handle);
    VkResult result = NEXT(device, ResetCommandPool)(handle, pool, flags);
    for (auto& [_, commands] : device.command_buffers) {
        if (commands.pool == pool) commands = {pool};
    }
    return result;
}
HOOK(ResetCommandPool);

void DestroyCommandPool(VkDevice handle, VkCommandPool pool, const VkAllocationCallbacks* allocator) {
    Lock lock;
    Device& device = device_of(handle);
    NEXT(device, DestroyCommandPool)(handle, pool, allocator);
    std::erase_if(device.command_buffers, [&](auto& entry) { return entry.second.pool == pool; });
}
HOOK(DestroyCommandPool);

VkResult BeginCommandBuffer(VkCommandBuffer handle, const VkCommandBufferBeginInfo* info) {
    Lock lock;
    Device& device = device_of(handle);
    VkResult result = NEXT(device, BeginCommandBuffer)(handle, info);
    Commands& commands = device.command_buffers[handle];
    commands = {commands.pool, (info->flags & VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT) != 0};
    return result;
}
HOOK(BeginCommandBuffer);

void CmdExecuteCommands(VkCommandBuffer handle, uint32_t count, const VkCommandBuffer* secondaries) {
    Lock lock;
    Device& device = device_of(handle);
    for (uint32_t index = 0; index < count; index++) {
        device.command_buffers[handle].work.append(device.command_buffers[secondaries[index]].work);
    }
    device.command_buffers[handle].after_barrier = true;
    NEXT(device, CmdExecuteCommands)(handle, count, secondaries);
}
HOOK(CmdExecuteCommands);

void CmdBindPipeline(VkCommandBuffer handle, VkPipelineBindPoint point, VkPipeline pipeline) {
    Lock lock;
    Device& device = device_of(handle);
    if (point == VK_PIPELINE_BIND_POINT_COMPUTE) {
        device.command_buffers[handle].pipeline = look_up(device.pipelines, pipeline);
    }
    NEXT(device, CmdBindPipeline)(handle, point, pipeline);
}
HOOK(CmdBindPipeline);

void push(Commands& commands, VkShaderStageFlags stages, uint32_t offset, uint32_t size, const void* values) {
    if (!(stages & VK_SHADER_STAGE_COMPUTE_BIT)) return;
    commands.push.resize(std::max<size_t>(commands.push.size(), offset + size));
    std::copy_n(static_cast<const char*>(values), size, commands.push.begin() + offset);
}

void CmdPushConstants(VkCommandBuffer handle, VkPipelineLayout layout, VkShaderStageFlags stages, uint32_t offset,
                      uint32_t size, const void* values) {
    Lock lock;
    Device& device = device_of(handle);
    push(device.command_buffers[handle], stages, offset, size, values);
    NEXT(device, CmdPushConstants)(handle, layout, stages, offset, size, values);
}
HOOK(CmdPushConstants);

void CmdPushConstants2(VkCommandBuffer handle, const VkPushConstantsInfo* info) {
    Lock lock;
    Device& device = device_of(handle);
    push(device.command_buffers[handle], info->stageFlags, info->offset, info->size, info->pValues);
    NEXT(device, CmdPushConstants2)(handle, info);
}
HOOK(CmdPushConstants2);

// Any barrier, or wait for an event, counts as ordering all that comes before it.
#define BARRIER_HOOK(name)                                   \
    template <class... Rest>                                 \
    void name(VkCommandBuffer handle, Rest... rest) {        \
        Lock lock;                                           \
        Device& device = device_of(handle);                  \
        device.command_buffers[handle].after_barrier = true; \
        NEXT(device, name)(handle, rest...);                 \
    }                                                        \
    HOOK(name)

BARRIER_HOOK(CmdPipelineBarrier);
BARRIER_HOOK(CmdPipelineBarrier2);
BARRIER_HOOK(CmdWaitEvents);
BARRIER_HOOK(CmdWaitEvents2);

void CmdBeginDebugUtilsLabelEXT(VkCommandBuffer handle, const VkDebugUtilsLabelEXT* label) {
    Lock lock;
    Device& device = device_of(handle);
    device.command_buffers[handle].labels.push_back(label->pLabelName ? label->pLabelName : "");
    NEXT(device, CmdBeginDebugUtilsLabelEXT)(handle, label);
}
HOOK(CmdBeginDebugUtilsLabelEXT);

void CmdEndDebugUtilsLabelEXT(VkCommandBuffer handle) {
    Lock lock;
    Device& device = device_of(handle);
    if (auto& labels = device.command_buffers[handle].labels; !labels.empty()) labels.pop_back();
    NEXT(device, CmdEndDebugUtilsLabelEXT)(handle);
}
HOOK(CmdEndDebugUtilsLabelEXT);

}  // namespace
