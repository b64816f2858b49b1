"""A change passes only if it was checked against something, and timed on base's problem."""

import re

import pytest

from tests.suite.support import EDITED, MANIFEST, SHADER
from vkfarm.model.run import Selection
from vkfarm.planning.inputs import RunInputs
from vkfarm.planning.prepare import prepare
from vkfarm.report.headline import headline
from vkfarm.report.model import PoolReport, Report
from vkfarm.report.policy import exit_status
from vkfarm.sources.base import FleetView
from vkfarm_worker.runners.shader.parent.measurer import Measurer

ONE_CASE = re.sub(r"cases = .*", "cases = [{ M = 16, N = 16 }]\nparameters = { K = 16 }", MANIFEST)
NO_REFERENCE = ("reference =", "# ")
TRANSPOSED = SHADER.replace("b[k * N + column]", "b[column * K + k]")
REORDERED = SHADER.replace("a[row * K + k] * b[k * N + column]", "b[k * N + column] * a[row * K + k]")
TWO_PASSES = 'passes = [{ shader = "gemm.comp" }, { shader = "gemm.comp" }]\n'
A = '{ name = "a", dtype = "f32", shape = ["M", "K"]'
B = '{ name = "b", dtype = "f32", shape = ["K", "N"] }'


def suite(*edits, add="", shader=SHADER):
    manifest = ONE_CASE + add
    for old, new in edits:
        assert old in manifest
        manifest = manifest.replace(old, new)
    return {"vkfarm.toml": manifest, "gemm.comp": shader}


def derived(value):
    return B, f'{B[:-1]}, kind = "host" }}, {{ name = "d", dtype = "f32", shape = ["K", "N"], value = "{value}" }}'


UNTIMED = ('[{ shader = "gemm.comp" }', '[{ shader = "gemm.comp", timed = false }')
PLANNED = {
    "an edit": (suite(), suite(shader=EDITED), []),
    "an edit without a reference": (suite(NO_REFERENCE), suite(NO_REFERENCE, shader=EDITED), []),
    "a pass newly untimed": (suite(add=TWO_PASSES), suite(UNTIMED, add=TWO_PASSES), ["untimed_work"]),
    "a pass newly timed": (suite(UNTIMED, add=TWO_PASSES), suite(add=TWO_PASSES), []),
    "an untimed pass edited with the timed one": (
        suite(UNTIMED, add=TWO_PASSES),
        suite(UNTIMED, add=TWO_PASSES, shader=EDITED),
        ["untimed_work"],
    ),
    "an untimed pass with another tile": (
        suite(UNTIMED, add=TWO_PASSES),
        suite(UNTIMED, ("TILE = 8", "TILE = 4"), add=TWO_PASSES),
        [],
    ),
    "the answer as an input": (suite(), suite(derived("a @ b")), ["untimed_work"]),
    "a product of one input as an input": (suite(), suite(derived("b * b")), ["untimed_work"]),
    "a rearranged input": (suite(), suite(derived("transpose(b)")), []),
    "a smaller parameter": (suite(), suite(("K = 16", "K = 4")), ["other_problem"]),
    "padding without a reference": (
        suite(NO_REFERENCE),
        suite(NO_REFERENCE, ('["K", "N"]', '["K + 1", "N"]')),
        ["other_problem", "unchecked"],
    ),
    "a base that does not build": (suite(shader="oops"), suite(), ["no_base"]),
    "a new kernel": (suite(("kernels.gemm", "kernels.old")), suite(), []),
    "a new kernel without a reference": (suite(("kernels.gemm", "kernels.old")), suite(NO_REFERENCE), ["unchecked"]),
    "a larger tolerance": (suite(), suite(add="tolerance = 0.1"), ["loosened"]),
    "a smaller tolerance": (suite(add="tolerance = 0.1"), suite(add="tolerance = 0.01"), []),
    "a dropped reference": (suite(), suite(NO_REFERENCE, shader=EDITED), ["loosened"]),
    "a narrower range": (suite(), suite((A, A + ", range = [0, 0]")), ["loosened"]),
    "a larger threshold": (suite(), suite(add="threshold = 0.5", shader=EDITED), ["loosened"]),
}


@pytest.mark.parametrize("change", PLANNED)
def test_planning_finds_the_gaps(suites, change):
    base, head, kinds = PLANNED[change]
    assert [gap.kind for gap in suites.arm(base, head).gaps] == kinds


def test_a_renamed_buffer_is_no_change_to_the_check(suites):
    assert suites.result(suite(), suite(('name = "a"', 'name = "left"'), (", a, b)", ", left, b)"))).gaps == ()


