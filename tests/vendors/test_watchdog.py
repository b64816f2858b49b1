"""These tests cover what keeps a GPU from being reset: its known limit, the prediction, and the memory of hangs."""

import math
import random
import struct
from contextlib import nullcontext

import pytest

from tests.kernels.checking import KERNELS
from tests.measuring import kernels
from vkfarm.manifest.recipes import case_name
from vkfarm.model.benchmark import benchmark_filter
from vkfarm.model.device import Device, Pool
from vkfarm.model.plan import Buffer, Location
from vkfarm.model.record import digest
from vkfarm.spirv.workgroups import may_cooperate, with_fixed_grid
from vkfarm_cli.demo import sample_history
from vkfarm_worker.devices import discovery
from vkfarm_worker.devices.probing import Survey
from vkfarm_worker.devices.watchdog import with_watchdog
from vkfarm_worker.engines.interface import DEVICE_LOST, VulkanCallError
from vkfarm_worker.runners.shader.child import main as child
from vkfarm_worker.runners.shader.child.pilot import first_groups, predict
from vkfarm_worker.runners.shader.messages import ChildFault, ChildFaultError
from vkfarm_worker.runners.shader.parent.measurer import Measurer
from vkfarm_worker.runners.shader.parent.resets import DisplayResets

SLOT = "0000:03:00.0"
CARD = f"sys/bus/pci/devices/{SLOT}"
TIMEOUT = "sys/module/amdgpu/parameters/lockup_timeout"
DEBIAN_12 = {"proc/sys/kernel/osrelease": "6.1.0-37-amd64"}
LIT = {f"{CARD}/drm/card1/card1-eDP-1/enabled": "enabled", f"{CARD}/drm/card1/card1-DP-1/enabled": "disabled"}
DARK = {f"{CARD}/drm/card1/card1-DP-1/enabled": "disabled", f"{CARD}/boot_vga": "1"}


def gpu(vendor, name="", **more):
    return Device(pool=Pool(vendor=vendor, name=name, driver="", os=""), host="", slot=SLOT, index=0, **more)


@pytest.mark.parametrize(
    ("vendor", "files", "setting", "expected"),
    [
        ("AMD", LIT | {TIMEOUT: ""}, None, (True, 2)),
        ("AMD", DARK | {TIMEOUT: "10000,60000,10000,10000"}, None, (False, 60)),
        ("AMD", {TIMEOUT: "5000"}, None, (False, 5)),
        ("AMD", {TIMEOUT: "-1"}, None, (False, None)),
        ("AMD", DARK | DEBIAN_12, None, (False, 10)),
        ("AMD", DARK | DEBIAN_12 | {"sys/module/amdgpu/version": "6.18.4"}, None, (False, 2)),
        ("AMD", DARK | {"proc/sys/kernel/osrelease": "7.0.0-22-generic"}, None, (False, 2)),
        ("AMD", LIT | DEBIAN_12, None, (True, 2)),
        ("AMD", LIT, 0, (True, None)),
        ("Intel", LIT, None, (True, 0.64)),
        ("Intel", DARK, 30, (False, 30)),
        ("NVIDIA", {}, None, (False, None)),
        ("NVIDIA", {f"{CARD}/boot_vga": "1"}, None, (True, 2)),
    ],
)
def test_the_display_and_the_limit_come_from_the_kernel(tmp_path, vendor, files, setting, expected):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    device = with_watchdog(gpu(vendor), setting, tmp_path)
    assert (device.drives_display, device.watchdog_seconds) == expected


def test_an_integrated_gpu_beside_a_discrete_one_must_be_asked_for(replace_probe):
    def selected(devices, *texts):
        replace_probe(lambda *_: Survey(devices=devices))
        return [device.pool.name for device in discovery.select_devices(texts)]

    small, large = gpu("AMD", "780M", integrated=True), gpu("AMD", "RX 7600")
    assert selected([small]) == ["780M"]
    assert selected([small, large]) == selected([small, large], "amd") == ["RX 7600"]
    assert selected([small, large], "780M") == ["780M"]
    assert selected([small, large], "amd", small.key) == ["780M", "RX 7600"]


def test_a_prediction_is_never_too_low_and_its_parts_are_short():
    """A device runs a number of workgroups at once, and each such wave takes the same time."""
    rng, allowed = random.Random(0), 1.5
    for _ in range(2000):
        grid = rng.choice([(round(10 ** rng.uniform(0.3, 6)), 1, 1), (rng.randint(16, 500), rng.randint(16, 500), 3)])
        at_once, whole = rng.choice([6, 48, 400]), 10 ** rng.uniform(-4, 1.3)
        wave, timed = whole / math.ceil(math.prod(grid) / at_once), []

        def seconds_of(part, wave=wave, at_once=at_once, timed=timed):
            timed.append(math.ceil(math.prod(part) / at_once) * wave)
            return timed[-1]

        predicted = predict(grid, seconds_of, enough=allowed, allowed=allowed)
        assert predicted >= min(0.95 * whole, whole - wave)
        assert max(timed[1:], default=0) <= allowed
        assert predicted <= allowed or whole > allowed / 3, "a short plan is never refused"


def test_a_part_is_the_start_of_the_grid():
    assert [first_groups((10, 20, 30), count) for count in (4, 45, 450)] == [(4, 1, 1), (10, 4, 1), (10, 20, 2)]


