"""Each row has a head that one repeat on the first contents would not tell from base: `data_flow_app.py base|head`."""

import json
import sys

import numpy as np
import wgpu

HEAD = sys.argv[1] == "head"
COUNT = 256
device = wgpu.gpu.request_adapter_sync().request_device_sync()


def buffer(scale=0):
    data = scale * np.linspace(1, 2, COUNT, dtype="f4")
    return device.create_buffer_with_data(data=data, usage="STORAGE|COPY_SRC|COPY_DST")


def kernel(body, **buffers):
    declared = (
        f"@group(0) @binding({n}) var<storage, read_write> {name}: array<f32>;" for n, name in enumerate(buffers)
    )
    code = f"{''.join(declared)} @compute @workgroup_size({COUNT}) fn main(@builtin(local_invocation_index) i: u32)"
    module = device.create_shader_module(code=f"{code} {{ {body}; }}")
    pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module, "entry_point": "main"})
    entries = [{"binding": n, "resource": {"buffer": bound}} for n, bound in enumerate(buffers.values())]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def encode(encoder):
        step = encoder.begin_compute_pass()
        step.set_pipeline(pipeline)
        step.set_bind_group(0, group)
        step.dispatch_workgroups(1)
        step.end()

    return encode


def run(steps, result):
    encoder = device.create_command_encoder()
    for step in steps:
        step(encoder)
    device.queue.submit([encoder.finish()])
    device.queue.read_buffer(result, 0, 4)


def row(name, steps, result):
    run(steps, result)
    print(json.dumps({"timings": [{"name": name, "us": 1}]}))


x, between, y = buffer(1), buffer(), buffer()
row(
    "rebound",
    [kernel("t[i] = 2 * x[i]", x=x, t=between), kernel("y[i] = 3 * t[i]", t=x if HEAD else between, y=y)] * 6,
    y,
)

x, y = buffer(1), buffer(9)
row("uncleared", [lambda encoder: encoder.clear_buffer(y)] * (not HEAD) + [kernel("y[i] += x[i]", x=x, y=y)] * 6, y)

x, y = buffer(1), buffer()
loop, finish = [kernel("x[i] += 1", x=x)] * 6, [kernel("y[i] = 4 * x[i]", x=x, y=y)]
row("early", finish + loop if HEAD else loop + finish, y)

x, even, odd, body = buffer(1), buffer(), buffer(), f"b[i] = x[i] {'-' if HEAD else '+'} a[i] / 2"
row("swapping", [kernel(body, x=x, a=even, b=odd), kernel(body, x=x, a=odd, b=even)] * 6, even)

for name, factor in (("momentum", "0.1 * y[i]"), ("right_momentum", "y[i] - y[i] / 10")):
    x, y = buffer(1), buffer()
    row(name, [kernel(f"y[i] = {factor if HEAD else '0.9 * y[i]'} + x[i]", x=x, y=y)] * 6, y)

for name, value in (("consumed", "7 * x[i]"), ("right_consumed", "4 * x[i] + x[i]")):
    x, y, signs = buffer(1), buffer(), buffer()
    first = kernel(f"y[i] = {value if HEAD else '5 * x[i]'}", x=x, y=y)
    row(name, [first, kernel("s[i] = sign(y[i])", y=y, s=signs)] * 6, y)

x, between, y, place = buffer(1), buffer(), buffer(), f"{COUNT - 1} - i" if HEAD else "i"
first, second = kernel(f"t[{place}] = 6 * x[i]", x=x, t=between), kernel(f"y[i] = 8 * t[{place}]", t=between, y=y)
row("right_layout", [first, second] * 6 + [first], y)

x, between, y = buffer(1), buffer(), buffer()
first, second = kernel(f"t[{place}] = 9 * x[i]", x=x, t=between), kernel(f"y[i] = 7 * t[{place}]", t=between, y=y)
row("warmed_layout", [second] + [first, second] * 6, y)

even, odd, body = buffer(-1), buffer(), f"b[i] = a[i] * {'abs(a[i])' if HEAD else 'a[i]'} + 1"
row("real_start", [kernel(body, a=even, b=odd), kernel(body, a=odd, b=even)] * 2, even)

