"""These tests check what measuring relies on, on each engine and each driver that is here."""

import gc
import time

import numpy as np
import pytest

from tests.engines.work import AFFINE, affine, affine_step, bits, counting, held, spin, step, work
from vkfarm_worker.engines.interface import EngineError, UnsupportedPlanError


def test_constants_of_mixed_types_reach_the_shader(engine):
    np.testing.assert_array_equal(affine().outputs(engine)["y"], 2 * np.arange(1000) - 0.5)


def test_poison_stays_where_nothing_is_written(engine):
    y = affine(size=100, count=97).outputs(engine)["y"]
    assert np.flatnonzero(np.isnan(y)).tolist() == [97, 98, 99]


def test_outputs_have_their_type_and_shape_and_outlive_the_loaded_plan(engine):
    source = """
    layout(local_size_x = 4) in;
    layout(binding = 0) buffer X { uint x[]; };
    layout(binding = 1) buffer Y { uint y[]; };
    void main() { y[gl_GlobalInvocationID.x] = ~x[gl_GlobalInvocationID.x]; }"""
    x = np.arange(-7, 8, dtype="i1").reshape(5, 3).T
    buffers = [held("x", x), held("unbound", x, kind="host"), held("y", np.zeros((3, 5), "i1"), "output")]
    outputs = work(buffers, step(source, "x", "y")).outputs(engine)
    affine().outputs(engine)
    assert list(outputs) == ["y"]
    np.testing.assert_array_equal(outputs["y"], ~x, strict=True)


def test_bindings_go_by_number_and_not_by_order(engine):
    job = affine()
    [only] = job.plan.passes
    turned = job.but(passes=(only.model_copy(update={"bindings": only.bindings[::-1]}),))
    np.testing.assert_array_equal(turned.outputs(engine)["y"], 2 * np.arange(1000) - 0.5)


def test_the_grid_has_three_axes(engine):
    source = """
    layout(local_size_x = 1) in;
    layout(binding = 0) buffer Y { uint y[4][3][2]; };
    void main() { uvec3 g = gl_WorkGroupID; y[g.z][g.y][g.x] = (g.z * 3 + g.y) * 2 + g.x; }"""
    job = work([held("y", np.zeros(24, "u4"), "output")], step(source, "y", groups=(2, 3, 4)))
    assert job.outputs(engine)["y"].tolist() == list(range(24))


def test_a_pass_sees_the_one_before(engine):
    x, blank = np.arange(500, dtype="f4"), np.zeros(500, "f4")
    buffers = [held("x", x), held("t", blank, "scratch"), held("y", blank, "output")]
    job = work(buffers, affine_step("x", "t", 500, timed=False), affine_step("t", "y", 500, scale=3, shift=1))
    np.testing.assert_array_equal(job.outputs(engine)["y"], 3 * (2 * x - 0.5) + 1)


def test_timed_passes_repeat_and_untimed_ones_run_once(engine):
    with counting(False, True, True).on(engine) as loaded:
        for repeats in (5, 1, 5):
            loaded.time(repeats)
        # One run of all the passes prepares for timing, and reading the outputs is another.
        assert loaded.outputs()["counts"].tolist() == [2, 13, 13]


def test_loaded_plans_share_nothing(engine):
    job = counting(True, start=10)
    with job.on(engine) as first, job.on(engine) as second:
        first.time(3)
        assert (first.outputs()["counts"][0], second.outputs()["counts"][0]) == (14, 11)
    assert job.contents["counts"][0] == 10


def test_time_is_microseconds_for_each_repeat(engine, device):
    with spin(4000 if device.pool.software else 1_000_000).on(engine) as loaded:
        loaded.time(1)
        shares = []
        while len(shares) < 50 and max(shares, default=0) < 0.6:
            start = time.perf_counter()
            repeat_us = loaded.time(4)
            shares.append(4 * repeat_us / 1e6 / (time.perf_counter() - start))
    assert 0.6 <= max(shares) <= 1.01


def test_more_work_takes_longer(engine):
    with spin(100).on(engine) as light, spin(10_000).on(engine) as heavy:
        assert min(heavy.time(1) for _ in range(3)) > 4 * min(light.time(1) for _ in range(20))


def test_contents_of_the_wrong_size_are_an_error(engine):
    job = affine()
    job.contents["y"] = np.zeros(3, "f4")
    with pytest.raises(EngineError, match="buffer y takes 4000 bytes, and its contents have 12"):
        job.outputs(engine)


def test_a_grid_beyond_the_device_is_refused(engine):
    dispatch = step(AFFINE, "x", "y", groups=(1, 2**31, 1), push_constants=bits("If", 0, 0))
    with pytest.raises(UnsupportedPlanError, match=r"maxComputeWorkGroupCount\[1\]"):
        affine().but(passes=(dispatch,)).outputs(engine)


def test_loaded_plans_leave_no_objects_behind(engine):
    def alive_after(count):
        for _ in range(count):
            with job.on(engine) as loaded:
                loaded.time(2)
        gc.collect()
        return len(gc.get_objects())

    job = counting(True)
    before = alive_after(2)
    assert alive_after(20) - before < 20