def striding(turns):
    loop = "for (; i < a.length(); i += 64 * gl_NumWorkGroups.x)"
    return kernels.plan(f"{loop} {{ {kernels.working(turns)} }}", size=64 * 4096)


def indirect(turns):
    plan = kernels.plan(kernels.working(turns), size=64 * 4096)
    grid = Buffer(name="grid", dtype="u32", shape=(3,), content=struct.pack("<3I", 4096, 1, 1).hex())
    step = plan.passes[0].model_copy(update={"groups": (1, 1, 1), "indirect": Location(buffer="grid")})
    return plan.model_copy(update={"buffers": (*plan.buffers, grid), "passes": (step,)})


def small(turns):
    return kernels.plan(kernels.working(turns), size=64 * 255)


@pytest.mark.parametrize(("plan", "watchdog"), [(striding, 2.0), (indirect, 2.0), (small, 0.2)])
def test_other_kinds_of_grid_are_predicted_too(lavapipe, monkeypatch, plan, watchdog):
    monkeypatch.setenv("VKFARM_TIME_LIMIT", "20")
    with Measurer(lavapipe.model_copy(update={"watchdog_seconds": watchdog})) as measurer:
        [result] = kernels.measure(measurer, kernels.pair("k", plan(0), plan(50_000)), engine="vulkan")
    assert (result.verdict, result.coverage_lost) == ("unsupported", True)


def test_a_part_of_a_grid_is_told_the_size_of_the_whole(lavapipe):
    plan = kernels.plan("uvec3 n = gl_NumWorkGroups; c[i] = n.x + 10 * n.z + 100 * gl_NumWorkGroups.y;", "a * 0 + 357")
    module = with_fixed_grid(kernels.MODULES[plan.passes[0].spirv], (7, 3, 5))
    kernels.MODULES[digest(module)] = module
    plan = plan.model_copy(update={"passes": (plan.passes[0].model_copy(update={"spirv": digest(module)}),)})
    with Measurer(lavapipe) as measurer:
        [result] = kernels.measure(measurer, kernels.pair("k", None, plan), engine="vulkan")
    assert result.verdict == "new"


@pytest.mark.parametrize(
    ("header", "body", "expected"),
    [
        ("", "atomicAdd(c[0], a[i]);", False),
        ("shared int n[2];", "c[atomicAdd(n[i & 1], 1)] = 1;", False),
        ("", "for (int n; (n = atomicAdd(c[0], 1)) < 999;) c[n + 1] = a[n];", True),
        ("layout(binding = 2) coherent buffer F { int flag; };", "atomicAdd(flag, 1); while (flag < 16) {}", True),
    ],
)
def test_workgroups_that_may_depend_on_each_other_are_not_parted(lavapipe, header, body, expected):
    plan = kernels.plan(body, dtype="i32", header=header)
    assert may_cooperate(kernels.MODULES[plan.passes[0].spirv]) is expected


def test_a_dispatch_that_would_meet_the_watchdog_is_never_started(lavapipe, monkeypatch):
    """The whole of the long grid takes minutes, so starting it would show as a hang."""
    monkeypatch.setenv("VKFARM_TIME_LIMIT", "20")
    short, long = (kernels.plan(body, size=64 * 4096) for body in (kernels.RIGHT, kernels.working(50_000)))
    with Measurer(lavapipe.model_copy(update={"watchdog_seconds": 2.0})) as measurer:
        [result] = kernels.measure(measurer, kernels.pair("k", short, long), engine="vulkan")
    assert (result.verdict, result.coverage_lost) == ("unsupported", True)
    assert "resets this GPU after 2 s" in result.detail and "VKFARM_WATCHDOG" in result.detail


@pytest.mark.parametrize(("drives_display", "kind"), [(True, "hang"), (False, "error")])
def test_a_lost_device_is_of_a_kind_that_is_not_retried_where_there_is_a_display(drives_display, kind):
    def lose():
        raise VulkanCallError("vkWaitForFences", DEVICE_LOST)

    assert child._guarded(gpu("AMD", drives_display=drives_display), lose, nullcontext()).kind == kind


def test_a_display_s_gpu_is_hung_once_by_a_plan_and_twice_at_most():
    first, second, third = (kernels.plan(size=size) for size in (64, 128, 192))
    started = []

    def fault_of(resets, plan):
        with pytest.raises(ChildFaultError) as error, resets.guarding([plan]):
            started.append(plan)
            raise ChildFaultError(ChildFault(kind="hang", text="hang"))
        return error.value.fault.kind

    resets = DisplayResets(gpu("AMD", drives_display=True))
    assert [fault_of(resets, plan) for plan in (first, first, second, third)] == ["hang", "hang", "hang", "unusable"]
    assert started == [first, second]
    headless = DisplayResets(gpu("AMD"))
    assert [fault_of(headless, first) for _ in range(3)] == ["hang"] * 3 and len(started) == 5


def test_the_demo_spares_an_integrated_gpu_its_largest_case():
    names = [f"conv2d/default/{case_name(case)}" for case in KERNELS["conv2d"].cases]

    def left_out(device):
        return [name for name in names if not benchmark_filter(sample_history.benchmarks_for([device]))(name)]

    assert left_out(gpu("AMD")) == []
    assert left_out(gpu("AMD", integrated=True)) == ["conv2d/default/N=16,Cin=256,H=19,W=19,Cout=4096,KH=4,KW=4"]
