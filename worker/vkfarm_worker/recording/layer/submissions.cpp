// Submissions, which reach the recorder in order, each once the device has filled its snapshots.
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "repeats.h"
#include "state.h"

namespace {

// A submission may wait for a semaphore that the program signals later, so the layer never waits for one for long.
constexpr uint64_t PATIENCE = 1'000'000'000;

void send_range(const Slice& slice) {
    std::vector<Piece> pieces = pieces_of(slice.bytes(), slice.size);
    tell(Json::object().add("event", "range").add("pieces", pieces.size()));
    const char* next = slice.bytes();
    for (auto [size, stored] : pieces) {
        tell(Json::object().add("size", size).add("stored", stored), next, stored);
        next += size;
    }
}

bool holds_only_zeros(const Slice& slice) {
    return !slice.bytes()[0] && memcmp(slice.bytes(), slice.bytes() + 1, slice.size - 1) == 0;
}

void offer_contents(const Submission& submission, const Snapshot& snapshot, const std::string& parameters) {
    Json offer = Json::object(), zeros = Json::array(), changed = Json::array();
    std::vector<const Slice*> contents;
    for (auto& [use, before, after] : snapshot.ranges) {
        contents.push_back(&before);
        if (holds_only_zeros(before)) zeros.add(use);
        if (!after.block || memcmp(before.bytes(), after.bytes(), before.size) == 0) continue;
        contents.push_back(&after);
        changed.add(use);
    }
    offer.add("event", "offer").add("step", submission.work.steps[snapshot.position] / 2);
    offer.add("zeros", zeros).add("changed", changed);
    if (!ask_number(offer.add("line", submission.line).add("parameters", parameters))) return;
    for (const Slice* slice : contents) send_range(*slice);
}

void write_down(const Submission& submission) {
    Json parameters = Json::array(), steps = Json::array();
    for (const Snapshot& snapshot : submission.work.snapshots) {
        std::string digits;
        for (const Slice& slice : snapshot.parameters) digits += hex(slice.bytes(), slice.size);
        if (!digits.empty()) parameters.add(Json::array().add(snapshot.position).add(digits));
        if (snapshot.has_contents) offer_contents(submission, snapshot, digits);
    }
    for (uint64_t step : submission.work.steps) steps.add(step);
    Json message = Json::object();
    message.add("event", "submission").add("line", submission.line).add("family", submission.family);
    tell(message.add("thread", submission.thread).add("steps", steps).add("parameters", parameters));
}

// Passes a submission of these command buffers on, and follows it with a fence of the layer's own if need be.
template <class Submit>
VkResult submit(VkQueue queue, const std::vector<VkCommandBuffer>& handles, Submit pass_on) {
    Lock lock;
    Device& device = device_of(queue);
    deliver(device, PATIENCE);  // Before a second run of a command buffer can overwrite the snapshots of its first.
    Submission submission{0, device.families[queue], static_cast<uint64_t>(syscall(SYS_gettid)), {}, VK_NULL_HANDLE};
    for (VkCommandBuffer handle : handles) {
        Commands& commands = device.command_buffers[handle];
        submission.work.append(commands.work);
        if (commands.one_time) commands = {commands.pool};  // Once it is passed on, another thread may reuse it.
    }
    if (!submission.work.steps.empty()) submission.line = current_line();
    VkResult result = pass_on(device, lock);
    if (result != VK_SUCCESS || submission.work.steps.empty()) return result;
    if (!submission.work.snapshots.empty()) {
        VkFenceCreateInfo info{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
        result = NEXT(device, CreateFence)(device.handle, &info, nullptr, &submission.fence);
        if (result == VK_SUCCESS) result = NEXT(device, QueueSubmit)(queue, 0, nullptr, submission.fence);
        if (result != VK_SUCCESS) return result;
    }
    device.pending.push_back(std::move(submission));
    deliver(device, PATIENCE);
    return result;
}

template <class Command, class... Arguments>
VkResult unlocked(Lock& lock, Command command, Arguments... arguments) {
    lock.unlock();
    VkResult result = command(arguments...);
    lock.lock();
    return result;
}

VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo* infos, VkFence fence) {
    std::vector<VkCommandBuffer> handles;
    for (auto* info = infos; info != infos + count; info++) {
        handles.insert(handles.end(), info->pCommandBuffers, info->pCommandBuffers + info->commandBufferCount);
    }
    return submit(queue, handles, [&](Device& device, Lock& lock) {
        return unlocked(lock, NEXT(device, QueueSubmit), queue, count, infos, fence);
    });
}
HOOK(QueueSubmit);

VkResult QueueSubmit2(VkQueue queue, uint32_t count, const VkSubmitInfo2* infos, VkFence fence) {
    std::vector<VkCommandBuffer> handles;
    for (auto* info = infos; info != infos + count; info++) {
        for (uint32_t index = 0; index < info->commandBufferInfoCount; index++) {
            handles.push_back(info->pCommandBufferInfos[index].commandBuffer);
        }
    }
    return submit(queue, handles, [&](Device& device, Lock& lock) {
        return unlocked(lock, NEXT(device, QueueSubmit2), queue, count, infos, fence);
    });
}
HOOK(QueueSubmit2);

// A program that spins on a fence would take a core from the other processes that are being recorded.
VkResult rest_briefly() {
    usleep(100);
    return VK_SUCCESS;
}

// A program may end without destroying its device, so what is pending is delivered whenever it has waited for work.
#define WAIT_HOOK(name)                                                        \
    template <class Handle, class... Rest>                                     \
    VkResult name(Handle handle, Rest... rest) {                               \
        Lock lock;                                                             \
        Device& device = device_of(handle);                                    \
        VkResult result = unlocked(lock, NEXT(device, name), handle, rest...); \
        if (result == VK_SUCCESS) deliver(device, PATIENCE);                   \
        if (result == VK_NOT_READY) unlocked(lock, rest_briefly);              \
        return result;                                                         \
    }                                                                          \
    HOOK(name)

WAIT_HOOK(WaitForFences);
WAIT_HOOK(GetFenceStatus);
WAIT_HOOK(WaitSemaphores);
WAIT_HOOK(QueueWaitIdle);
WAIT_HOOK(DeviceWaitIdle);

}  // namespace

void deliver(Device& device, uint64_t nanoseconds) {
    while (!device.pending.empty()) {
        Submission& submission = device.pending.front();
        if (submission.fence) {
            VkResult result = NEXT(device, WaitForFences)(device.handle, 1, &submission.fence, VK_TRUE, nanoseconds);
            if (result == VK_TIMEOUT) return;
            if (result != VK_SUCCESS) submission.work.snapshots.clear();
            NEXT(device, DestroyFence)(device.handle, submission.fence, nullptr);
        }
        write_down(submission);
        device.pending.pop_front();
    }
}
