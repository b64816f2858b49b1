import struct

import pytest

from tests.suite.support import gemm, small

MIXED = """struct Pair { int low; float high; };
layout(push_constant) uniform P { uint n; float alpha; ivec2 size; Pair pair; uint steps[2]; };"""
USE_MIXED = "out_[0] = alpha;"
SPECS = """layout(constant_id = 1) const float SCALE = 0.5;
layout(constant_id = 2) const bool FAST = true;
layout(constant_id = 4) const int SHIFT = -3;"""
IMAGES = """layout(binding = 1, rgba16f) uniform writeonly image2D target;
layout(binding = 2) uniform sampler3D source;"""
USE_IMAGES = "imageStore(target, ivec2(0), texelFetch(source, ivec3(0), 0));"
IMAGE_BUFFERS = """{ name = "t", kind = "image", dtype = "f16", shape = [2, 2, 4], scratch = true },
{ name = "s", kind = "image", dtype = "f32", shape = [1, 2, 2, 4] }"""


def mixed(constants):
    return small(MIXED, USE_MIXED, f"push_constants = {constants}")


def specialised(constants):
    return small(SPECS, "out_[0] = SCALE;", f"spec_constants = {constants}", local="local_size_x_id = 0")


@pytest.mark.parametrize(
    "constants",
    [
        '[7, { value = "1 / 4", type = "f32" }, [-1, 2], -5, { value = 2, type = "f32" }, 8, 9]',
        '{ steps = [8, 9], alpha = "1 / 4", n = 7, size = [-1, 2], pair = [-5, 2] }',
        '{ steps = [8, 9], alpha = 0.25, n = 7, "size[0]" = -1, "size[1]" = 2, "pair.low" = -5, "pair.high" = 2 }',
    ],
)
def test_push_constants_land_where_the_shader_reads_them(suites, constants):
    expected = struct.pack("<IfiiifII", 7, 0.25, -1, 2, -5, 2.0, 8, 9)
    assert suites.plan(mixed(constants)).passes[0].push_constants == expected.hex()


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ("[1, 2]", "gives 2 and the shader takes 8; there is no value for 'size[0]'"),
        ("[1, 2, 3, 4, 5, 6, 7, 8]", "'alpha' is f32 in the shader, but the manifest gives a 32-bit integer"),
        ("{ n = 1, alpah = 1, size = [1, 2], pair = [1, 2], steps = [1, 2] }", "'alpha'; the manifest gives 'alpah'"),
        ("{ n = 1, alpha = 1, size = 1, pair = [1, 2], steps = [1, 2] }", "'size' has 2 components"),
        ("{ n = -1, alpha = 1, size = [1, 2], pair = [1, 2], steps = [1, 2] }", "-1 is out of range for 'n'"),
        ("{ n = 0.5, alpha = 1, size = [1, 2], pair = [1, 2], steps = [1, 2] }", "'n' is u32, but '0.5' gives 0.5"),
        ("{ n = 1, alpha = 1e39, size = [1, 2], pair = [1, 2], steps = [1, 2] }", "out of range for 'alpha'"),
    ],
)
def test_push_constants_that_disagree(suites, constants, message):
    assert message in suites.refusal(mixed(constants))


def test_a_constant_by_position_is_a_32_bit_integer_of_either_sign(suites):
    plan = suites.plan(gemm('["M", "N", "K"]', '[-1, "2**32 - 1", "K / 2 * 2"]'))
    assert plan.passes[0].push_constants == "ffffffffffffffff40000000"
    assert "4294967296 is out of range for 'N'" in suites.refusal(gemm('["M", "N", "K"]', '[1, "2**32", 1]'))
    assert "no member for 'TILE'" in suites.refusal(gemm('["M", "N", "K"]', '["M", "N", "K", "TILE"]'))


