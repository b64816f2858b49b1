"""These tests run jobs through the real child process, on lavapipe."""

import os
import subprocess
import sys

import pytest

from tests.fixtures.devices import measuring_children
from tests.fixtures.farm import eventually
from tests.measuring import kernels as k
from tests.measuring.kernels import job, measure, pair, plan, ranking
from vkfarm.errors import VkfarmError
from vkfarm.model.job import Arm, Measurement
from vkfarm_worker.processes import launching
from vkfarm_worker.runners.shader.parent import process
from vkfarm_worker.runners.shader.parent.measurer import Measurer
from vkfarm_worker.runners.shader.parent.single_dispatch import dispatch_once

TIMED = ("same", "undecided")
"""A busy machine may leave identical code undecided."""


@pytest.fixture(scope="module")
def measurer(lavapipe):
    with Measurer(lavapipe) as opened:
        yield opened


@pytest.fixture(autouse=True)
def short_budget(monkeypatch):
    monkeypatch.setattr("vkfarm_worker.runners.shader.parent.measurer.SPARE", 1.0)


def test_a_result_is_filled_in_for_each_benchmark_of_an_arm(measurer):
    base, head = plan(k.working(50)), plan(k.working(50) + " memoryBarrier();")
    arm = Arm(benchmarks=("k/default/", "k/plain/"), plan=head, flops=10, bytes=20, note="planning's note")
    first, second = measure(measurer, Measurement(base=base, arms=(arm,), threshold=1.0), engine="vulkan")
    assert first.model_copy(update={"benchmark": second.benchmark}) == second
    assert first.verdict in TIMED
    assert (first.base_plan, first.head_plan, first.flops, first.bytes) == (base.digest, head.digest, 10, 20)
    assert (first.engine, first.threshold, first.conditions["cache"]) == ("vulkan", 1.0, "warm")
    assert first.detail.startswith("planning's note")
    assert first.interval[0] <= first.change <= first.interval[1]
    assert len(first.samples) > 1
    assert all(len(samples.base) == len(samples.head) >= 4 for samples in first.samples)


def test_a_slowdown_is_confirmed_by_another_process(measurer, monkeypatch):
    monkeypatch.setattr("vkfarm_worker.runners.shader.parent.measurer.SPARE", 100.0)
    slow = pair("slow", plan(k.working(20)), plan(k.working(2000)), threshold=0.1)
    fast = pair("fast", plan(k.working(2000)), plan(k.working(20)), threshold=0.1)
    slower, faster = measure(measurer, slow, fast)
    assert (slower.verdict, faster.verdict) == ("slower", "faster")
    assert slower.head_us > 2 * slower.base_us
    found, confirmed = slower.conditions["processes"].split(", ")
    assert found != confirmed
    assert faster.conditions["processes"].endswith(f", {confirmed}")
    assert 0 < slower.conditions["confirming_set_ups"] < len(slower.samples)


def test_children_that_stand_by_find_and_confirm_a_change(lavapipe, monkeypatch):
    monkeypatch.setattr("vkfarm_worker.runners.shader.parent.measurer.SPARE", 100.0)
    before = measuring_children()
    with Measurer(lavapipe) as warm:
        warm.warm_up()
        eventually(lambda: len(measuring_children() - before) == 2)
        waiting = {str(child.pid) for child in measuring_children() - before}
        [result] = measure(warm, pair("slow", plan(k.working(20)), plan(k.working(2000)), threshold=0.1))
    assert (result.verdict, set(result.conditions["processes"].split(", "))) == ("slower", waiting)
    eventually(lambda: measuring_children() <= before)


def test_wrong_outputs_have_no_time_and_end_their_child(measurer):
    measure(measurer, ranking(warm=plan()))
    before = measuring_children()
    bodies = {"one": k.ONE_WRONG, "unwritten": k.UNWRITTEN, "nan": k.NAN}
    one, unwritten, nan = results = measure(measurer, *(pair(name, plan(), plan(bodies[name])) for name in bodies))
    assert [(result.verdict, result.head_us, result.change, result.samples) for result in results] == [
        ("wrong", None, None, ())
    ] * 3
    assert one.detail.startswith("c[10, 60] is 0.27596986, expected -0.72403014; 1 of 1,024 elements differ")
    assert unwritten.detail.startswith("c[0, 5] was never written, expected -1.0953747; 1 of 1,024")
    assert nan.detail.startswith("c[0, 9] is NaN, expected -1.3970349; 1 of 1,024")
    assert before and not before & measuring_children()


def test_the_side_at_fault_decides_the_verdict(measurer):
    broken, mended, worse = measure(
        measurer,
        pair("broken", plan(k.ONE_WRONG), plan(k.ONE_WRONG)),
        pair("mended", plan(k.ONE_WRONG), plan()),
        pair("worse", plan(k.ONE_WRONG), plan(k.ALL_WRONG)),
    )
    assert (broken.verdict, mended.verdict, worse.verdict) == ("broken", "new", "wrong")
    assert mended.detail.startswith("base is wrong: c[10, 60]")
    assert mended.head_us > 0
    assert (mended.base_us, mended.change) == (None, None)
    assert "base is wrong" in worse.detail


def test_a_hang_and_a_crash_fail_alone(lavapipe, monkeypatch):
    monkeypatch.setenv("VKFARM_TIME_LIMIT", "4")
    with Measurer(lavapipe) as measurer:
        hang, between, crash, mended = measure(
            measurer,
            pair("hang", plan(), plan(k.ENDLESS)),
            ranking(between=plan()),
            pair("crash", plan(), k.crashing()),
            pair("mended", k.crashing(), plan()),
            engine="vulkan",
        )
    assert (hang.verdict, between.verdict, crash.verdict, mended.verdict) == ("failed", "new", "failed", "new")
    assert hang.detail.startswith("hang: running the kernel did not end within the time limit of 4 s")
    assert "crashed (SIGSEGV) while running the kernel" in crash.detail
    assert mended.detail.startswith("base failed: the measuring process crashed")
    assert between.head_us > 0


