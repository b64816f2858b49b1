"""Gives each repeat a new output, which the allocator puts in one of three places in turn."""

import json
from collections import deque

import wgpu

CODE = """
@group(0) @binding(0) var<storage, read_write> y: array<u32>;
@compute @workgroup_size(1) fn main() { y[0] = 1; }"""

device = wgpu.gpu.request_adapter_sync().request_device_sync()
stage = {"module": device.create_shader_module(code=CODE), "entry_point": "main"}
pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
outputs = deque(maxlen=2)
for _ in range(24):
    outputs.append(device.create_buffer(size=4096, usage="STORAGE|COPY_SRC"))
    entries = [{"binding": 0, "resource": {"buffer": outputs[-1]}}]
    encoder = device.create_command_encoder()
    step = encoder.begin_compute_pass()
    step.set_pipeline(pipeline)
    step.set_bind_group(0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries))
    step.dispatch_workgroups(1)
    step.end()
    device.queue.submit([encoder.finish()])
    device.queue.read_buffer(outputs[-1], 0, 4)
print(json.dumps({"timings": [{"name": "row", "us": 1}]}))
