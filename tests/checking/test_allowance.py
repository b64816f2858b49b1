"""Each element is judged by its own scale, and by the precision in which base computes."""

import re

import pytest

from tests.checking.support import HALF, HALF_STORAGE, buffer, kernel, output, passes, wrong

ROWS = [buffer("a", 64, 256), output("c", 64)]


def row_sums(loop="uint k = 0; k < 256; k++", term="a[i * 256 + k]", result="s", reference="sum(a, 1)", **keys):
    return kernel(f"float s = 0; for ({loop}) s += {term}; c[i] = {result};", ROWS, 64, reference, **keys)


@pytest.mark.parametrize("check", [{}, {"tolerance": 1e-3}])
@pytest.mark.parametrize("reference", ["where(arange(64) % 2, -1e9, sum(a, 1))", None])
def test_a_mask_hides_nothing(compare, reference, check):
    def masked(loop):
        return row_sums(loop, result="i % 2 == 1 ? -1e9 : s", reference=reference, check=check)

    base = masked("uint k = 0; k < 256; k++")
    passes(compare(base, masked("int k = 255; k >= 0; k--")))
    assert " of 64 elements differ" in wrong(compare(base, masked("uint k = 0; k < 255; k++")))


@pytest.mark.parametrize("reference", ["sum(a, 1) * where(arange(64) < 32, 1e3, 1e-4)", None])
def test_small_outputs_beside_large_ones_are_checked(compare, reference):
    def scaled(loop):
        return row_sums(loop, result="s * (i < 32 ? 1e3 : 1e-4)", reference=reference)

    base = scaled("uint k = 0; k < 256; k++")
    passes(compare(base, scaled("int k = 255; k >= 0; k--")))
    assert wrong(compare(base, scaled("uint k = i / 63; k < 256; k++"))).startswith("c[63] is")


@pytest.mark.parametrize("reference", ["a * 127", "floor(a * 127 + 0.5)", None])
def test_a_quantiser_may_round_near_ties_either_way_and_nothing_else(compare, reference):
    def quantiser(rounded):
        return kernel(
            f"c[i] = int({rounded});",
            [buffer("a", 1 << 19), output("c", 1 << 19, dtype="i32")],
            1 << 19,
            reference,
            local=64,
        )

    base = quantiser("roundEven(a[i] * 127.0)")
    passes(
        compare(
            base,
            quantiser(
                "floor((a[i] + 1.0) * 127.0 + 0.5) - 127.0" if reference is None else "floor(a[i] * 127.0 + 0.5)"
            ),
        )
    )
    wrong(compare(base, quantiser("floor(a[i] * 127.0 + 0.499)")))


@pytest.mark.parametrize("reference", ["a * b", None])
def test_half_precision_passes_only_where_base_uses_it(compare, reference):
    buffers = [buffer("a", 512), buffer("b", 512), output("c", 512)]
    single = kernel("c[i] = a[i] * b[i];", buffers, 512, reference)
    half = kernel("c[i] = float(float16_t(a[i]) * float16_t(b[i]));", buffers, 512, reference, needs=HALF)
    relaxed = kernel("mediump float x = a[i], y = b[i]; c[i] = x * y;", buffers, 512, reference)
    passes(compare(None, half))
    passes(compare(half, single))
    passes(compare(relaxed, half))
    detail = wrong(compare(single, half))
    assert "base computes in f32, and head in f16" in detail
    stated = {"check": half.check.model_copy(update={"tolerance": float(re.search(r"`tolerance = (.*?)`", detail)[1])})}
    passes(compare(single.model_copy(update=stated), half.model_copy(update=stated)))
    less = {"check": stated["check"].model_copy(update={"tolerance": stated["check"].tolerance * 0.85})}
    wrong(compare(single.model_copy(update=less), half.model_copy(update=less)))


