import numpy as np
import pytest

from tests.describing.support import READ_X, SMALL_TYPES, WRITE_Y, X, Y, kernel, with_keys
from vkfarm.arrays import codecs
from vkfarm.errors import InputError
from vkfarm.model.encodings import ENCODINGS

HITS = READ_X + "struct Hit { vec3 at; uint id; float t; }; layout(binding = 1) buffer H { uint count; Hit hits[]; } h;"
MEMBERS = """{ name = "h.count", dtype = "u32", shape = [1], output = true, zeroed = true },
{ name = "h.hits.at", dtype = "f32", shape = [64, 3], output = true },
{ name = "h.hits.id", dtype = "u32", shape = [64], output = true },
{ name = "h.hits.t", dtype = "f32", shape = [64], output = true }"""
EXPECTED = """[kernels.k.reference]
"h.count" = "64"
"h.hits.at" = "x[:, None] * [1, 2, 3]"
"h.hits.id" = "arange(64)"
h.hits.t = "-x"
"""
HIT = "Hit(x[i] * vec3(1, 2, 3), i, -x[i])"
Q4_0 = "struct Block { float16_t d; uint8_t qs[16]; }; layout(binding = 0) readonly buffer X { Block x[]; };"
DEQUANTISE = "y[i] = float(x[i / 32].d) * (int(uint(x[i / 32].qs[i % 16]) >> (i % 32 / 16 * 4) & 15) - 8);"


def typed(buffer, dtype):
    return buffer.replace("f32", dtype)


def test_a_struct_is_laid_out_from_the_module_and_checked_by_member(check):
    def hits(body):
        return check(kernel(HITS, f"atomicAdd(h.count, 1); h.hits[i] = {HIT}; {body}", f"{X}, {MEMBERS}", EXPECTED))

    assert hits("") == ""
    assert hits("if (i == 5) h.hits[i].id = 7;").startswith("wrong: h.hits.id[5] is 7, expected 5")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('id", dtype = "u32"', 'id", dtype = "f16"', "buffers.h.hits.id: it is u32 in the shader, but dtype is f16"),
        ("[64, 3]", "[64, 4]", "the shader gives it the shape [N, 3], not [64, 4]"),
        ("[64, 3]", "[32, 3]", "its members give it different numbers of elements"),
        ("hits.id", "hits.idx", "no such member; did you mean 'hits.id'?"),
        (MEMBERS.splitlines()[2], "", "the shader's 'h' also needs h.hits.id"),
    ],
)
def test_members_must_agree_with_the_shader(suites, old, new, message):
    assert message in suites.refusal(kernel(HITS, f"h.hits[i] = {HIT};", f"{X}, {MEMBERS.replace(old, new)}", ""))


def test_the_members_of_an_unordered_struct_move_together(check):
    members = MEMBERS.replace("output = true }", "output = true, unordered = true }")
    body = f"i = 63 - i; h.hits[atomicAdd(h.count, 1)] = {HIT};"
    assert check(kernel(HITS, body, f"{X}, {members}", EXPECTED)) == ""
    assert "h.hits.t[" in check(kernel(HITS, body.replace("-x[i]", "-x[63 - i]"), f"{X}, {members}", EXPECTED))


def test_a_member_that_is_an_input_must_not_change(check):
    declarations = "struct P { vec3 at; float speed; }; layout(binding = 0) buffer State { P p[]; };"
    members = (
        '{ name = "p.at", dtype = "f32", shape = [64, 3], output = true, range = [-1, 1] }, '
        '{ name = "p.speed", dtype = "f32", shape = [64] }'
    )
    move = "P old = p[i]; p[i] = P(old.at + old.speed, old.speed);"
    assert check(kernel(declarations, move, members, "")) == ""
    slowed = kernel(declarations, f"{move} if (i == 5) p[i].speed /= 2;", members, "")
    assert "p.speed is an input, and the kernel changed 1 of its elements, from element 5 on" in check(slowed)


def test_a_compaction_is_unordered_and_partial(check):
    declarations = READ_X + WRITE_Y + "layout(binding = 2) buffer N { uint n; };"
    count = '{ name = "n", dtype = "u32", shape = [1], output = true, zeroed = true }'
    buffers = f"{X}, {with_keys(Y, 'unordered = true, partial = true')}, {count}"
    keys = 'reference = { y = "x[x > 0]", n = "sum(x > 0)" }'
    forwards, backwards = (f"{order} if (x[i] > 0) y[atomicAdd(n, 1)] = x[i];" for order in ("", "i = 63 - i;"))
    assert check(kernel(declarations, backwards, buffers, keys)) == ""
    shifted = forwards.replace("(n, 1)]", "(n, 1) + 1]")
    assert "written elements first, and has 1 after them" in check(kernel(declarations, shifted, buffers, keys))
    base = kernel(declarations, forwards, buffers, "")
    assert check(kernel(declarations, backwards, buffers, ""), base) == ""
    assert check(kernel(declarations, backwards.replace("= x[i]", "= x[i / 2]"), buffers, ""), base).startswith("wrong")
    assert "written elements first, and has 1 after them" in check(kernel(declarations, shifted, buffers, ""), base)


