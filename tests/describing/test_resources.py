import pytest

from tests.describing.support import READ_X, WRITE_Y, X, Y, kernel, with_keys
from vkfarm.errors import InputError

DOUBLE = "y[i] = 2 * x[i];"
Z = X.replace('"x"', '"z"')
POINTERS = """#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
layout(buffer_reference) buffer Floats { float v[]; };
"""


def test_other_sets_by_name_and_by_number(check):
    declarations = (READ_X + WRITE_Y).replace("binding = 1", "set = 2, binding = 0")
    assert check(kernel(declarations, DOUBLE)) == ""
    buffers = f"{Z}, {with_keys(Y, 'set = 2')}"
    assert check(kernel(declarations, DOUBLE, buffers, 'reference = "2 * z"')) == ""


def test_order_beats_names_inside_a_repository(suites):
    crossed = f"{X.replace('x', 'y')}, {Y.replace('y', 'x', 1)}"
    plan = suites.plan(kernel(READ_X + WRITE_Y, DOUBLE, crossed, ""))
    assert [binding.buffer for binding in plan.passes[0].bindings] == ["y", "x"]


def test_an_array_of_descriptors(check):
    declarations = "layout(binding = 0) readonly buffer X { float v[]; } terms[2];\n" + WRITE_Y
    body = "y[i] = terms[0].v[i] - 3 * terms[1].v[i];"
    first, second = with_keys(X, 'binding = "terms[0]"'), with_keys(Z, 'binding = "0[1]"')
    assert check(kernel(declarations, body, f"{first}, {second}, {Y}", 'reference = "x - 3 * z"')) == ""
    assert check(kernel(declarations, body, keys='reference = "-2 * x"')) == ""
    detail = check(kernel(declarations, body, f"{first}, {with_keys(Y, 'binding = 1')}"))
    assert detail.endswith("binding 0 ('terms') has no buffer for its element 1")


def test_two_bindings_on_one_buffer(check):
    both = with_keys(Y, 'binding = ["x", "y"], range = [-1, 1]')
    assert check(kernel(READ_X + WRITE_Y, DOUBLE, both, 'reference = "2 * y"')) == ""
    detail = check(kernel(READ_X + WRITE_Y, DOUBLE, f"{with_keys(Z, 'binding = [0, 1]')}, {both}", ""))
    assert detail.endswith("is given both 'z' and 'y'")


def test_a_pass_binds_by_name(check):
    keys = 'passes = [{ bindings = { x = "x", y = "z" } }, { bindings = { y = "y", X = "z" } }]\nreference = "4 * x"'
    assert check(kernel(READ_X + WRITE_Y, DOUBLE, f"{X}, {Y}, {with_keys(Z, 'scratch = true')}", keys)) == ""


def test_texel_buffers(check):
    declarations = "layout(binding = 0) uniform samplerBuffer x; layout(binding = 1, r32f) uniform imageBuffer y;"
    body = "imageStore(y, int(i), texelFetch(x, int(i)).gggg);"
    buffers = f'{{ name = "x", kind = "texel", dtype = "u8", shape = [64, 4] }}, {Y}'
    assert check(kernel(declarations, body, buffers, 'reference = "x[:, 1] / 255"')) == ""


def test_normalised_images_and_a_lone_sampler(check):
    declarations = """layout(binding = 0) uniform texture2D x; layout(binding = 1, rgba8) uniform image2D y;
    layout(binding = 2) uniform sampler nearest;"""
    body = "imageStore(y, ivec2(i, 0), 1 - textureLod(sampler2D(x, nearest), vec2((i + 0.5) / 64, 0.5), 0));"
    image = 'kind = "image", dtype = "u8", shape = [1, 64, 4]'
    buffers = f'{{ name = "x", {image} }}, {{ name = "y", {image}, output = true }}'
    assert check(kernel(declarations, body, buffers, 'reference = "255 - x"')) == ""
    assert check(kernel(declarations, body, buffers, 'reference = "x"')).startswith("wrong")


def test_addresses_in_push_constants_and_in_a_uniform_block(check):
    block = "uniform P { float scale; Floats source; uvec2 target; } p;"
    body = "Floats(p.target).v[i] = p.scale * p.source.v[i];"
    members = '{ scale = 2, source = "x", target = "y" }'
    keys = f'push_constants = {members}\nreference = "2 * x"'
    assert check(kernel(f"{POINTERS}layout(push_constant) {block}", body, keys=keys)) == ""
    buffers = f'{X}, {Y}, {{ name = "p", kind = "uniform", members = {members} }}'
    assert check(kernel(f"{POINTERS}layout(binding = 0) {block}", body, buffers)) == ""
    detail = check(kernel(f"{POINTERS}layout(push_constant) {block}", body, keys=keys.replace("= 2,", '= "x",')))
    assert detail.endswith("'scale' cannot hold the address of 'x'")


def test_a_grid_from_a_buffer(check):
    buffers = f'{X}, {Y}, {{ name = "grid", dtype = "u32", shape = [3], value = "[2, 1, 1]" }}'.replace("64", "128")
    keys = 'indirect = "grid"\nreference = "2 * x"'
    assert check(kernel(READ_X + WRITE_Y, DOUBLE, buffers, keys)) == ""
    assert "would be random" in check(
        kernel(READ_X + WRITE_Y, DOUBLE, buffers.replace(', value = "[2, 1, 1]"', ""), keys)
    )
    with pytest.raises(InputError, match='write indirect = "BUFFER"'):
        check(kernel(READ_X + WRITE_Y, DOUBLE, buffers, 'groups = ["grid[0]"]'))
