"""This WebGPU program computes y = 2x + 1, in workgroups of the size that its argument gives."""

import sys
from array import array

import wgpu

COUNT = 32768
size = int(sys.argv[1])
shader = f"""
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;

@compute @workgroup_size({size})
fn saxpy(@builtin(global_invocation_id) id: vec3u) {{ y[id.x] = 2.0 * x[id.x] + 1.0; }}
"""

device = wgpu.gpu.request_adapter_sync().request_device_sync()
stage = {"module": device.create_shader_module(code=shader), "entry_point": "saxpy"}
pipeline = device.create_compute_pipeline(label="saxpy", layout="auto", compute=stage)
x = device.create_buffer_with_data(data=array("f", range(COUNT)), usage="STORAGE")
y = device.create_buffer(size=x.size, usage="STORAGE|COPY_SRC")
entries = [{"binding": binding, "resource": {"buffer": buffer}} for binding, buffer in enumerate((x, y))]

encoder = device.create_command_encoder()
compute = encoder.begin_compute_pass()
compute.set_pipeline(pipeline)
compute.set_bind_group(0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries))
compute.dispatch_workgroups(COUNT // size)
compute.end()
device.queue.submit([encoder.finish()])
print("y[20] =", device.queue.read_buffer(y).cast("f")[20])
