"""These tests run the shipped suite on RADV and ANV themselves, with a shim in place of the kernel and the card.

`python -m benchmarks.chips` does the same for every chip.
"""

import pytest

from tests.kernels.checking import KERNELS, checking
from tests.vendors.submitting import modules_of, shipped_variants, spills, submit, supported
from vkfarm.model.job import Arm, Measurement, ShaderJob
from vkfarm_worker.devices import compilers, discovery
from vkfarm_worker.devices.pipeline_stats import pipeline_stats
from vkfarm_worker.runners.shader.parent.measurer import Measurer

CHIPS = {"navi31": ("AMD", "RADV", "1, compute only"), "dg2": ("Intel", "ANV", "0, graphics and compute")}
"""The Intel shim has no compute engine, so there the family that draws is the only one."""


@pytest.fixture(params=CHIPS)
def chip(request):
    return request.param


@pytest.fixture
def device(chip, compiler_for):
    return compiler_for(chip, recent=True)


def test_every_shipped_variant_is_submitted_without_a_word_from_validation(chip, device, planner, validation):
    vendor, driver, queue_family = CHIPS[chip]
    assert (device.pool.vendor, device.pool.name) == (vendor, f"{driver} compiler for {chip}")
    assert device.queue_family == queue_family
    planned = shipped_variants(planner, device.pool, lambda kernel: kernel.software_cases)
    refused = {name: str(planned[name]) for name in planned.keys() - supported(planned).keys()}
    assert all("cooperativeMatrixWorkgroupScope" in lack for lack in refused.values()), refused
    submissions = submit(validation.watch(device), supported(planned))
    assert validation.messages() == ""
    assert len(submissions) > 30 and min(submissions.values()) >= 2


def test_the_f16_product_does_not_spill(device, planner):
    planned = {
        case["K"]: planner.plan("matmul_f16", "default", case, device.pool) for case in KERNELS["matmul_f16"].cases
    }
    answers = pipeline_stats(device, [entry.plan for entry in planned.values()], modules_of(planned))
    assert all(answers) and [spills(answer) for answer in answers] == [{}] * len(planned)


def test_the_tiles_that_intel_gets_are_right(planner, lavapipe):
    product, convolution = KERNELS["matmul_f16"].software_cases[-1], KERNELS["conv2d"].software_cases[0]
    with checking(lavapipe) as fault_of:
        assert fault_of(planner.plan("matmul_f16", "lean", product, lavapipe.pool, {"TILE_M": 64, "TILE_N": 64})) == ""
        assert fault_of(planner.plan("conv2d", "f16_cooperative", convolution, lavapipe.pool, {"CHANNELS": 16})) == ""
        for kernel in ("conv2d", "matmul"):
            [tile] = [entry for entry in KERNELS[kernel].variants["tuned"].overrides if "Intel" in entry.when]
            case = KERNELS[kernel].software_cases[0]
            assert fault_of(planner.plan(kernel, "tuned", case, lavapipe.pool, tile.parameters)) == ""


def test_a_driver_without_a_card_is_no_device_and_gives_no_time(compiler_for, planner, monkeypatch):
    device = compiler_for("dg2")
    planned = planner.plan("vmt", "default", KERNELS["vmt"].software_cases[0], device.pool)
    measurement = Measurement(arms=[Arm(benchmarks=["vmt/default/"], plan=planned.plan)], threshold=0.01)
    with Measurer(device) as measurer:
        [result] = measurer.measure(ShaderJob(measurements=[measurement]), planned.modules)
    assert (result.verdict, result.head_us) == ("unsupported", None) and "runs nothing" in result.detail

    for name, value in (device.environment | {"VKFARM_LAVAPIPE": "", "VKFARM_SWIFTSHADER": ""}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(discovery, "program_variables", lambda _: device.environment)
    found = discovery.survey()
    assert found.devices == () and "a drm shim is preloaded" in found.faults[0]


def test_one_chip_s_figures_never_pass_for_another_s(compiler_for, monkeypatch):
    """A Mesa that ignores the request shows the chip that it has."""
    installed = compilers.Survey(devices=[compiler_for("navi31")])
    monkeypatch.setattr(compilers, "probe", lambda *_: installed)
    assert compilers.compilers_for(compilers.CHIPS).devices == installed.devices


def test_without_the_drivers_the_answer_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("VKFARM_MESA", str(tmp_path))
    found = compilers.compilers_for(compilers.CHIPS)
    amd, intel = found.faults
    assert found.devices == () and "mesa-drm-shim" in amd and "gcc" in intel
