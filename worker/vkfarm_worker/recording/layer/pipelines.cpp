// Modules and compute pipelines. The recorder hears of a pipeline only when it is first dispatched.
#include "state.h"

namespace {

using Allocator = const VkAllocationCallbacks*;

Module read_module(const VkShaderModuleCreateInfo& info) {
    auto* code = reinterpret_cast<const char*>(info.pCode);
    return {std::make_shared<std::vector<char>>(code, code + info.codeSize)};
}

VkResult CreateShaderModule(VkDevice handle, const VkShaderModuleCreateInfo* info, Allocator allocator,
                            VkShaderModule* made) {
    Lock lock;
    Device& device = device_of(handle);
    VkResult result = NEXT(device, CreateShaderModule)(handle, info, allocator, made);
    if (result == VK_SUCCESS) device.modules[*made] = read_module(*info);
    return result;
}
HOOK(CreateShaderModule);

void DestroyShaderModule(VkDevice handle, VkShaderModule module, Allocator allocator) {
    Lock lock;
    Device& device = device_of(handle);
    device.modules.erase(module);
    NEXT(device, DestroyShaderModule)(handle, module, allocator);
}
HOOK(DestroyShaderModule);

Json constants(const VkSpecializationInfo* info) {
    Json found = Json::array();
    for (uint32_t index = 0; info && index < info->mapEntryCount; index++) {
        auto [id, offset, size] = info->pMapEntries[index];
        found.add(Json::array().add(id).add(hex(static_cast<const char*>(info->pData) + offset, size)));
    }
    return found;
}

Json describe(const VkComputePipelineCreateInfo& info) {
    const VkPipelineShaderStageCreateInfo& stage = info.stage;
    auto* flags = find_in_chain<VkPipelineCreateFlags2CreateInfo>(
        info.pNext, VK_STRUCTURE_TYPE_PIPELINE_CREATE_FLAGS_2_CREATE_INFO);
    auto* subgroup = find_in_chain<VkPipelineShaderStageRequiredSubgroupSizeCreateInfo>(
        stage.pNext, VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO);
    constexpr VkStructureType robustness_type = VK_STRUCTURE_TYPE_PIPELINE_ROBUSTNESS_CREATE_INFO;
    auto* robustness = find_in_chain<VkPipelineRobustnessCreateInfo>(stage.pNext, robustness_type);
    if (!robustness) robustness = find_in_chain<VkPipelineRobustnessCreateInfo>(info.pNext, robustness_type);

    Json description = Json::object();
    description.add("entry", stage.pName).add("constants", constants(stage.pSpecializationInfo));
    description.add("flags", flags ? flags->flags : info.flags).add("stage_flags", stage.flags);
    if (subgroup) description.add("subgroup_size", subgroup->requiredSubgroupSize);
    if (robustness) {
        Json kinds = Json::array().add(robustness->storageBuffers).add(robustness->uniformBuffers);
        description.add("robustness", kinds.add(robustness->images));
    }
    return description;
}

VkResult CreateComputePipelines(VkDevice handle, VkPipelineCache cache, uint32_t count,
                                const VkComputePipelineCreateInfo* infos, Allocator allocator, VkPipeline* made) {
    Lock lock;
    Device& device = device_of(handle);
    auto create = NEXT(device, CreateComputePipelines);
    lock.unlock();
    VkResult result = create(handle, cache, count, infos, allocator, made);
    lock.lock();
    for (uint32_t index = 0; index < count; index++) {
        if (!made[index]) continue;
        const VkPipelineShaderStageCreateInfo& stage = infos[index].stage;
        auto* inlined =
            find_in_chain<VkShaderModuleCreateInfo>(stage.pNext, VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO);
        Module module = inlined ? read_module(*inlined) : look_up(device.modules, stage.module);
        device.pipelines[made[index]] = std::make_shared<Pipeline>(Pipeline{module, describe(infos[index])});
    }
    return result;
}
HOOK(CreateComputePipelines);

void DestroyPipeline(VkDevice handle, VkPipeline pipeline, Allocator allocator) {
    Lock lock;
    Device& device = device_of(handle);
    device.pipelines.erase(pipeline);
    NEXT(device, DestroyPipeline)(handle, pipeline, allocator);
}
HOOK(DestroyPipeline);

VkResult SetDebugUtilsObjectNameEXT(VkDevice handle, const VkDebugUtilsObjectNameInfoEXT* info) {
    Lock lock;
    Device& device = device_of(handle);
    std::string name = info->pObjectName ? info->pObjectName : "";
    if (info->objectType == VK_OBJECT_TYPE_SHADER_MODULE) {
        device.modules[reinterpret_cast<VkShaderModule>(info->objectHandle)].name = name;
    } else if (info->objectType == VK_OBJECT_TYPE_PIPELINE && !name.empty()) {
        auto pipeline = look_up(device.pipelines, reinterpret_cast<VkPipeline>(info->objectHandle));
        if (pipeline) pipeline->module.name = name;
    }
    lock.unlock();  // The loader takes its own lock for this command.
    return NEXT(device, SetDebugUtilsObjectNameEXT)(handle, info);
}
HOOK(SetDebugUtilsObjectNameEXT);

}  // namespace

// The recorder reads the module, and answers with the size of its push constants, the number of places in them that
// may hold an address, those places, and the set and binding of everything that it uses.
void introduce(Device& device, Pipeline& pipeline) {
    if (pipeline.serial) return;
    pipeline.serial = new_serial();
    const std::vector<char> none, &code = pipeline.module.code ? *pipeline.module.code : none;
    Json message = Json::object();
    message.add("event", "pipeline").add("serial", pipeline.serial).add("device", device.serial);
    message.add("name", pipeline.module.name).add("size", code.size()).add("description", pipeline.description);
    Numbers answer = ask(message, code.data(), code.size());
    if (answer.size() < 2 || answer.size() - 2 < answer[1]) return;
    pipeline.push_size = answer[0];
    pipeline.address_offsets.assign(answer.begin() + 2, answer.begin() + 2 + answer[1]);
    for (size_t index = 2 + answer[1]; index + 1 < answer.size(); index += 2) {
        pipeline.bindings.emplace_back(answer[index], answer[index + 1]);
    }
}