@pytest.mark.parametrize("reference", ["x / sqrt(mean(x * x, 1, True))", None])
@pytest.mark.parametrize(
    ("scaled", "needs"), [("float16_t(float(x[k]) * s)", HALF_STORAGE), ("x[k] * float16_t(s)", HALF)]
)
def test_a_half_precision_norm_cannot_drop_its_tail(compare, reference, scaled, needs):
    def norm(first, summed):
        body = f"""float s = {first};
            for (uint k = i * 4128; k < i * 4128 + {summed}; k++) s += float(x[k]) * float(x[k]);
            s = inversesqrt(s / 4128.0);
            for (uint k = i * 4128; k < i * 4128 + 4128; k++) y[k] = {scaled};"""
        buffers = [buffer("x", 8, 4128, dtype="f16"), output("y", 8, 4128, dtype="f16")]
        return kernel(body, buffers, 8, reference, needs=needs)

    passes(compare(norm(0, 4128), norm(1e-3, 4128)))
    wrong(compare(norm(0, 4128), norm(0, 4096)))


def test_a_coarser_input_does_not_widen_the_allowance(compare):
    def copying(dtype):
        return kernel("c[i] = float(a[i]);", [buffer("a", 64, dtype=dtype), output("c", 64)], 64, needs=HALF_STORAGE)

    wrong(compare(copying("f32"), copying("f16")))


def test_only_a_coarser_type_for_base_s_own_output_widens_the_allowance(compare):
    def product(body, dtype, *more):
        buffers = [buffer("a", 64), output("c", 64, dtype=dtype), *more]
        return kernel(body, buffers, 64, "a * a", needs=HALF)

    base, square = product("c[i] = a[i] * a[i];", "f32"), "c[i] = float16_t(a[i]) * float16_t(a[i]);"
    passes(compare(base, product(square, "f16")))
    wrong(compare(base, product(square + "d[i] = float16_t(c[i]);", "f32", output("d", 64, dtype="f16"))))


def test_each_side_s_error_is_given_and_a_loss_is_seen(compare):
    result = passes(compare(row_sums(), row_sums(result="s * 1.000008")))
    assert 0 < result.base_error < 1e-6 < result.head_error < 8e-6
    assert result.lost_accuracy
    assert not passes(compare(row_sums(), row_sums("int k = 255; k >= 0; k--"))).lost_accuracy


def test_functions_have_vulkan_s_precision(compare):
    buffers = [buffer("a", 4096, range=(-8, 8)), output("c", 4096)]
    for body, reference in {
        "a[i] / (1 + exp(-1.702 * a[i]))": "0.5 * a[i] * (1 + tanh(0.851 * a[i]))".replace("[i]", ""),
        "log(1 + exp(a[i])) - pow(abs(a[i]) + 1, 1.5)": "log(exp(a) + 1) - (abs(a) + 1) ** 1.5",
        "a[i] * 1e-30 * a[i] * 1e-9": "a * a * 1e-39",
    }.items():
        passes(compare(None, kernel(f"c[i] = {body};", buffers, 4096, reference)))
    wrong(compare(None, kernel("c[i] = exp(1.0001 * a[i]);", buffers, 4096, "exp(a)")))


@pytest.mark.parametrize("reference", ["sum(a, 1)", None])
def test_nmse_judges_the_output_as_a_whole(compare, reference):
    def scaled(factor):
        return row_sums(result=f"s * {factor}", reference=reference, check={"nmse": 5e-4})

    passes(compare(scaled(1), scaled(1.02)))
    assert "`nmse = 0.0009" in wrong(compare(scaled(1), scaled(1.03)))


@pytest.mark.parametrize("dtype", ["f32", "u32"])
@pytest.mark.parametrize("reference", ["stack([a / 3, arange(64)], 1)", None])
def test_each_member_of_a_struct_is_compared_in_its_own_type(compare, dtype, reference):
    def hits(value, index):
        buffers = [buffer("a", 64), output("c", 64, 2, dtype=dtype)]
        keys = {"header": "struct Hit { float t; uint id; };", "types": {"c": "Hit"}}
        return kernel(f"c[i] = Hit({value}, {index});", buffers, 64, reference, **keys)

    passes(compare(hits("a[i] / 3", "i"), hits("a[i] * 0.3333333", "i")))
    assert wrong(compare(hits("a[i] / 3", "i"), hits("a[i] / 3", "7u"))).startswith("c[0, 1] is 7, expected 0")
