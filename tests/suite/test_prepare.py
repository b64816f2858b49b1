import subprocess
import sys

import pytest

from tests.suite.support import EDITED, GEMM, MANIFEST, ODD, POOL, SHADER, SQUARE, commit, gemm, make_pool, small
from vkfarm.errors import InputError, NotFoundError, UnsupportedError
from vkfarm.git.tree import GitTree
from vkfarm.manifest.load import ExternalFile, read_suite
from vkfarm.model.record import digest
from vkfarm.model.run import Selection
from vkfarm.planning.inputs import RunInputs
from vkfarm.planning.prepare import prepare
from vkfarm.shaders.compiler import Compiler
from vkfarm.sources.suite.planner import SuitePlanner
from vkfarm.tuning.space import Space

VARIANTS = """
[kernels.gemm.variants]
plain = {}
wide = { defines = { TILE = 16 }, when = "M % 16 == 0" }
"""
BROKEN = SHADER.replace("= total;", "= totl;")


def arms(work):
    return [
        [tuple(name.split("/")[1] for name in arm.benchmarks) for arm in measurement.arms]
        for measurement in work.measurements
    ]


def verdicts(work):
    return {result.benchmark: result.verdict for result in work.results}


def test_the_example_between_two_commits(suites, tmp_path):
    first, second = commit(tmp_path, GEMM), commit(tmp_path, {"gemm.comp": EDITED})
    with GitTree(tmp_path, first) as base, GitTree(tmp_path, second) as head:
        run_plan = prepare(RunInputs(base, head), [POOL, make_pool("Other")], Selection(), kind="compare")
    square, odd = run_plan.work[POOL.key].measurements
    assert (square.benchmarks, odd.benchmarks, run_plan.comparisons) == ([SQUARE], [ODD], 4)
    (arm,) = odd.arms
    assert [(buffer.name, buffer.shape, buffer.role) for buffer in arm.plan.buffers] == [
        ("a", (33, 129), "input"),
        ("b", (129, 17), "input"),
        ("c", (33, 17), "output"),
    ]
    assert (arm.plan.passes[0].groups, arm.plan.passes[0].push_constants) == ((3, 5, 1), "210000001100000081000000")
    assert (arm.flops, arm.plan.values, arm.note) == (2 * 33 * 17 * 129, {}, "")
    assert {plan.passes[0].spirv for plan in odd.plans} == set(run_plan.modules)
    assert [digest(code) for code in run_plan.modules.values()] == list(run_plan.modules)
    with GitTree(tmp_path, "1" * 40) as base, GitTree(tmp_path, second) as head, pytest.raises(NotFoundError):
        prepare(RunInputs(base, head), [POOL], Selection(), kind="compare")


@pytest.mark.parametrize("flags", ["", "flags = []"])
def test_comments_renames_and_reordering_are_no_change(suites, flags):
    cases = "cases = [{ K = 129, M = 33, N = 17 }, { M = 64, N = 64, K = 64 }]\n"
    manifest = MANIFEST.rpartition("cases =")[0].replace("gemm.comp", "new/name.glsl") + cases + flags
    manifest = manifest.replace('"a"', '"left"').replace("a, b", "left, b")
    head = {"vkfarm.toml": manifest, "new/name.glsl": SHADER.replace("total", "sum").replace("void", "// Hi.\nvoid")}
    work = suites.work(gemm(add=flags), head)
    assert verdicts(work) == {"gemm/default/K=129,M=33,N=17": "unchanged", SQUARE: "unchanged"}
    assert work.results[1].base_plan == work.results[1].head_plan == suites.plan(gemm(add=flags)).digest


def test_edits_that_python_calls_equal_are_changes(suites):
    swapped = "\n".join(VARIANTS.splitlines()[index] for index in (1, 3, 2))
    assert arms(suites.work(gemm(add=VARIANTS), gemm(add=swapped))) == [[("default",)]]
    whole, real = (small(body="out_[0] = X / 2;", keys=f"defines = {{ X = {x} }}") for x in ("1", "1.0"))
    assert suites.arm(whole, real).plan == suites.plan(real)


def test_members_that_swap_names_change_the_plan_although_the_code_is_equal(suites):
    keys = "push_constants = { a = 1, b = 2 }"
    base, head = (
        small(f"layout(push_constant) uniform P {{ uint {x}, {y}; }};", f"out_[0] = {x};", keys)
        for x, y in ("ab", "ba")
    )
    before, after = (plan.passes[0] for plan in suites.work(base, head).measurements[0].plans)
    assert (before.spirv, before.push_constants) == (after.spirv, "0100000002000000")
    assert after.push_constants == "0200000001000000"