@pytest.mark.parametrize("constants", ["{ local_size_x = 64, FAST = false }", "{ 0 = 64, 2 = 0 }"])
def test_spec_constants_have_the_shaders_defaults_filled_in(suites, constants):
    expected = ((0, "40000000"), (1, "0000003f"), (2, "00000000"), (4, "fdffffff"))
    assert suites.plan(specialised(constants)).passes[0].spec_constants == expected


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ("{ SCALES = 1 }", "k.comp: spec_constants: the shader has no constant 'SCALES'; did you mean 'SCALE'?"),
        ('[1, { value = 1, type = "f32" }, 1, 0, 0, 0]', "no constant_id 5"),
        ("[1, 1]", "'SCALE' is f32"),
        ("{ FAST = 2 }", "out of range for 'FAST'"),
        ("[0]", "the local size is 0 x 1 x 1"),
        ("[100000]", "the local size is 100000 x 1 x 1"),
    ],
)
def test_spec_constants_that_disagree(suites, constants, message):
    assert message in suites.refusal(specialised(constants))


def test_a_uniform_block_gets_its_own_padding(suites):
    block = "layout(binding = 5) uniform U { float scale; vec3 size; int pair[2]; mat2 turn; };"
    members = "{ scale = 2, size = [3, 4, 5], pair = [6, 7], turn = [[1, 2], [3, 4]] }"
    table = f'{{ name = "u", kind = "uniform", binding = 5, members = {members} }}'
    plan = suites.plan(small(block, "out_[0] = scale;", buffers=table))
    assert plan.buffers[1].content == struct.pack("<f12x3f4xi12xi12x2f8x2f", 2, 3, 4, 5, 6, 7, 1, 2, 3, 4).hex()
    assert [(binding.binding, binding.descriptor) for binding in plan.passes[0].bindings][1] == (5, "uniform_buffer")


def test_an_images_descriptor_comes_from_the_shader(suites):
    bindings = suites.plan(small(IMAGES, USE_IMAGES, buffers=IMAGE_BUFFERS)).passes[0].bindings
    assert [binding.descriptor for binding in bindings] == ["storage_buffer", "storage_image", "combined_image_sampler"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"f16"', '"f32"', "binding 1 ('target') has f16x4 texels, but the manifest's 't' has f32x4"),
        ('"f32"', '"i32"', "binding 2 ('source') has float texels"),
        ("[1, 2, 2, 4]", "[2, 2, 4]", "is a 3D image, but the manifest's 's' is 2D"),
        ('"t", kind = "image"', '"t"', "binding 1 ('target') needs kind = \"image\""),
        ('"s", kind = "image"', '"s", kind = "host"', "binding 2 ('source') has no buffer in the manifest"),
        ("4] }", '4] }, { name = "x", dtype = "f32", shape = [1] }', "no binding 3 for buffer 'x'"),
    ],
)
def test_bindings_that_disagree(suites, old, new, message):
    assert message in suites.refusal(small(IMAGES, USE_IMAGES, buffers=IMAGE_BUFFERS.replace(old, new)))


def test_another_descriptor_set_is_named(suites):
    files = small("layout(set = 1, binding = 0) buffer Far { float far[]; };", "out_[0] = far[0];")
    assert "binding 0 of set 1 ('Far') has no buffer" in suites.refusal(files)


def test_passes_set_their_own_keys_over_the_kernels(suites):
    keys = """defines = { A = 1, B = 2 }
passes = [{ bindings = ["t"], defines = { A = 3 }, groups = ["A", "B"], timed = false }, { bindings = ["out"] }]
groups = ["A"]"""
    table = '{ name = "t", dtype = "f32", shape = [4], scratch = true }'
    first, second = suites.plan(small(body="out_[0] = A + B;", keys=keys, buffers=table)).passes
    assert (first.groups, first.timed, first.bindings[0].buffer) == ((3, 2, 1), False, "t")
    assert (second.groups, second.timed, second.bindings[0].buffer) == ((1, 1, 1), True, "out")
    assert first.spirv != second.spirv
