"""Uses what wgpu and ncnn do not: addresses, texels, images, aliases, transfers, threads and secondary buffers."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tests.engines.work import bits, compiled, held, step, work
from vkfarm.model.device import Device
from vkfarm.model.plan import Binding, Copy, Fill, Location, Sampler
from vkfarm_worker.engines.selection import Engines

EVERYTHING = """
#extension GL_EXT_buffer_reference : require
layout(local_size_x = 1) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Word { float value; };
layout(push_constant) uniform P { float shift; Word target; };
layout(set = 0, binding = 0) uniform textureBuffer bytes;
layout(set = 0, binding = 1) uniform sampler2D picture;
layout(set = 0, binding = 2, r32f) writeonly uniform image2D canvas;
layout(set = 1, binding = 0) buffer X { float x[]; } halves[2];
void main() {
    target.value = shift + texelFetch(bytes, 1).g + textureLod(picture, vec2(0.5), 0).r;
    imageStore(canvas, ivec2(1, 0), vec4(halves[1].x[0] + halves[0].x[1]));
    halves[0].x[0] = halves[1].x[1] + 1;
}"""
COUNT = """
layout(local_size_x = 1) in;
layout(binding = 0) buffer Y { uint y[]; };
void main() { y[gl_GlobalInvocationID.x] += 1; }"""
HIDDEN_ADDRESS = """
#extension GL_EXT_buffer_reference : require
layout(local_size_x = 1) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Word { float value; };
layout(binding = 0) buffer T { uint is_set; Word target; };
void main() { if (is_set != 0) target.value = 1; }"""

BINDINGS = (
    Binding(binding=0, buffer="bytes", descriptor="uniform_texel_buffer", format="R8G8B8A8_UNORM"),
    Binding(binding=1, buffer="picture", descriptor="combined_image_sampler", sampler=Sampler(filters=(1, 1))),
    Binding(binding=2, buffer="canvas", descriptor="storage_image"),
    Binding(set=1, binding=0, buffer="x", size=512),
    Binding(set=1, binding=0, element=1, buffer="x", offset=256),
)
rng = np.random.default_rng()
buffers = [
    held("bytes", rng.integers(1, 255, 8, "u1")),
    held("picture", rng.integers(1, 255, (1, 2, 1), "u1"), kind="image", format="R8_UNORM"),
    held("canvas", np.zeros((2, 2, 1), "f4"), kind="image"),
    held("x", rng.random(256, "f4")),
    held("y", np.zeros(8, "f4")),
    held("spare", np.zeros(64, "f4")),
]
addresses = ((8, Location(buffer="y", offset=8)),)
everything = step(
    EVERYTHING, target="vulkan1.2", bindings=BINDINGS, push_constants=bits("fIQ", 3, 0, 0), addresses=addresses
)
clear = Fill(before=0, target=Location(buffer="x", offset=4), size=4, word=0x3F800000)
copy = Copy(before=0, source=Location(buffer="x"), target=Location(buffer="spare"), regions=((0, 0, 64), (128, 64, 64)))
hidden = step(HIDDEN_ADDRESS, "spare", target="vulkan1.2")
JOBS = {
    "everything": work(buffers, everything, transfers=(clear,), api_version=(1, 2)),
    "copy": work(buffers, transfers=(copy,)),
    "hidden": work(buffers, hidden, api_version=(1, 2), features=("bufferDeviceAddress",)),
}


def report(name):
    print(json.dumps({"timings": [{"name": name, "us": 1}]}))


def count_on_a_queue_of_its_own(engines, groups):
    job = work([held("y", np.zeros(8, "u4"))], step(COUNT, "y", groups=(groups, 1, 1)))
    with job.on(engines.vulkan) as loaded:
        for _ in range(20):
            loaded.time(1)


def run_from_a_secondary_once_signalled(loaded):
    """The submission waits for a semaphore that is signalled only after it."""
    from vkfarm_worker.engines.vulkan.api import NULL, call, fetch, vk

    context, [dispatch] = loaded._context, loaded._passes
    info = vk.VkCommandBufferAllocateInfo(commandPool=context._command_pool, level=1, commandBufferCount=1)
    secondary, inherited = (
        fetch("VkCommandBuffer", "vkAllocateCommandBuffers", context.device, info),
        vk.VkCommandBufferInheritanceInfo(),
    )
    call("vkBeginCommandBuffer", secondary, vk.VkCommandBufferBeginInfo(pInheritanceInfo=inherited))
    dispatch.bind(secondary)
    dispatch.launch(secondary)
    call("vkEndCommandBuffer", secondary)
    with ExitStack() as owner:
        with context.recording(owner) as primary:
            call("vkCmdExecuteCommands", primary, 1, [secondary])
        timeline = vk.VkSemaphoreTypeCreateInfo(semaphoreType=1)
        gate = context.create("Semaphore", vk.VkSemaphoreCreateInfo(pNext=timeline), owner)
        values = vk.VkTimelineSemaphoreSubmitInfo(pWaitSemaphoreValues=[1])
        waits = {"pWaitSemaphores": [gate], "pWaitDstStageMask": [vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT]}
        call(
            "vkQueueSubmit", context._queue, 1, vk.VkSubmitInfo(pNext=values, pCommandBuffers=[primary], **waits), NULL
        )
        call("vkSignalSemaphore", context.device, vk.VkSemaphoreSignalInfo(semaphore=gate, value=1))
        call("vkQueueWaitIdle", context._queue)


device = Device.model_validate_json(Path(sys.argv[1]).read_bytes())
first, second = Engines(device), Engines(device)
for name, job in JOBS.items():
    with job.on(first.vulkan) as loaded:
        loaded.time(4)
    report(name)

compiled(COUNT, "vulkan1.1")
with ThreadPoolExecutor() as threads:
    list(threads.map(count_on_a_queue_of_its_own, (first, second), (2, 3)))
report("threads")

gated = work(
    [held("y", np.zeros(8, "u4"))],
    step(COUNT, "y", groups=(5, 1, 1)),
    api_version=(1, 2),
    features=("timelineSemaphore",),
)
with gated.on(first.vulkan) as loaded:
    run_from_a_secondary_once_signalled(loaded)
report("secondary")
first.close()
second.close()
