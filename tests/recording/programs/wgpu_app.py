"""A WebGPU program whose shader never changes. Its host code's choices come as JSON in the first argument."""

import json
import os
import random
import struct
import sys
import time
from array import array

import wgpu

SHADER = """
struct Parameters { scale: f32, count: u32 }
override TURNS: u32 = 1;
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(1) @binding(0) var<uniform> parameters: Parameters;

@compute @workgroup_size(64)
fn scale(@builtin(global_invocation_id) id: vec3u) {
    var spun = x[id.x];
    for (var turn = 0u; turn < TURNS; turn++) { spun = spun * 0.5 + 0.25; }
    if (id.x < parameters.count) { y[id.x] = select(parameters.scale * x[id.x], 0.0, spun > 1000.0); }
}

@compute @workgroup_size(64)
fn shift(@builtin(global_invocation_id) id: vec3u) { y[id.x] += x[id.x] * 0.0 + f32(parameters.count); }
"""
DEFAULTS = {"turns": 20, "scale": 2.0, "repeats": 3, "rows": True, "indirect": False, "crash": False}
DEFAULTS |= {
    "count": 4096,
    "period": 0,
    "last": 0,
    "set_up": False,
    "more_counts": [],
    "seed": None,
    "twins": [],
    "clears": False,
}
choices = DEFAULTS | json.loads(sys.argv[1] if sys.argv[1:] else "{}")

device = wgpu.gpu.request_adapter_sync().request_device_sync()
module = device.create_shader_module(code=SHADER)


def benchmark(entry, count, constants, repeats=choices["repeats"], prints=choices["rows"], name=None):
    """The inputs differ from run to run, and lie in one buffer at an offset."""
    stage = {"module": module, "entry_point": entry, "constants": constants}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    random.seed(choices["seed"])
    numbers = array("f", (random.random() for _ in range(choices["period"] or 64 + count)))
    numbers = (numbers * (2 + count // len(numbers)))[: 64 + count]
    numbers[-1] += choices["last"]
    x = device.create_buffer_with_data(data=numbers, usage="STORAGE")
    y = device.create_buffer(size=4 * count, usage="STORAGE|COPY_SRC|COPY_DST")
    parameters = device.create_buffer_with_data(data=struct.pack("<fI", choices["scale"], count), usage="UNIFORM")
    grid = device.create_buffer_with_data(data=struct.pack("<III", count // 64, 1, 1), usage="INDIRECT")
    sets = [[{"buffer": x, "offset": 256, "size": 4 * count}, {"buffer": y}], [{"buffer": parameters}]]
    groups = [
        device.create_bind_group(
            layout=pipeline.get_bind_group_layout(number),
            entries=[{"binding": binding, "resource": resource} for binding, resource in enumerate(resources)],
        )
        for number, resources in enumerate(sets)
    ]
    start = time.perf_counter()
    for _ in range(repeats):
        encoder = device.create_command_encoder()
        if choices["clears"]:
            encoder.clear_buffer(y)
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        for number, group in enumerate(groups):
            compute.set_bind_group(number, group)
        if choices["indirect"]:
            compute.dispatch_workgroups_indirect(grid, 0)
        else:
            compute.dispatch_workgroups(count // 64)
        compute.end()
        device.queue.submit([encoder.finish()])
    device.queue.read_buffer(y)
    if prints:
        row = {"name": f"{name or entry}(n={count})", "us": 1e6 * (time.perf_counter() - start)}
        print(json.dumps({"timings": [row]}))


if choices["set_up"]:
    benchmark("shift", 64, {}, repeats=1, prints=False)
for count in (choices["count"], *choices["more_counts"]):
    benchmark("scale", count, {"TURNS": choices["turns"]})
for name in choices["twins"]:
    benchmark("scale", choices["count"], {"TURNS": choices["turns"]}, name=name)
if choices["crash"]:
    os.abort()
benchmark("shift", 1024, {})