def test_all_measures_equal_plans_and_cache_overrides_the_manifest(suites):
    work = suites.work(GEMM, GEMM, selection=Selection(all=True, cache="cold"))
    assert [plan.cache for measurement in work.measurements for plan in measurement.plans] == ["cold"] * 4


def test_a_ranking_has_default_first_and_only_the_variants_that_serve(suites):
    work = suites.work(GEMM, gemm(add='default = "wide"' + VARIANTS), kind="bench")
    assert arms(work) == [[("default", "wide"), ("plain",)], [("default", "plain")]]
    assert [measurement.base for measurement in work.measurements] == [None, None]


def test_a_new_variant_is_measured_against_bases_default(suites):
    work = suites.work(GEMM, gemm(add=VARIANTS))
    (measurement,) = work.measurements
    assert (measurement.benchmarks, measurement.base) == (["gemm/wide/M=64,N=64,K=64"], suites.plan(GEMM))
    assert measurement.arms[0].note == "the variant wide is new, and is compared with base's default"


def test_an_override_changes_the_default_only_where_it_applies(suites):
    override = """[[kernels.gemm.overrides]]\nwhen = "vendor == 'Other'"\nvariant = "wide"\n"""
    other = make_pool("Other")
    work = suites.prepare(gemm(add=VARIANTS), gemm(add=VARIANTS + override), [POOL, other]).work
    assert not work[POOL.key].measurements
    assert [measurement.benchmarks for measurement in work[other.key].measurements] == [[SQUARE]]


def test_later_overrides_win_and_a_case_wins_over_them(suites):
    keys = """groups = ["X", "Y", "Z"]
parameters = { X = 1, Y = 1, Z = 1 }
cases = [{ Z = 9 }]
variants.a.overrides = [{ parameters = { X = 2, Y = 2 } }]
variants.b = {}
overrides = [{ parameters = { X = 3, Z = 3 } }, { when = "X == 3", variant = "b", parameters = { X = 4 } }]"""
    (measurement,) = suites.work(None, small(keys=keys), kind="bench").measurements
    assert {arm.benchmarks: arm.plan.passes[0].groups for arm in measurement.arms} == {
        ("k/default/Z=9", "k/b/Z=9"): (4, 1, 9),
        ("k/a/Z=9",): (3, 2, 9),
    }


def test_software_devices_take_their_own_cases(suites):
    work = suites.work(None, gemm(add="software_cases = [{ M = 1, N = 2, K = 3 }]"), pool=make_pool(software=True))
    assert [measurement.benchmarks for measurement in work.measurements] == [["gemm/default/M=1,N=2,K=3"]]


def test_what_only_base_has_is_removed_and_lost(suites):
    for head in (gemm(", { M = 33, N = 17, K = 129 }"), gemm(add='when = "M == 64"'), {"vkfarm.toml": ""}):
        result = suites.work(GEMM, head).results[-1]
        assert (result.benchmark, result.verdict, result.coverage_lost) == (ODD, "removed", True)


def test_whose_fault_a_build_is(suites):
    broken = gemm(shader=BROKEN)
    assert suites.result(GEMM, broken).verdict == "failed"
    assert suites.result(GEMM, broken).detail.startswith("gemm.comp:12: error: 'totl'")
    assert suites.result(broken, broken).verdict == "broken"
    assert suites.result(broken, gemm(shader=BROKEN.replace("k < K", "k < 1"))).verdict == "failed"
    assert suites.result(broken, gemm("TILE = 8", "TILE = 4", shader=BROKEN)).verdict == "failed"
    assert suites.result(broken, gemm(shader=BROKEN.replace("totl", "ttl"))).verdict == "failed"
    measurement = suites.work(broken, GEMM).measurements[0]
    assert (measurement.base, [gap.kind for gap in measurement.arms[0].gaps]) == (None, ["no_base"])
    assert measurement.arms[0].note.startswith("base does not build: gemm.comp:12: error")


def test_one_bad_kernel_hides_no_other(suites):
    files = small(keys='groups = ["64 // cores"]') | {"gemm.comp": SHADER}
    files["vkfarm.toml"] += MANIFEST + MANIFEST.replace("gemm", "gone")
    work = suites.work(None, files)
    assert [measurement.benchmarks for measurement in work.measurements] == [[SQUARE], [ODD]]
    assert [(result.kernel, result.verdict) for result in work.results] == [("k", "failed")] + [("gone", "failed")] * 2


