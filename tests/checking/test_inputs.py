"""Inputs exercise the code, and never send it astray."""

import pytest

from tests.checking.support import buffer, kernel, output, passes, step, wrong
from tests.measuring.kernels import MODULES
from vkfarm.model.plan import Check
from vkfarm_worker.runners.shader.child.check import probes
from vkfarm_worker.runners.shader.child.check.inputs import hardest_draw
from vkfarm_worker.runners.shader.child.check.traits import Traits

WORDS = [buffer("w", 512, dtype="u32"), output("c", 512, dtype="u32")]
FLOATS = [buffer("a", 512), buffer("b", 512), output("c", 512)]


def words(body, reference=None, **keys):
    return kernel(body, WORDS, 512, reference, **keys)


@pytest.mark.parametrize(
    ("right", "careless"),
    [
        ("(w[i] & 255) + (w[i] >> 8 & 255) + (w[i] >> 24)", "(w[i] & 255) + (w[i] >> 8 & 255)"),
        ("max(w[i], w[i ^ 1])", "max(int(w[i]), int(w[i ^ 1]))"),
        ("w[i ^ 1]", "w[i ^ 1] & 0xFFFF"),
        ("uint(64 + 8 * dot(unpackHalf2x16(w[i]), vec2(1)))", "uint(64 + 8 * unpackHalf2x16(w[i]).x)"),
    ],
)
def test_every_bit_of_a_word_counts(compare, right, careless):
    wrong(compare(words(f"c[i] = {right};"), words(f"c[i] = {careless};")))


@pytest.mark.parametrize(
    ("body", "is_wide"),
    [
        ("c[i] = w[w[i]];", False),
        ("c[i] = w[w[i] >> 2];", False),
        ("c[i] = w[w[i] & 0xFFFF];", False),
        ("c[i] = 1; for (uint k = 0; k < w[i]; k++) c[i] *= 3;", False),
        ("c[i] = 1; for (uint k = 0; ; k++) { c[i] *= 3; if (k > w[i] / 2) break; }", False),
        ("tile[i % 8] = w[i]; barrier(); c[tile[7 - i % 8]] = i;", False),
        ("c[i] = uint(sqrt(float(w[i])));", False),
        ("c[i] = w[w[i] & 255];", True),
        ("c[i] = w[w[i] >> 24];", True),
        ("c[i] = w[w[i] >> 8 & 511];", True),
        ("c[i] = w[w[i] & ((1 << gl_NumWorkGroups.y) - 1)];", True),
        ("c[i] = w[w[i] & LAST];", True),
        ("uint rank = 0; for (uint k = 0; k < 512; k++) rank += uint(w[k] < w[i]); c[rank] = i;", True),
        ("c[i] = w[w[i] < 512 ? w[i] : 0];", False),
        ("tile[i % 8] = w[i]; barrier(); c[i] = bitCount(tile[7 - i % 8]);", True),
    ],
)
def test_an_index_or_a_count_stays_small(body, is_wide):
    header = "shared uint tile[8]; layout(constant_id = 0) const uint BINS = 16; const uint LAST = BINS - 1;"
    draw = hardest_draw(Traits(words(body, header=header), MODULES))
    assert ("w" in draw.packed | draw.numbers) == is_wide


def test_an_index_stays_small_through_an_earlier_pass():
    buffers = [*WORDS, buffer("copy", 512, dtype="u32", role="scratch")]
    plan = kernel("c[copy[i]] = i;", buffers, 512, before=[step("copy[i] = w[i] + 1;", buffers, 512)])
    assert not hardest_draw(Traits(plan, MODULES)).numbers


@pytest.mark.parametrize("has_reference", [True, False])
def test_an_integer_may_not_lose_precision_on_its_way_to_a_float(compare, has_reference):
    buffers = [buffer("w", 512, dtype="i32"), buffer("a", 512), output("c", 512)]

    def scaled(value, reference="w * a"):
        return kernel(f"c[i] = {value} * a[i];", buffers, 512, reference if has_reference else None)

    passes(compare(scaled("float(w[i])"), scaled("0.1 * float(10 * w[i])")))
    wrong(compare(scaled("float(w[i])"), scaled("unpackHalf2x16(packHalf2x16(vec2(w[i]))).x")))
    cubed = passes(compare(None, scaled("float(w[i] * w[i] * w[i])", "w * w * w * a")))
    assert ("small integers were used" in cubed.detail) == has_reference


@pytest.mark.parametrize("reference", ["sum(float(w) * float(w))", None])
def test_large_integers_do_not_hide_a_dropped_term(compare, reference):
    body = "float s = 0; for (int k = {}) s += float(w[k]) * float(w[k]); c[i] = s;"
    buffers = [buffer("w", 4096, dtype="i32"), output("c", 8)]
    base, backwards, short = (
        kernel(body.format(loop), buffers, 8, reference)
        for loop in ("0; k < 4096; k++", "4095; k >= 0; k--", "0; k < 4095; k++")
    )
    passes(compare(base, backwards))
    assert wrong(compare(base, short)).startswith("on inputs that are small integers")


