"""Every shipped variant is checked against NumPy, on real software drivers at subgroups of 4, 8 and 16."""

import shutil

import pytest

from tests.kernels.checking import FOLDER, KERNELS, checking, planning, plans
from vkfarm.errors import UnsupportedError
from vkfarm.git.tree import FolderTree
from vkfarm.manifest.load import read_suite
from vkfarm_worker.devices.probing import probe

NEED_MATRICES = {"conv2d/f16_cooperative", "matmul_f16/cooperative", "matmul_f16/lean", "matmul_f16/tuned"}
NEED_NVIDIA = {"matmul_f16/workgroup_scope"}

ODD_CONVOLUTION = {"N": 2, "Cin": 19, "H": 9, "W": 21, "Cout": 35, "KH": 3, "KW": 2, "padding": 1}


@pytest.fixture(scope="module")
def validated(lavapipe, validation):
    with checking(validation.watch(lavapipe)) as fault_of:
        yield fault_of


@pytest.fixture(scope="module")
def narrow(lavapipe_narrow):
    with checking(lavapipe_narrow) as fault_of:
        yield fault_of


def outcomes(planner, fault_of, kernel, cases, pool):
    """Return the faults by variant and case, and the variants that the pool cannot run."""
    faults, unsupported, seen = {}, set(), set()
    for case in cases:
        for variant, planned in plans(planner, kernel, case, pool):
            if isinstance(planned, UnsupportedError):
                unsupported.add(f"{kernel}/{variant}")
            elif planned.digest not in seen:
                seen.add(planned.digest)
                if fault := fault_of(planned):
                    faults[f"{variant} {case}"] = fault
    return faults, unsupported


def among(kernel, names):
    return {name for name in names if name.startswith(f"{kernel}/")}


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_variant_is_right_and_valid(kernel, planner, lavapipe, validated, validation):
    validation.messages()
    faults, unsupported = outcomes(planner, validated, kernel, KERNELS[kernel].software_cases, lavapipe.pool)
    assert faults == {}
    assert unsupported == among(kernel, NEED_NVIDIA)
    assert validation.messages() == ""


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_variant_is_right_at_subgroups_of_4(kernel, planner, lavapipe_narrow, narrow):
    assert lavapipe_narrow.pool.capabilities.subgroup_size == 4
    cases = KERNELS[kernel].software_cases
    chosen = cases[1:2] if kernel == "matmul" else cases[:1]  # Its first is too odd for vec4.
    faults, unsupported = outcomes(planner, narrow, kernel, chosen, lavapipe_narrow.pool)
    assert faults == {}
    assert unsupported == among(kernel, NEED_NVIDIA | NEED_MATRICES)


def test_subgroup_sums_are_right_at_subgroups_of_16(planner, lavapipe):
    """lavapipe goes no wider: it accepts 1024 bits, but then crashes and miscounts."""
    wide = {"LP_NATIVE_VECTOR_WIDTH": "512", "MESA_SHADER_CACHE_DISABLE": "true"}
    [device] = probe(lavapipe.environment | wide, 120).devices
    assert device.pool.capabilities.subgroup_size == 16
    with checking(device) as fault_of:
        assert outcomes(planner, fault_of, "vmt", KERNELS["vmt"].software_cases[:1], device.pool) == ({}, set())


def settings_of(overrides):
    return [pytest.param(override.parameters, id=override.when) for override in overrides if override.parameters]


@pytest.mark.parametrize("parameters", settings_of(KERNELS["conv2d"].overrides))
def test_conv2d_is_right_with_the_tiles_that_gpus_get(parameters, planner, lavapipe, validated):
    assert validated(planner.plan("conv2d", "clamp", ODD_CONVOLUTION, lavapipe.pool, parameters)) == ""


@pytest.mark.parametrize(
    ("kernel", "variant", "file", "right", "wrong"),
    [
        ("conv2d", "clamp", "conv2d.comp", "x < p.width", "x <= p.width"),
        ("mm", "h2w2", "image_pack.comp", "return 0.0;", "return 1.0;"),
        ("vmt", "strided", "vmt.comp", "bitfieldExtract(left[i], bit, 8)", "(left[i] >> bit & 255)"),
        ("vmt", "strided", "vmt.comp", "word == WORDS - 1", "word == WORDS"),
    ],
    ids=["border", "odd edge", "sign", "row padding"],
)
def test_the_software_cases_catch_each_study_s_own_mistake(
    kernel, variant, file, right, wrong, tmp_path, lavapipe, validated
):
    folder = shutil.copytree(FOLDER, tmp_path / "kernels")
    source = (folder / file).read_text()
    assert source.count(right) == 1
    (folder / file).write_text(source.replace(right, wrong))
    with planning(read_suite(FolderTree(folder))) as planner:
        planned = planner.plan(kernel, variant, KERNELS[kernel].software_cases[0], lavapipe.pool)
    assert validated(planned).startswith("wrong")
