"""These helpers write a kernel and its plan from a few words."""

from tests.measuring.kernels import compiled
from vkfarm.model.plan import Binding, Buffer, Check, Pass, Plan

_TYPES = {"f16": "float16_t", "f32": "float", "i32": "int", "u32": "uint"}
HALF_STORAGE = {"features": ("storageBuffer16BitAccess",)}
HALF = {"features": ("shaderFloat16", "storageBuffer16BitAccess"), "extensions": ("VK_KHR_shader_float16_int8",)}


def buffer(name, *shape, dtype="f32", **keys):
    return Buffer(name=name, dtype=dtype, shape=shape, **keys)


def output(name, *shape, **keys):
    return buffer(name, *shape, role="output", **keys)


def step(body, buffers, threads, *, local=8, header="", types=None, timed=True):
    """Return a pass in which `i` is the invocation's number, and each buffer is an array of its name."""
    declared = {entry.name: _TYPES[entry.dtype] for entry in buffers} | (types or {})
    lines = ["#version 450", "#extension GL_EXT_shader_explicit_arithmetic_types : enable"]
    lines += ["#extension GL_EXT_shader_16bit_storage : enable", f"layout(local_size_x = {local}) in;", header]
    lines += [
        f"layout(binding = {number}) buffer B{number} {{ {scalar} {name}[]; }};"
        for number, (name, scalar) in enumerate(declared.items())
    ]
    source = "\n".join([*lines, f"void main() {{ uint i = gl_GlobalInvocationID.x; {body} }}"])
    bindings = tuple(Binding(binding=number, buffer=name) for number, name in enumerate(declared))
    return Pass(spirv=compiled(source, "-O"), bindings=bindings, groups=(-(-threads // local), 1, 1), timed=timed)


def kernel(body, buffers, threads, reference=None, *, before=(), check=None, needs=None, **keys):
    references = {entry.name: reference for entry in buffers if entry.role == "output" and reference}
    return Plan(
        buffers=tuple(buffers),
        passes=(*before, step(body, buffers, threads, **keys)),
        check=Check(references=references, **check or {}),
        **needs or {},
    )


def passes(result):
    assert result.head_us, result.detail
    assert "base is wrong" not in result.detail
    return result


def wrong(result):
    """Return what is said of a wrong head, whose base must be right."""
    assert result.verdict == "wrong", result.detail
    assert "base is wrong" not in result.detail
    return result.detail