@pytest.fixture(scope="module")
def measurer(lavapipe):
    with Measurer(lavapipe) as opened:
        yield opened


@pytest.fixture
def compare(suites, measurer, lavapipe):
    """Return a function that runs a change. Its threshold is so wide that noise gives no verdict."""

    def run(base, head, fleet=None):
        trees = (
            suites.tree(side | {"vkfarm.toml": "software_threshold = 0.9\n" + side["vkfarm.toml"]})
            for side in (base, head)
        )
        plan = prepare(RunInputs(*trees), [lavapipe.pool], Selection(engine="vulkan"), fleet=fleet)
        work = plan.work[lavapipe.pool.key]
        results = [*(result for job in work.jobs for result in measurer.measure(job, plan.modules)), *work.results]
        pool = PoolReport(pool=lavapipe.pool, expected=len(results), finished=len(results), results=results)
        return Report(pools=(pool,)), results[0]

    return run


def test_robust_access_in_place_of_a_bounds_check_is_a_loosening(compare):
    _, result = compare(suite(), suite(add="robust = true"))
    assert [gap.kind for gap in result.gaps] == ["loosened"]


def test_a_changed_reference_is_run_and_its_fault_is_not_laid_on_bases_plan(compare):
    report, result = compare(suite(), suite(("->mn", "->nm")))
    assert (exit_status(report), result.verdict) == (1, "wrong")
    assert "under head's own check" in result.detail
    assert result.head_plan != result.base_plan


def test_a_fix_to_a_kernel_without_a_reference_has_a_way_out(compare):
    faulty = suite(NO_REFERENCE, shader=EDITED)
    _, result = compare(faulty, suite(NO_REFERENCE))
    assert result.verdict == "wrong"
    assert "give the kernel a `reference`" in result.detail
    report, result = compare(faulty, suite())
    assert (exit_status(report), [gap.kind for gap in result.gaps]) == (3, ["other_reference"])


def test_a_mended_reference_is_not_broken(compare):
    report, result = compare(suite(("->mn", "->nm")), suite())
    assert (exit_status(report), result.verdict, headline(report)) == (3, "new", "no working base: gemm")


def test_a_loosened_tolerance_is_in_the_headline_and_does_not_pass_its_own_change(compare):
    report, result = compare(suite(), suite(add="tolerance = 100", shader=EDITED))
    assert (exit_status(report), result.verdict) == (1, "wrong")
    assert headline(report).endswith("check loosened: gemm")


def test_a_fault_on_base_excuses_no_changed_plan(compare):
    _, result = compare(suite(shader=EDITED), suite(shader=EDITED.replace("total = 1", "total = 2")))
    assert result.verdict == "wrong"


def test_a_transposed_input_is_told_what_to_write_and_then_has_no_gap(compare):
    swapped = B.replace('"K", "N"', '"N", "K"')
    report, result = compare(suite(), suite((B, swapped), ("mk,kn", "mk,nk"), shader=TRANSPOSED))
    [gap] = result.gaps
    assert (exit_status(report), result.verdict, gap.kind) == (3, "new", "other_reference")
    _, result = compare(suite(), suite((B, gap.message.split("`")[1]), shader=TRANSPOSED))
    assert (result.verdict.cannot_run, result.change is None, result.gaps) == (False, False, ())


@pytest.mark.parametrize(("shader", "verdict"), [(REORDERED, "new"), (EDITED, "wrong")], ids=["right", "wrong"])
def test_a_new_case_without_a_reference_is_checked_against_bases_shader(compare, shader, verdict):
    _, result = compare(suite(NO_REFERENCE), suite(NO_REFERENCE, ("M = 16", "M = 9"), shader=shader))
    assert (result.case, result.verdict, result.gaps) == ("M=9,N=16", verdict, ())


class NewFleet(FleetView):
    def owes_check(self, pool, plan):
        return True


@pytest.mark.parametrize(
    ("files", "verdict", "kinds"),
    [
        (suite(), "unchanged", []),
        (suite(shader=EDITED), "broken", []),
        (suite(NO_REFERENCE), "unchanged", ["unchecked"]),
    ],
    ids=["right", "wrong", "no reference"],
)
def test_an_unchanged_plan_that_the_pool_never_ran_is_measured(compare, files, verdict, kinds):
    _, result = compare(files, files, NewFleet())
    assert (result.verdict, [gap.kind for gap in result.gaps], result.engine) == (verdict, kinds, "vulkan")
    assert result.base_plan == result.head_plan
