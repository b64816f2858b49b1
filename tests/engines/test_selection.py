"""These tests check which engine runs a plan, and kp's limits."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.engines.work import affine, compiled, counting
from vkfarm.errors import UnavailableError
from vkfarm.model.plan import Binding
from vkfarm.model.record import digest
from vkfarm_worker.engines import overlap, shaders
from vkfarm_worker.engines.interface import UnsupportedPlanError
from vkfarm_worker.engines.kp import limits
from vkfarm_worker.engines.selection import KP_BYTES


def changed(buffer=None, step=None, **changes):
    plan = affine().plan
    buffers = (plan.buffers[0].model_copy(update=buffer), plan.buffers[1])
    return plan.model_copy(update={"buffers": buffers, "passes": (plan.passes[0].model_copy(update=step),)} | changes)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"api_version": (1, 2)}, "needs 1.2"),
        ({"features": ("shaderFloat16",)}, "shaderFloat16"),
        ({"extensions": ("VK_KHR_shader_clock",)}, "VK_KHR_shader_clock"),
        ({"cache": "cold"}, "cold"),
        ({"buffer": {"kind": "image"}}, "no images (x)"),
        ({"buffer": {"kind": "uniform"}}, "no uniform buffers (x)"),
        ({"buffer": {"zeroed": True}}, "cannot clear"),
        ({"buffer": {"role": "output", "range": (0, 1)}}, "cannot restore"),
        ({"buffer": {"shape": (2**30,)}}, "4 GiB"),
        ({"step": {"subgroup_size": 8}}, "subgroup"),
        ({"step": {"full_subgroups": True}}, "subgroup"),
        ({"step": {"bindings": (Binding(binding=1, buffer="x"),)}}, "bindings"),
        ({"step": {"bindings": ()}}, "bindings"),
        ({"step": {"spec_constants": ((1, "00" * 4),)}}, "without gaps"),
        ({"step": {"spec_constants": ((0, "00" * 8),)}}, "32 bits"),
        ({"step": {"groups": (0, 1, 1)}}, "empty grid"),
    ],
)
def test_kp_names_what_it_cannot_express(change, reason):
    assert limits.refusal(changed()) == ""
    assert reason in limits.refusal(changed(**change))


def test_one_engine_serves_all_the_plans(engines, kp):
    plain, cold = changed(), changed(cache="cold")
    assert engines.choose([plain, plain], None) is kp
    assert engines.choose([plain, cold], None) is engines.choose([plain], "vulkan") is engines.vulkan
    with pytest.raises(UnsupportedPlanError, match="the kp engine cannot run this: it has no cold mode"):
        engines.choose([plain, cold], "kp")


def test_plans_with_different_numbers_of_dispatches_go_to_vulkan(engines, kp):
    one, two, prepared = counting(True).plan, counting(True, True).plan, counting(False, True).plan
    assert engines.choose([one, two], None) is engines.vulkan
    assert engines.choose([one, prepared], None) is engines.choose([two, two], None) is kp


def test_large_buffers_go_to_vulkan_unless_kp_is_forced(engines, kp):
    large = changed(buffer={"shape": (KP_BYTES // 4,)})
    assert (engines.choose([large], None), engines.choose([large], "kp")) == (engines.vulkan, kp)


def test_without_kp_everything_runs_on_vulkan(validated):
    assert validated.choose([changed()], None) is validated.vulkan
    with pytest.raises(UnsupportedPlanError, match="has no kp engine"):
        validated.choose([changed()], "kp")


def test_another_device_at_the_index_is_noticed(open_engines, lavapipe, lavapipe_narrow):
    moved = lavapipe_narrow.model_copy(update={"environment": lavapipe.environment})
    with pytest.raises(UnavailableError, match=r"128 bits.* has given way to .*256 bits"), open_engines(moved):
        pass


def test_the_overlap_check_counts_every_dispatch(kp):
    from vkfarm_worker.engines.kp.engine import KpLoadedPlan

    seen = overlap.observe(partial(KpLoadedPlan, kp, batched=True))
    assert seen.counted == seen.dispatched > 20


def test_the_overlap_check_fails_on_a_lost_increment_or_a_quick_batch():
    assert overlap.Observation(29, 29, batched_us=98, alone_us=100).ordered
    assert not overlap.Observation(29, 28, batched_us=98, alone_us=100).ordered
    assert not overlap.Observation(29, 29, batched_us=51, alone_us=100).ordered


@pytest.mark.parametrize(("batches", "submissions"), [(True, 1), (False, 6)])
def test_kp_batches_only_where_the_check_passed(kp, monkeypatch, batches, submissions):
    monkeypatch.setitem(vars(kp), "batches", batches)
    with counting(True, True).on(kp) as loaded:
        samples = []
        monkeypatch.setattr(kp.physical, "microseconds", lambda *ticks: samples.append(ticks) or 1.0)
        loaded.time(3)
    assert len(samples) == submissions


def test_kp_does_not_switch_on_the_validation_layer(lavapipe):
    if "kp" not in lavapipe.engines:
        pytest.skip("kp is not built")
    code = """if True:
        import sys
        from vkfarm.model.device import Device
        from vkfarm_worker.engines.selection import Engines
        engines = Engines(Device.model_validate_json(sys.argv[1]))
        engines.choose([], "kp").manager
        print(open("/proc/self/maps").read())"""
    command = [sys.executable, "-c", code, lavapipe.model_dump_json()]
    maps = subprocess.check_output(command, env=os.environ | lavapipe.environment, text=True)
    assert "libvulkan_lvp" in maps and "VkLayer_khronos_validation" not in maps


def test_timestamps_may_wrap(engines, monkeypatch):
    physical = engines.vulkan._physical
    monkeypatch.setitem(physical.compute_families, physical.queue_family, 36)
    assert physical.microseconds(2**36 - 1000, 2000, physical.queue_family) == pytest.approx(
        3 * physical.limits.timestampPeriod
    )


@pytest.mark.parametrize("name", ["evict", "increment"])
def test_shipped_modules_are_built_from_their_sources(name):
    source = Path(shaders.__file__).with_name(f"{name}.comp").read_text().removeprefix("#version 450\n")
    assert compiled(source, "vulkan1.1") == digest(shaders.spirv(name))