def test_the_same_crash_on_both_sides_is_broken(measurer):
    [result] = measure(measurer, pair("both", k.crashing(), k.crashing()))
    assert result.verdict == "broken"
    assert result.detail.startswith("base has the same fault: the measuring process crashed")


def test_a_crash_that_only_timing_brings_out_is_traced_to_its_side(measurer):
    """The kernel counts its runs in a scratch buffer, and outlives those of the check."""
    count, scratch = "a[i] = isnan(a[i]) ? 1 : a[i] + 1; c[i] = 1;", {"role": "scratch"}
    body = count + "if (a[i] > 8.5) { Pointer nowhere = Pointer(uvec2(16, 0)); nowhere.x = 1; }"
    late = plan(body, "1", a=scratch, header=k.POINTERS)
    late = k.crashing().model_copy(update={"passes": late.passes, "buffers": late.buffers, "check": late.check})
    [result] = measure(measurer, pair("late", late, plan(count, "1", a=scratch)))
    assert result.verdict == "new"
    assert result.detail.startswith("base failed: the measuring process crashed (SIGSEGV) while timing the kernel")


def test_a_ranking_survives_its_bad_arms(measurer):
    arms = {"bad": plan(k.ALL_WRONG), "quick": plan(k.working(20)), "slow": plan(k.working(2000), reference=None)}
    bad, quick, slow, differs = measure(measurer, ranking(**arms, differs=plan(k.ONE_WRONG, reference=None)))
    assert [result.verdict for result in (bad, quick, slow, differs)] == ["wrong", "new", "new", "wrong"]
    assert (quick.change, slow.base_us, slow.engine) == (None, quick.head_us, quick.engine)
    assert slow.interval[0] <= slow.change > 1
    assert slow.detail == "timed against quick, since bad has no time"
    assert "as in quick's output" in differs.detail


def test_without_a_reference_or_a_base_the_detail_says_so(measurer):
    [alone] = measure(measurer, ranking(alone=plan(k.ALL_WRONG, reference=None)))
    assert alone.verdict == "new"
    assert "c was not checked against anything" in alone.detail


def test_a_method_call_writes_nothing(measurer, tmp_path):
    [result] = measure(measurer, ranking(only=plan(reference=f"a.tofile('{tmp_path / 'leak'}')")))
    assert result.verdict == "failed"
    assert ".tofile are not allowed" in result.detail
    assert not list(tmp_path.iterdir())


def test_a_forced_engine_refuses_only_what_it_cannot_run(measurer, lavapipe):
    if "kp" not in lavapipe.engines:
        pytest.skip("kp is not built")
    [result] = measure(measurer, pair("lost", plan(), plan(cache="cold")), engine="kp")
    assert (result.verdict, result.coverage_lost) == ("unsupported", True)
    assert result.detail.startswith("the kp engine cannot run it: ")


def test_the_child_has_no_credentials_is_kept_and_is_recycled(lavapipe, monkeypatch):
    for name in ("VKFARM_DATABASE_URL", "VKFARM_TOKEN", "GITHUB_TOKEN", "PGPASSFILE", "VK_API_TOKEN", "ANYTHING"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("VK_LOADER_DEBUG", "all")  # It also makes the loader chatter.
    monkeypatch.setattr(launching, "_server", None)  # /proc shows a fork's environment as its server's.
    others = measuring_children()
    with Measurer(lavapipe) as measurer:
        measure(measurer, ranking(only=plan()))
        [child] = measuring_children() - others
        assert "hunter2" not in child.environ().values()
        assert child.environ().items() >= (lavapipe.environment | {"VK_LOADER_DEBUG": "all"}).items()

        results = measurer.measure(job(ranking(first=plan()), pair("never", plan(), plan(k.ENDLESS))), k.MODULES)
        assert next(results).verdict == "new"
        results.close()
        assert measuring_children() - others == {child}

        monkeypatch.setattr(process, "CHECKS_PER_CHILD", 2)
        assert measure(measurer, ranking(only=plan()))[0].verdict == "new"
        assert child not in measuring_children()
    eventually(lambda: measuring_children() == others, 10)  # Nobody waits for a dismissed child to die.


def test_a_child_killed_from_outside_blames_no_kernel(measurer):
    measure(measurer, ranking(only=plan()))
    for child in measuring_children():
        os.kill(child.pid, 9)
    assert measure(measurer, ranking(only=plan()))[0].verdict == "new"


def test_a_device_that_has_gone_is_no_change_s_fault(lavapipe):
    with Measurer(lavapipe.model_copy(update={"index": 7})) as measurer:
        results = measure(measurer, *(pair(str(number), plan(), plan()) for number in range(500)))
    assert {result.verdict for result in results} == {"undecided"}
    assert "the device could not be opened" in results[-1].detail


def test_dispatch_once_runs_the_kernel(lavapipe):
    assert dispatch_once(lavapipe, plan(), k.MODULES, None) == "vulkan"
    with pytest.raises(VkfarmError, match=r"crashed \(SIGSEGV\) while running the kernel"):
        dispatch_once(lavapipe, k.crashing(), k.MODULES, None)


def test_the_parent_loads_no_numerics_and_no_driver():
    code = "import sys, vkfarm_worker.runners.shader.parent.measurer\n"
    code += "print({'numpy', 'scipy', 'vulkan', 'kp'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
