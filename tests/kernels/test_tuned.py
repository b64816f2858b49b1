"""The tuned conv2d and matmul are right in every method and schedule, and their rules serve any shape."""

import random
import re

import pytest

from tests.kernels.checking import KERNELS, checking

ODD_PRODUCT = {"M": 37, "N": 45, "K": 131}
ODD_CONVOLUTION = {"N": 2, "Cin": 19, "H": 9, "W": 14, "Cout": 13, "KH": 3, "KW": 3, "padding": 1}
SMALL_TILES = {"THREAD_M": 4, "THREAD_N": 4, "LANES_M": 4, "LANES_N": 8, "SLICES": 1, "STEP": 4, "RESIDENT": 2}
TILED, SLICED = SMALL_TILES | {"method": "tiled"}, SMALL_TILES | {"method": "sliced", "LANES_M": 2, "SLICES": 4}
SLIDING = {"method": "sliding", "ROWS": 2, "DEPTH": 4, "THREADS": 128, "RESIDENT": 4}
IMPLICIT, WINOGRAD = SMALL_TILES | {"method": "implicit"}, SMALL_TILES | {"method": "winograd"}


@pytest.fixture(scope="module")
def validated(lavapipe, validation):
    """Yield a function that says what is wrong with a plan's outputs, or what the validation layer objects to."""
    validation.messages()
    with checking(validation.watch(lavapipe)) as fault_of:
        yield lambda planned: fault_of(planned) + validation.messages()


def schedule(scope):
    if not scope["SHARED"]:
        return "whole"
    kind = "split" if scope["PITCH"] % scope["SPAN"] == 0 else "stream"
    return kind if scope["SHARED"] == scope["TILES"] else f"whole, then {kind}"


@pytest.mark.parametrize(
    ("case", "parameters", "expected"),
    [
        (ODD_PRODUCT | {"batch": 2, "TA": 1, "TB": 1}, TILED, "whole"),
        ({"M": 13, "N": 61, "K": 3001}, TILED | {"SLICES": 2}, "split"),
        (
            {"M": 27, "N": 156, "K": 3000, "TB": 1},
            TILED | {"THREAD_M": 8, "SLICES": 4, "RESIDENT": 1},
            "whole, then split",
        ),
        ({"M": 15, "N": 156, "K": 9000}, TILED, "stream"),
        ({"M": 15, "N": 412, "K": 9000}, TILED, "whole, then stream"),
    ],
)
def test_tiled_matmul_is_right_in_every_schedule(case, parameters, expected, planner, lavapipe, validated):
    assert schedule(planner.kernel_case("matmul", case, lavapipe.pool, parameters).instance("tuned").scope) == expected
    assert validated(planner.plan("matmul", "tuned", case, lavapipe.pool, parameters)) == ""


@pytest.mark.parametrize(
    ("kernel", "case", "parameters"),
    [
        ("matmul", {"M": 7, "N": 36, "K": 500, "TB": 1, "batch": 2}, SLICED),
        ("matmul", ODD_PRODUCT | {"M": 3}, SLICED | {"LANES_M": 1, "LANES_N": 4, "SLICES": 32, "STEP": 8}),
        ("conv2d", ODD_CONVOLUTION | {"H": 2, "W": 6, "Cin": 3000, "KH": 1, "KW": 1, "padding": 0}, IMPLICIT),
        ("conv2d", ODD_CONVOLUTION, WINOGRAD | {"BLOCK": 4}),
        ("conv2d", ODD_CONVOLUTION | {"padding": 2}, WINOGRAD | {"BLOCK": 2}),
        ("conv2d", ODD_CONVOLUTION | {"N": 1, "Cin": 2560, "W": 8}, WINOGRAD | {"BLOCK": 4}),
        ("conv2d", ODD_CONVOLUTION | {"KW": 2}, {"method": "staged", "DEPTH": 8, "LAYERS": 2, "SLICES": 2, "STEP": 2}),
        ("conv2d", ODD_CONVOLUTION | {"Cin": 2, "stride": 2, "dilation": 2}, {"method": "direct", "RUN": 2}),
        ("conv2d", ODD_CONVOLUTION, SLIDING | {"ROWS": 4}),
        ("conv2d", ODD_CONVOLUTION | {"Cin": 3, "W": 16, "stride": 2}, SLIDING),
    ],
    ids=[
        "sliced",
        "folded",
        "1x1",
        "winograd 4",
        "winograd 2",
        "deepest winograd",
        "staged",
        "direct",
        "slices",
        "quads",
    ],
)
def test_every_method_is_right_at_its_edges(kernel, case, parameters, planner, lavapipe, validated):
    assert validated(planner.plan(kernel, "tuned", case, lavapipe.pool, parameters)) == ""


def random_case(kernel, rng):
    def size(most):
        return int(most ** rng.random())

    if kernel == "matmul":
        return {"M": size(8192), "N": size(8192), "K": size(8192), "batch": size(4), "TB": rng.randrange(2)}
    taps = {"KH": rng.choice([1, 3, 3, 4, 7]), "KW": rng.choice([1, 3, 3, 4, 7])}
    steps = {"padding": rng.randrange(3), "stride": rng.choice([1, 1, 2]), "dilation": rng.choice([1, 1, 1, 2])}
    return (
        {"N": size(8), "Cin": size(1024), "H": 12 + size(128), "W": 12 + size(128), "Cout": size(1024)} | taps | steps
    )


@pytest.mark.parametrize("kernel", ["conv2d", "matmul"])
@pytest.mark.parametrize(("vendor", "shared_bytes"), [("NVIDIA", 49152), ("another", 16384)])
def test_any_shape_gets_a_plan_that_fits_the_device(kernel, vendor, shared_bytes, planner, lavapipe):
    limits = {"maxComputeSharedMemorySize": shared_bytes, "maxStorageBufferRange": 2**32 - 1}
    offered = lavapipe.pool.capabilities
    offered = offered.model_copy(update={"cores": 132, "limits": offered.limits | limits})
    pool = lavapipe.pool.model_copy(update={"vendor": vendor, "software": False, "capabilities": offered})
    rng = random.Random(kernel)
    plans = [planner.plan(kernel, "tuned", random_case(kernel, rng), pool).plan for _ in range(60)]
    assert len({step.spirv for plan in plans for step in plan.passes}) > 1


@pytest.mark.parametrize("kernel", ["conv2d", "matmul"])
def test_no_override_names_a_shape(kernel):
    assert [rule.when for rule in KERNELS[kernel].variants["tuned"].overrides if re.search(r"== \d", rule.when)] == []