@pytest.mark.parametrize(("manifest", "note"), [({}, "Base has no"), ({"vkfarm.toml": "[oops"}, "cannot be read")])
def test_a_base_without_a_sound_manifest_uses_heads(suites, manifest, note):
    run_plan = suites.prepare({"gemm.comp": EDITED} | manifest, GEMM)
    assert note in run_plan.notes[0]
    assert run_plan.work[POOL.key].measurements[0].base == suites.plan(gemm(shader=EDITED))
    assert suites.result({"gemm.comp": BROKEN} | manifest, gemm(shader=BROKEN)).verdict == "failed"


def test_an_external_manifest_spans_a_change_of_interface(suites):
    keys = "push_constants = { old = 1, new = 2 }\nspec_constants = { ADDED = 3 }"
    external = ExternalFile("suite.toml", small(keys=keys)["vkfarm.toml"].encode())
    base = small("layout(push_constant) uniform P { uint old; };", "out_[0] = old;")
    declarations = "layout(push_constant) uniform P { uint new; }; layout(constant_id = 0) const uint ADDED = 0;"
    head = small(declarations, "out_[0] = new + ADDED;")
    (measurement,) = suites.work(base, head, external_manifest=external).measurements
    assert [(plan.passes[0].push_constants, plan.passes[0].spec_constants) for plan in measurement.plans] == [
        ("01000000", ()),
        ("02000000", ((0, "03000000"),)),
    ]
    with pytest.raises(InputError, match=r"fits neither base nor head: .* no constant 'ADDED'"):
        suites.result(base, base, external_manifest=external)


@pytest.mark.parametrize(
    ("glob", "count"), [("gemm", 5), ("gemm/wide", 1), ("*/default", 2), ("*M=33*", 2), (SQUARE, 1)]
)
def test_only(suites, glob, count):
    work = suites.work(None, gemm(add=VARIANTS), selection=Selection(only=(glob,)))
    assert sum(len(measurement.benchmarks) for measurement in work.measurements) == count


def test_a_filter_that_matches_nothing_is_an_error(suites):
    with pytest.raises(InputError, match=r"'gem' matches no benchmark of vkfarm\.toml; did you mean 'gemm'"):
        suites.prepare(None, GEMM, [], Selection(only=("gemm", "gem")))
    with pytest.raises(InputError, match="no benchmark that these devices run"):
        suites.work(None, gemm(add=VARIANTS), selection=Selection(only=("gemm/wide/M=33*",)))


def test_watched_files_that_no_benchmark_reads(suites):
    base = gemm("[kernels", 'watch = ["**/*.comp", "*.toml"]\n[kernels')
    head = gemm("[kernels", 'watch = ["host"]\n[kernels')
    changed = ["gemm.comp", "other.comp", "deep/er/x.comp", "host/a.cpp", "README.md", "vkfarm.toml"]
    assert suites.prepare(base, head, changed=changed).uncovered == ["deep/er/x.comp", "host/a.cpp", "other.comp"]


def test_the_tuners_space(suites):
    tune = '[kernels.gemm.tune]\nparameters = { TILE = [4, 16, 64, 128] }\nconstraints = ["TILE <= M"]'
    with Compiler() as compiler:
        planner = SuitePlanner(read_suite(suites.tree(gemm(add=tune))), compiler)
        space = Space(planner, "gemm", {"M": 64, "N": 64, "K": 64}, POOL)
        allowed = list(map(space.choice_at, space.candidates()[0]))
        assert [choice.configuration for choice in allowed] == [{"TILE": 4}, {"TILE": 16}, {"TILE": 64}]
        assert space.plan(allowed[1]).plan == suites.plan(gemm("TILE = 8", "TILE = 16"))
        with pytest.raises(UnsupportedError, match="4096 invocations"):
            space.plan(allowed[2])


def test_a_changed_shader_that_no_device_supports_is_not_covered(suites):
    needy = gemm("defines", 'requires = ["VK_KHR_cooperative_matrix"]\ndefines')
    edited = {**needy, "gemm.comp": needy["gemm.comp"] + "float one() { return 1.0; }\n"}
    assert suites.prepare(needy, edited, changed=["gemm.comp"]).uncovered == ["gemm.comp"]


def test_planning_does_not_import_numpy():
    code = "import sys, vkfarm.planning.prepare; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
