"""`live.py` times these kernels: four families, each in any size, with references."""

import functools
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

from vkfarm.model.plan import Binding, Buffer, Check, Pass, Plan
from vkfarm.model.record import digest

MODULES: dict[str, bytes] = {}

STREAM = """
layout(local_size_x = 256) in;
void main() { uint i = gl_GlobalInvocationID.x; c[i] = 3 * a[i] + b[i]; }
"""
ARITHMETIC = """
layout(local_size_x = 256) in;
void main() {
    uint i = gl_GlobalInvocationID.x;
    float x = b[i], step = a[i];
    for (int turn = 0; turn < TURNS; turn++) x = x * 0.5 + step;
    c[i] = x;
}
"""
MATMUL = """
layout(local_size_x = 16, local_size_y = 16) in;
shared float left[16][16], right[16][16];
void main() {
    uvec2 at = gl_GlobalInvocationID.xy, own = gl_LocalInvocationID.xy;
    float total = 0;
    for (uint k = 0; k < N; k += 16) {
        left[own.y][own.x] = a[at.y * N + k + own.x];
        right[own.y][own.x] = b[(k + own.y) * N + at.x];
        barrier();
        for (uint j = 0; j < 16; j++) total += left[own.y][j] * right[j][own.x];
        barrier();
    }
    c[at.y * N + at.x] = total;
}
"""
MATVEC = """
layout(local_size_x = 64) in;
shared float parts[64];
void main() {
    uint row = gl_WorkGroupID.x, own = gl_LocalInvocationID.x;
    float total = 0;
    for (uint k = own; k < N; k += 64) total += a[row * N + k] * b[k];
    parts[own] = total;
    for (uint width = 32; width > 0; width /= 2) {
        barrier();
        if (own < width) parts[own] += parts[own + width];
    }
    if (own == 0) c[row] = parts[0];
}
"""
BUFFERS = """#version 450
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer C { float c[]; };
"""


def stream(groups: int) -> Plan:
    return _plan(STREAM, [(256 * groups,)] * 3, (groups, 1, 1), "3 * a + b")


def arithmetic(groups: int, turns: int) -> Plan:
    """Return a plan whose loop converges on 2a, so that more turns are more work for the same answer."""
    return _plan(f"#define TURNS {turns}{ARITHMETIC}", [(256 * groups,)] * 3, (groups, 1, 1), "2 * a")


def matmul(n: int) -> Plan:
    return _plan(f"#define N {n}{MATMUL}", [(n, n)] * 3, (n // 16, n // 16, 1), "a @ b")


def matvec(n: int) -> Plan:
    return _plan(f"#define N {n}{MATVEC}", [(n, n), (n,), (n,)], (n, 1, 1), "a @ b")


def hundred(software: bool) -> list[Plan]:
    """Return a hundred distinct plans, which take 2 to some hundreds of µs on a GPU, or a few ms in software."""
    if software:
        recipes = [functools.partial(stream, 4 * n) for n in range(1, 26)]
        recipes += [functools.partial(arithmetic, 4, 32 + 10 * n) for n in range(46)]
        recipes += [functools.partial(matmul, 16 * n) for n in range(1, 5)]
        recipes += [functools.partial(matvec, 32 + 4 * n) for n in range(25)]
    else:
        recipes = [functools.partial(stream, round(64 * 1.224**n)) for n in range(25)]
        recipes += [functools.partial(arithmetic, 1024, 64 * round(8 * 1.24**n)) for n in range(25)]
        recipes += [functools.partial(matmul, 48 * n) for n in range(1, 26)]
        recipes += [functools.partial(matvec, 128 + 96 * n) for n in range(25)]
    random.Random(0).shuffle(recipes)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda recipe: recipe(), recipes))


def _plan(source: str, shapes: list[tuple[int, ...]], groups: tuple[int, int, int], reference: str) -> Plan:
    buffers = [
        Buffer(name=name, dtype="f32", shape=shape, role="output" if name == "c" else "input")
        for name, shape in zip("abc", shapes, strict=True)
    ]
    bindings = tuple(Binding(binding=number, buffer=name) for number, name in enumerate("abc"))
    step = Pass(spirv=_compiled(BUFFERS + source), bindings=bindings, groups=groups)
    return Plan(buffers=tuple(buffers), passes=(step,), check=Check(references={"c": reference}))


@functools.cache
def _compiled(source: str) -> str:
    command = [os.environ["VKFARM_GLSLC"], "-O", "--target-env=vulkan1.1", "-fshader-stage=compute", "-", "-o", "-"]
    module = subprocess.run(command, input=source.encode(), stdout=subprocess.PIPE, check=True).stdout
    MODULES[digest(module)] = module
    return digest(module)
