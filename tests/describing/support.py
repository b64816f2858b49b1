"""These helpers write a kernel of one workgroup around the lines that a test is about."""

X = '{ name = "x", dtype = "f32", shape = [64] }'
Y = '{ name = "y", dtype = "f32", shape = [64], output = true }'
READ_X = "layout(binding = 0) readonly buffer X { float x[]; };\n"
WRITE_Y = "layout(binding = 1) writeonly buffer Y { float y[]; };\n"
SMALL_TYPES = "#extension GL_EXT_shader_explicit_arithmetic_types : require\n"


def manifest(shader, buffers=f"{X}, {Y}", keys='reference = "2 * x"'):
    source = "spirv" if shader.endswith(".spv") else "shader"
    groups = "" if "groups =" in keys or "indirect =" in keys else "groups = [1]"
    return f'[kernels.k]\n{source} = "{shader}"\nflags = []\nbuffers = [{buffers}]\n{groups}\n{keys}\n'


def glsl(declarations, body):
    main = f"void main() {{ uint i = gl_GlobalInvocationID.x; {body} }}"
    return f"#version 450\n{declarations}\nlayout(local_size_x = 64) in;\n{main}\n"


def kernel(declarations, body, buffers=f"{X}, {Y}", keys='reference = "2 * x"'):
    return {"vkfarm.toml": manifest("k.comp", buffers, keys), "k.comp": glsl(declarations, body)}


def with_keys(buffer, keys):
    return f"{buffer[:-2]}, {keys} }}"
