"""The engines' tests use these small plans, which are compiled from GLSL."""

import struct
from contextlib import closing
from dataclasses import dataclass
from functools import cache

import numpy as np

from tests.fixtures.glsl import spirv_of
from vkfarm.model.plan import Binding, Buffer, Pass, Plan
from vkfarm.model.record import digest

MODULES = {}


@cache
def compiled(source, target):
    module = spirv_of(f"#version 450\n{source}", "-O", f"--target-env={target}")
    MODULES[digest(module)] = module
    return digest(module)


def bits(layout, *values):
    return struct.pack(f"<{layout}", *values).hex()


def step(source, *names, groups=(1, 1, 1), target="vulkan1.1", **rest):
    """Each name is a storage buffer's, or a pair of a name and a descriptor."""
    pairs = [(name, "storage_buffer") if isinstance(name, str) else name for name in names]
    bindings = tuple(Binding(binding=place, buffer=name, descriptor=kind) for place, (name, kind) in enumerate(pairs))
    return Pass(**{"spirv": compiled(source, target), "bindings": bindings, "groups": groups} | rest)


def held(name, content, role="input", **rest):
    dtype = f"{content.dtype.kind}{content.itemsize * 8}"
    return Buffer(name=name, dtype=dtype, shape=content.shape, role=role, **rest), content


@dataclass
class Work:
    plan: Plan
    contents: dict

    def on(self, engine):
        return closing(engine.load(self.plan, MODULES, self.contents))

    def outputs(self, engine):
        with self.on(engine) as loaded:
            return loaded.outputs()

    def but(self, **changes):
        return Work(self.plan.model_copy(update=changes), self.contents)


def work(buffers, *passes, **rest):
    plan = Plan(buffers=tuple(buffer for buffer, _ in buffers), passes=passes, **rest)
    return Work(plan, {buffer.name: content for buffer, content in buffers if buffer.kind != "host"})


AFFINE = """
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const float SCALE = 1;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };
layout(push_constant) uniform P { uint count; float shift; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < count) y[i] = SCALE * x[i] + shift;
}"""

COUNT = """
layout(local_size_x = 1) in;
layout(binding = 0) buffer C { uint counts[]; };
layout(push_constant) uniform P { uint place; };
void main() { counts[place] += 1; }"""

SPIN = """
layout(local_size_x = 64) in;
layout(binding = 0) buffer Y { uint y[]; };
layout(push_constant) uniform P { uint turns; };
void main() {
    uint state = gl_GlobalInvocationID.x + 1;
    for (uint turn = 0; turn < turns; turn++) state = (state ^ state >> 7) * 0x9E3779B1u;
    y[gl_GlobalInvocationID.x] = state;
}"""


def affine_step(source, target, count, scale=2.0, shift=-0.5, **rest):
    constants = ((0, bits("I", 64)), (1, bits("f", scale)))
    groups = (-(-count // 64), 1, 1)
    push = bits("If", count, shift)
    return step(AFFINE, source, target, groups=groups, spec_constants=constants, push_constants=push, **rest)


def affine(size=1000, count=None):
    """Return a plan that computes y = 2x - 0.5 on the first `count` elements."""
    buffers = [held("x", np.arange(size, dtype="f4")), held("y", np.full(size, np.nan, "f4"), "output")]
    return work(buffers, affine_step("x", "y", count or size))


def counting(*timed, start=0, **rest):
    """Pass n adds one to element n."""
    passes = [step(COUNT, "counts", push_constants=bits("I", n), timed=flag) for n, flag in enumerate(timed)]
    return work([held("counts", np.full(len(timed), start, "u4"), "output", **rest)], *passes)


def spin(turns):
    dispatch = step(SPIN, "y", groups=(16, 1, 1), push_constants=bits("I", turns))
    return work([held("y", np.zeros(1024, "u4"), "output")], dispatch)
