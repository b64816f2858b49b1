"""These tests check what the shipped suite asks of devices."""

import random
from itertools import product

import pytest

from tests.kernels.checking import KERNELS, checking
from vkfarm.errors import UnsupportedError
from vkfarm.tuning.space import Space

SIX = [load + hoisting for load, hoisting in product(("clamp", "branch", "swapped"), ("", "_hoisted"))]


def test_the_six_conv2d_variants_differ_and_need_no_more_than_kp_has(planner, lavapipe):
    found = [planner.plan("conv2d", name, KERNELS["conv2d"].software_cases[0], lavapipe.pool).plan for name in SIX]
    assert len({plan.passes[0].spirv for plan in found}) == 6
    for plan in found:
        [dispatch] = plan.passes
        assert (plan.api_version, plan.features, plan.extensions) == ((1, 1), (), ())
        assert [number for number, _ in dispatch.spec_constants] == list(range(len(dispatch.spec_constants)))
        assert len(bytes.fromhex(dispatch.push_constants)) <= 128


@pytest.mark.parametrize(
    ("kernel", "variant", "taken", "named"),
    [
        ("conv2d", "f16_weights", {"features": ()}, "storageBuffer16BitAccess"),
        ("conv2d", "f16_cooperative", {"features": ()}, "cooperativeMatrix"),
        ("matmul_f16", "cooperative", {"cooperative_matrices": ()}, "16x16x16:f16,f16,f32,f32"),
        ("matmul_f16", "workgroup_scope", {}, "cooperativeMatrixWorkgroupScope"),
        ("vmt", "row_per_subgroup", {"subgroup_operations": ("basic",)}, "subgroup arithmetic"),
    ],
)
def test_a_device_that_lacks_a_feature_is_told_which(kernel, variant, taken, named, planner, lavapipe):
    pool = lavapipe.pool.model_copy(update={"capabilities": lavapipe.pool.capabilities.model_copy(update=taken)})
    with pytest.raises(UnsupportedError, match=named):
        planner.plan(kernel, variant, KERNELS[kernel].software_cases[0], pool)


@pytest.mark.parametrize(
    ("case", "variant"),
    [
        ({"M": 128, "N": 48, "K": 2048}, "split_k"),
        ({"M": 128, "N": 48, "K": 2048, "batch": 2}, "vec4"),
        ({"M": 12, "N": 1024, "K": 2048}, "vec4"),
        ({"M": 517, "N": 333, "K": 1001}, "packed"),
    ],
)
def test_matmul_s_default_follows_the_shape(case, variant, planner, lavapipe):
    assert planner.kernel_case("matmul", case, lavapipe.pool).default().variant == variant


@pytest.mark.parametrize("kernel", KERNELS)
def test_what_a_search_may_try_is_right(kernel, planner, lavapipe):
    space = Space(planner, kernel, KERNELS[kernel].software_cases[-1], lavapipe.pool)
    allowed = list(map(space.choice_at, space.candidates()[0]))
    assert len(allowed) >= 20
    # lavapipe has room for the smallest quarter, and compiles it quickly.
    small = sorted(
        allowed, key=lambda choice: sum(size for size in choice.configuration.values() if not isinstance(size, str))
    )[: len(allowed) // 4]
    with checking(lavapipe) as fault_of:
        assert fault_of(space.plan(random.Random(kernel).choice(small))) == ""