def test_a_written_zero_and_a_hole_that_base_has_are_no_holes(check):
    buffers = f"{X}, {with_keys(Y, 'unordered = true, partial = true')}"

    def placing(place):
        return kernel(READ_X + WRITE_Y, f"if (i < 8) y[{place}] = float(i) * x[i];", buffers, "")

    assert check(placing("i"), placing("7 - i")) == ""
    assert check(placing("3 * i"), placing("2 * i")) == ""


@pytest.mark.parametrize("width", [3, 4])
def test_the_padding_of_a_vec3_array_is_not_checked(check, width):
    declarations, buffers = (READ_X + WRITE_Y).replace("float", "vec3"), f"{X}, {Y}".replace("64", f"64, {width}")
    assert check(kernel(declarations, "y[i] = 2 * x[i];", buffers)) == ""
    assert "y[0, 2] was never written" in check(kernel(declarations, "y[i].xy = 2 * x[i].xy;", buffers))


def test_bf16_and_fp8(check):
    declarations = SMALL_TYPES + READ_X.replace("float", "uint8_t") + WRITE_Y.replace("float", "uint16_t")
    body = "y[i] = uint16_t(floatBitsToUint(1.1 * unpackHalf2x16(uint(x[i]) << 8).x) >> 16);"
    buffers = f"{typed(X, 'f8e5m2')}, {typed(Y, 'bf16')}"
    assert check(kernel(declarations, body, buffers, 'reference = "1.1 * x"')) == ""
    assert check(kernel(declarations, body, buffers, 'reference = "1.13 * x"')).startswith("wrong: y[")


def test_blocks_are_dequantised_for_references(check):
    declarations, keys = SMALL_TYPES + Q4_0 + WRITE_Y, 'reference = "x"'
    assert check(kernel(declarations, DEQUANTISE, f"{typed(X, 'q4_0')}, {Y}", keys)) == ""
    assert check(kernel(declarations, DEQUANTISE.replace("- 8", "- 7"), f"{typed(X, 'q4_0')}, {Y}", keys)) != ""
    assert "structs of 18 bytes" in check(kernel(declarations, DEQUANTISE, f"{typed(X, 'q8_0')}, {Y}", keys))
    with pytest.raises(InputError, match="a row of q4_K has a multiple of 256 numbers, not 64"):
        check(kernel(declarations, DEQUANTISE, f"{typed(X, 'q4_K')}, {Y}", keys))


def test_random_bytes_make_no_nans_of_a_structs_floats(check):
    body = "y[i] = 0; for (uint k = 0; k < 64; k++) y[i] += float(x[64 * i + k].d);"
    blocks = '{ name = "x", dtype = "u8", shape = [4096, 18] }'
    assert check(kernel(SMALL_TYPES + Q4_0 + WRITE_Y.replace("writeonly", ""), body, f"{blocks}, {Y}", "")) == ""


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_gives_valid_and_varied_values(name):
    encoding, rng = ENCODINGS[name], np.random.default_rng(0)
    if encoding.scales:
        blocks = codecs.random_blocks(64, name, rng)
    else:
        blocks = codecs.encode(rng.uniform(-1, 1, 64 * encoding.elements), name)
    values = codecs.decode(blocks, name)
    assert blocks.shape == (64, encoding.size) and values.size == 64 * encoding.elements
    assert abs(values.mean()) < 0.2 and 0.3 < values.std() < 0.8


def test_an_index_buffer_stays_within_what_it_indexes(check):
    declarations = READ_X + WRITE_Y + "layout(binding = 2) readonly buffer R { int r[]; };"
    buffers = f'{X.replace("64", "7")}, {Y}, {{ name = "r", dtype = "i32", shape = [64], indexes = "x" }}'
    assert check(kernel(declarations, "y[i] = x[r[i]];", buffers, 'reference = "x[r]"')) == ""


def test_a_dtype_is_checked_against_the_shaders(suites):
    def suite(buffer):
        return kernel(READ_X + WRITE_Y, "y[i] = 2 * x[i];", f"{buffer}, {Y}")

    assert "buffers.x: the shader's 'X' holds f32, but dtype is f16" in suites.refusal(suite(typed(X, "f16")))
    assert "but dtype is i32" in suites.refusal(suite(typed(X, "i32")))
    assert suites.plan(suite(with_keys(typed(X, "f16"), "reinterpret = true")))
    assert suites.plan(kernel(READ_X.replace("float", "uint") + WRITE_Y, "y[i] = x[i];", f"{typed(X, 'f16')}, {Y}"))