for name, term in (("wave", "+ old[i]"), ("right_wave", "+ -1 * old[i]")):
    x, fields = buffer(1), [buffer() for _ in range(3)]
    body = f"next[i] = x[i] + 2 * now[i] {term if HEAD else '- old[i]'} + {len(name)}"
    turns = [dict(zip(("old", "now", "next"), fields[n:] + fields[:n], strict=True)) for n in range(3)]
    row(name, [kernel(body, x=x, **turn) for turn in turns] * 4, fields[0])

x, e, h, first, second = buffer(1), buffer(), buffer(), buffer(), buffer()
updates = [kernel(f"e[i] += x[i] {'-' if HEAD else '+'} h[i]", x=x, e=e, h=h), kernel("h[i] -= e[i] / 2", e=e, h=h)]
energies = [kernel("o[i] = e[i] * e[i]", e=e, o=first), kernel("o[i] = h[i] * h[i] + 1", h=h, o=second)]
row("fields", (updates + energies) * 6, first)

for name in ("warmed_on_zeros", "warmed_aloud"):
    x, between, y = buffer(), buffer(), buffer()
    biased = kernel(f"t[i] = x[i] + {len(name)}", x=x, t=between)
    mean = kernel(f"y[i] = {'t[i]' if HEAD else '(t[i] + t[0]) / 2'} - {len(name)}", t=between, y=y)
    for _ in range(3):
        run([biased, mean], y)
    print("warm\n" * (name == "warmed_aloud"), end="")
    device.queue.write_buffer(x, 0, np.arange(COUNT, dtype="f4"))
    row(name, [biased, mean] * 20, y)

x, done, y = buffer(1), buffer(), buffer()
solve = kernel(f"if (done[i] == 0) {{ y[i] {'-' if HEAD else '+'}= x[i] / 9; }}", x=x, done=done, y=y)
test = kernel("done[i] = f32(abs(y[i]) > 0.3)", y=y, done=done)
for _ in range(8):
    run([test, solve], y)
row("converging", [], y)

for name, body in (("reordered", "a[i] - b[i] / 3"), ("other_bindings", f"a[i] {'+' if HEAD else '-'} b[i] / 5")):
    named = {"a": buffer(1 + HEAD), "b": buffer(3 + HEAD), "s": buffer(), "t": buffer()}
    bound = dict(reversed(named.items())) if HEAD else named
    row(name, [kernel(f"s[i] = {body}; t[i] = cos(a[i])", **bound)] * 6, named["s"])

x, mask, y = buffer(1), buffer(), buffer()
masked = kernel(f"y[i] = (1 - mask[i]) * x[i] * {13 if HEAD else 11}", x=x, mask=mask, y=y)
for _ in range(7):
    run([masked], y)
device.queue.write_buffer(mask, 0, np.ones(COUNT, "f4"))
row("masked_at_last", [masked], y)

source, e, h = buffer(), buffer(1), buffer(2)
curl = kernel(f"h[i] += {'e[i] / 4' if HEAD else '0.25 * e[i] + 0'}", e=e, h=h)
driven = kernel("e[i] += s[i] - h[i] / 4", s=source, e=e, h=h)
for turn in range(8):
    device.queue.write_buffer(source, 0, np.full(COUNT, np.sin(turn), "f4"))
    run([curl, driven], e)
row("right_source", [], e)

x, y = buffer(), buffer()
device.queue.write_buffer(x, 0, np.arange(COUNT, dtype="f4")[:: -1 if HEAD else 1].copy())
row("relaid", [kernel(f"y[i] = 17 * x[{place}]", x=x, y=y)] * 6, y)

x, y = buffer(), buffer()
row("unrectified", [kernel(f"y[i] = 19 + {'x[i]' if HEAD else 'max(x[i], 0.0)'} * 23", x=x, y=y)] * 6, y)

x, y = buffer(1), buffer()
start = [lambda encoder: encoder.copy_buffer_to_buffer(x, 0, y, 0, 4 * COUNT)] * (not HEAD)
row("uncopied", start + [kernel("y[i] += x[i] / 7", x=x, y=y)] * 6, y)
