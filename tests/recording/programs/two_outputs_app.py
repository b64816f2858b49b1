"""A WebGPU program whose two dispatches have an output each. The first argument says which fault to plant."""

import json
import sys
from array import array

import wgpu

COUNT = 4096
fault = sys.argv[1]
SHADER = """
@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read_write> floats: array<f32>;
@group(0) @binding(1) var<storage, read_write> words: array<u32>;
"""
BODIES = {
    "convert": f"if (id.x < {COUNT - (fault == 'tail')}u) {{ floats[id.x] = f32(x[id.x]); }}",
    "reverse": f"words[id.x] = x[{'' if fault == 'order' else f'{COUNT - 1}u - '}id.x];",
}

device = wgpu.gpu.request_adapter_sync().request_device_sync()
x = device.create_buffer_with_data(data=array("I", range(1, COUNT + 1)), usage="STORAGE")
launches = []
for entry, body in BODIES.items():
    code = f"{SHADER} @compute @workgroup_size(64) fn {entry}(@builtin(global_invocation_id) id: vec3u) {{ {body} }}"
    stage = {"module": device.create_shader_module(code=code), "entry_point": entry}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    output = device.create_buffer(size=4 * COUNT, usage="STORAGE|COPY_SRC")
    entries = [{"binding": binding, "resource": {"buffer": buffer}} for binding, buffer in enumerate((x, output))]
    launches.append((pipeline, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)))
for _ in range(4):
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    for pipeline, group in launches:
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group)
        compute.dispatch_workgroups(COUNT // 64)
    compute.end()
    device.queue.submit([encoder.finish()])
device.queue.read_buffer(output)
print(json.dumps({"timings": [{"name": "both", "us": 1}]}))
