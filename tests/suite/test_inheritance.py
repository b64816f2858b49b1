"""A change cannot loosen its own check."""

import pytest

from tests.suite.support import EDITED, GEMM, MANIFEST, gemm, make_pool

REFERENCE = "einsum('mk,kn->mn', a, b)"
A = '{ name = "a", dtype = "f32", shape = ["M", "K"]'


def edited(old="", new="", add=""):
    return gemm(old, new, add=add, shader=EDITED)


@pytest.mark.parametrize(
    ("head", "note"),
    [
        (edited(add="tolerance = 100"), "head changes the tolerance; base's was used"),
        (edited(REFERENCE, "a @ b + 1"), "head changes the reference; base's was used"),
        (edited("reference =", "# "), "head changes the reference; base's was used"),
        (edited(A, A + ", range = [0, 0]"), "head changes the contents or role of a; base's were used"),
        (edited(A, A + ", value = 'zeros((M, K))'"), "contents or role of a"),
        (edited(A, A + ", zeroed = true"), ""),
        (edited("output = true", "output = true, value = 'a @ b'"), "contents or role of c"),
    ],
    ids=range(7),
)
def test_head_is_planned_as_if_it_had_left_the_check_alone(suites, head, note):
    arm = suites.arm(GEMM, head)
    assert arm.plan == suites.plan(edited())
    assert note in arm.note


def test_a_manifest_that_would_check_nothing_once_it_is_base_fails(suites):
    result = suites.result(GEMM, edited("output = true", "scratch = true"))
    assert (result.verdict, "none has output = true" in result.detail) == ("failed", True)


def test_values_that_the_reference_names_are_bases_while_heads_own_expressions_keep_heads(suites):
    scaled = MANIFEST.replace(REFERENCE, "alpha * (a @ b)")
    extra = scaled.replace(
        "\n]", '\n{ name = "h", kind = "host", dtype = "f32", shape = ["M", "K"], value = "a * alpha" }]'
    )
    base, head = scaled + "values = { alpha = 2 }", extra + "values = { alpha = 0 }"
    arm = suites.arm(GEMM | {"vkfarm.toml": base}, GEMM | {"vkfarm.toml": head})
    assert arm.plan.values == {"alpha": 2, "head_alpha": 0}
    assert arm.plan.buffers[3].value == "a * head_alpha"
    assert arm.note == "head changes values that the reference names; base's were used"


def test_a_new_case_and_a_new_variant_are_held_to_bases_check(suites):
    head = gemm("M = 64", "M = 65", add='[kernels.gemm.variants.loose]\ntolerance = 9\nreference = "b"')
    work = suites.work(gemm(add="tolerance = 1e-6"), head)
    (arm,) = [arm for measurement in work.measurements for arm in measurement.arms if "M=65" in arm.benchmarks[0]]
    assert arm.benchmarks == ("gemm/default/M=65,N=64,K=64", "gemm/loose/M=65,N=64,K=64")
    assert (arm.plan.check.tolerance, arm.plan.check.references) == (1e-6, {"c": REFERENCE})


def test_other_buffers_need_heads_reference_but_keep_bases_tolerance(suites):
    padded = MANIFEST.replace('["K", "N"]', '["K", "N + 1"]')
    head = GEMM | {"vkfarm.toml": padded.replace(REFERENCE, "a @ b[:, :N]") + "tolerance = 9"}
    arm = suites.arm(gemm(add="tolerance = 1e-6"), head)
    assert (arm.plan.check.tolerance, arm.plan.check.references) == (1e-6, {"c": "a @ b[:, :N]"})
    assert arm.plan.values == {"N": 64}
    assert arm.note.startswith("head's buffers differ from base's, so head's reference was used with base's tolerance")
    result = suites.result(GEMM, GEMM | {"vkfarm.toml": padded.replace("reference =", "#")})
    assert result.verdict == "failed"
    assert "head needs one of its own" in result.detail


def test_a_reference_that_head_adds_counts_only_where_there_is_no_base_output(suites):
    bare = gemm("reference =", "# ")
    arm = suites.arm(bare, edited())
    assert (arm.plan.check.references, arm.note) == ({}, "head adds a reference; base's output was used")
    assert suites.arm(bare | {"gemm.comp": "broken"}, edited()).plan.check.references == {"c": REFERENCE}


def test_nmse_is_bases_too(suites):
    arm = suites.arm(gemm(add="nmse = 1e-7"), edited(add="nmse = 5e-4"))
    assert (arm.plan.check.nmse, arm.note) == (1e-7, "head changes the tolerance; base's was used")
    assert "raises `nmse` from 1e-07 to 0.0005" in arm.gaps[0].message


def test_the_threshold_is_bases_and_suits_the_pool(suites):
    def threshold(base, head, software=False):
        return suites.work(base, head, pool=make_pool(software=software)).measurements[0].threshold

    loose = edited(add="threshold = 0.5\nsoftware_threshold = 0.6")
    assert (threshold(GEMM, loose), threshold(GEMM, loose, software=True)) == (0.01, 0.1)
    assert (threshold(None, loose), threshold(None, loose, software=True)) == (0.5, 0.6)
    assert threshold(gemm("[kernels", "threshold = 0.03\n[kernels"), loose) == 0.03


def test_both_sides_are_timed_in_one_cache_mode(suites):
    measurement = suites.work(GEMM, edited(add='cache = "cold"')).measurements[0]
    assert [plan.cache for plan in measurement.plans] == ["cold", "cold"]