def test_sums_that_overflow_get_small_integers_and_say_so(compare):
    result = passes(compare(None, words("c[i] = (w[i] + w[i]) / 3;", "(w + w) // 3")))
    assert "small ones were used" in result.detail
    wrong(compare(None, words("c[i] = w[i] & 15;", "(w & 15) + (w >> 28)")))


def test_small_integers_excuse_only_an_overflow(compare):
    wrong(compare(None, words("c[i] = max(int(w[i]), 7);", "maximum(w, 7)")))
    wrong(compare(None, words("c[i] = (w[i] + w[i]) % 65536;", "w + w")))
    scan = words("uint s = 0; for (uint k = 0; k <= i; k++) s += w[k] * w[k]; c[i] = s;", "cumsum(w * w)")
    assert not passes(compare(None, scan)).detail
    assert not passes(
        compare(None, words("c[i] = 0; for (int k = 0; k < 512; k++) c[i] += w[k] * w[k];", "sum(w * w)"))
    ).detail


@pytest.fixture(params=["cheap", "costly"])
def either_cost(request, monkeypatch):
    if request.param == "costly":
        monkeypatch.setattr(probes, "LARGEST", 0)


@pytest.mark.parametrize("has_reference", [True, False])
@pytest.mark.parametrize(
    ("right", "careless", "reference"),
    [
        ("clamp(a[i], 0, 6)", "max(a[i], 0)", "clip(a, 0, 6)"),
        ("exp(min(a[i], 0)) / (1 + exp(-abs(a[i])))", "exp(a[i]) / (1 + exp(a[i]))", "sigmoid(a)"),
    ],
)
def test_head_must_bear_the_large_inputs_that_base_does(
    compare, either_cost, right, careless, reference, has_reference
):
    base, head, reordered = (
        kernel(f"c[i] = {value};", FLOATS, 512, reference if has_reference else None)
        for value in (right, careless, careless.replace("a[i]", "a[i % 512]"))
    )
    assert wrong(compare(base, head)).startswith("on inputs that are 128 times as large")
    passes(compare(head, reordered))


def test_floats_that_give_indices_are_not_enlarged(compare):
    buffers = [buffer("a", 512), buffer("at", 512, dtype="u32", value="int(255 + 255 * a)"), output("c", 512)]
    base, head = (kernel(f"c[i] = {value};", buffers, 512) for value in ("clamp(a[at[i]], 0, 6)", "max(a[at[i]], 0)"))
    passes(compare(base, head))


@pytest.mark.parametrize("reference", ["where(a > 0, b, 2 * b)", None])
def test_zeros_appear(compare, reference):
    base, head = (kernel(f"c[i] = a[i] {test} 0 ? b[i] : 2 * b[i];", FLOATS, 512, reference) for test in (">", ">="))
    wrong(compare(base, head))


@pytest.mark.parametrize("reference", ["a / sqrt(sum(a * a) + 1e-7)", None])
def test_a_norm_needs_its_epsilon(compare, either_cost, reference):
    body = "float s = {}; for (int k = 0; k < 512; k++) s += a[k] * a[k]; c[i] = a[i] / sqrt(s);"
    base, head = (kernel(body.format(first), FLOATS, 512, reference) for first in (1e-7, 0))
    assert wrong(compare(base, head)).startswith("on inputs that are all zeros: c[0] is NaN")
    passes(compare(head.model_copy(update={"check": Check()}), base.model_copy(update={"check": Check()})))


@pytest.mark.parametrize("reference", ["amax(a)", None])
def test_a_maximum_cannot_start_from_zero(compare, either_cost, reference):
    body = "float top = {}; for (int k = 0; k < 512; k++) top = max(top, a[k]); c[i] = top;"
    base, head = (kernel(body.format(first), FLOATS, 512, reference) for first in (-1e30, 0))
    assert wrong(compare(base, head)).startswith("on inputs that are in the lower half of their range")


def test_a_ranking_must_tell_equal_neighbours_apart(compare):
    body = "uint rank = 0; for (uint k = 0; k < 64; k++) rank += uint(a[k] > a[i] || a[k] == a[i] && {});"
    buffers = [buffer("a", 64), output("c", 4, dtype="u32")]
    base, reversed_ties, careless = (
        kernel(body.format(tie) + "if (rank < 4) c[rank] = i;", buffers, 64) for tie in ("k < i", "k > i", "k + 1 < i")
    )
    passes(compare(base, reversed_ties))
    assert wrong(compare(base, careless)).startswith("on inputs that are equal in pairs: c[1] was never written")


def test_zeros_stay_away_from_a_loop_that_only_the_data_ends():
    assert not hardest_draw(Traits(kernel("c[i] = abs(a[i]); while (c[i] < 1) c[i] *= 2;", FLOATS, 512), MODULES)).edges
    assert hardest_draw(
        Traits(kernel("for (uint k = 0; k < i && a[k] < 1; k++) c[i] = a[k];", FLOATS, 512), MODULES)
    ).edges


@pytest.mark.parametrize("reference", ["a / b * b", None])
def test_zeros_stay_away_from_a_kernel_that_is_undefined_on_them(compare, reference):
    base = kernel("precise float ratio = a[i] / b[i]; c[i] = ratio * b[i];", FLOATS, 512, reference)
    passes(compare(base, kernel("c[i] = a[i];", FLOATS, 512, reference)))
