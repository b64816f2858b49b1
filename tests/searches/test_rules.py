"""What `tune --rule` learns, with real planning and times from a formula."""

import math
import random

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from tests.searches.bench import Bench
from tests.searches.suites import constants, grid, sized, two_bowls
from vkfarm.manifest.expressions import Scope
from vkfarm.manifest.overrides import all_of
from vkfarm.model.device import Pool
from vkfarm.model.result import Verdict
from vkfarm.tuning.rules.decision_tree import DEPTH, learn, picks

SIZES = [128, 192, 256, 384, 512, 640, 1536, 2048, 3072, 4096, 6144, 8192]
VARIANTS = """variants.plain = {}
variants.other.spec_constants = ["A + 10", "B", "N"]
[[kernels.spin.tune]]
variant = "plain"
parameters = { A = [2, 3] }
[[kernels.spin.tune]]
variant = "other"
parameters = { B = [3, 4] }
"""


@pytest.fixture
def bench(tmp_path, lavapipe):
    with threadpool_limits(1):
        yield Bench(tmp_path, lavapipe.pool)


def chosen(bench, files, found, sizes, variant="default"):
    manifest = files["vkfarm.toml"] + found["overrides"]
    return [constants(bench.default(manifest, {"N": size}, variant=variant))[:2] for size in sizes]


def test_the_rule_holds_for_unseen_sizes_and_resumes_from_its_cache(bench):
    files = grid(sized(SIZES[::2], f"rule.cases = [{', '.join(f'{{ N = {size} }}' for size in SIZES[1::2])}]\n"))
    found = bench.tune(files, two_bowls, rule=True, budget=20)
    [rule] = found["rules"]
    assert (rule["cases"], rule["entries"], rule["loss"]["held_out"], found["status"]) == (12, 2, 0, 0)
    assert rule["change"] == pytest.approx(math.sqrt(1 / (4.7 * 3.9)) - 1)
    assert len(set(bench.screened())) == len(bench.screened()) < 12 * 40
    assert sum(bool(measurement.base) for measurement in bench.batches) == 12
    again = bench.tune(files, two_bowls, rule=True, budget=20, amnesia=True)
    assert (again["overrides"], bench.screened()) == (found["overrides"], [])
    assert chosen(bench, files, found, [64, 704, 1280, 65536]) == [(2, 7), (2, 7), (6, 3), (6, 3)]


def test_shortlist_cases_shape_the_rule_without_being_searched(bench):
    files = grid(sized([64, 128, 256, 16384], "rule.shortlist_cases = [{ N = 1088 }, { N = 1536 }]\n"))
    found = bench.tune(files, two_bowls, rule=True, budget=40)
    sizes = [size for _, _, size in bench.screened()]
    assert 0 < sizes.count(1088) < 30 < sizes.count(256)
    assert chosen(bench, files, found, [256, 1088]) == [(2, 7), (6, 3)]


def test_the_loss_on_unseen_cases_shows_a_rule_that_only_fits_noise(bench):
    def noise(plan):
        return random.Random(str(constants(plan))).uniform(100, 300)

    [rule] = bench.tune(grid(sized(SIZES), "tune.parameters = { A = [2, 3, 4, 5] }\n"), noise, rule=True)["rules"]
    assert rule["loss"]["fitted"] + 0.1 < rule["loss"]["held_out"] < rule["loss"]["worst"]


def test_a_constraint_on_the_case_guards_the_override(bench):
    tune = (
        'values.BLOCK = "64 * A"\ntune.parameters = { A = [2, 3, 5] }\ntune.constraints = ["N % BLOCK == 0", "A < 5"]\n'
    )
    files = grid(sized([384, 768, 1152, 1536]), tune)
    found = bench.tune(files, lambda plan: 100 / constants(plan)[0], rule=True)
    assert "N % (64 * 3) == 0" in found["overrides"]
    assert chosen(bench, files, found, [1920, 256]) == [(3, 1), (1, 1)]


def test_what_is_wrong_on_one_case_is_chosen_for_none_and_a_broken_case_is_left_out(bench):
    def cost(plan):
        a, _, size = constants(plan)
        return Verdict.WRONG if size == 128 or (a, size) == (4, 512) else 100 / a

    files = grid(sized(SIZES[:6]), "tune.parameters = { A = [2, 3, 4] }\n")
    found = bench.tune(files, cost, rule=True)
    assert "N=128 was left out: the default is wrong" in found["rules"][0]["detail"]
    assert chosen(bench, files, found, [192, 512]) == [(3, 1), (3, 1)]


def variant_cost(plan):
    a, b, size = constants(plan)
    return 10 if (a, b) == ((3, 1) if size < 1000 else (11, 4)) else 30 if b == 4 else 50


def test_the_search_chooses_among_variants(bench):
    files = grid(sized(SIZES[3:9]), VARIANTS)
    assert chosen(bench, files, bench.tune(files, variant_cost, rule=True), [64, 8192]) == [(3, 1), (11, 4)]
    assert chosen(bench, files, bench.tune(files, variant_cost), [384, 3072]) == [(3, 1), (11, 4)]


def test_a_rule_for_a_named_variant_leaves_the_default_alone(bench):
    files = grid(sized(SIZES[3:9]), VARIANTS)
    found = bench.tune(files, variant_cost, rule=True, only=["spin/other"])
    assert chosen(bench, files, found, [64], "other") + chosen(bench, files, found, [64]) == [(11, 4), (1, 1)]


def test_what_one_entry_sets_does_not_reach_another_s_cases(bench):
    def cost(plan):
        a, b, size = constants(plan)
        return {(3, 1): 10 if size < 1000 else 30, (1, 4): 40 if size < 1000 else 10}.get((a, b), 50)

    files = grid(sized(SIZES[3:9]), "tune = [{ parameters = { A = [2, 3] } }, { parameters = { B = [3, 4] } }]\n")
    assert chosen(bench, files, bench.tune(files, cost, rule=True), [64, 8192]) == [(3, 1), (1, 4)]


def test_nothing_is_recommended_without_a_gain_or_without_enough_cases(bench):
    tune = "tune.parameters = { A = [2, 3] }\n"
    best = bench.tune(grid(sized(SIZES[:4]), tune), lambda plan: constants(plan)[0], rule=True)
    assert (best["overrides"], best["status"], best["rules"][0]["detail"]) == ("", 0, "no rule beat the default")
    few = bench.tune(grid(sized(SIZES[:2]), tune), rule=True)
    assert few["status"] == 3 and "rule.cases" in few["rules"][0]["detail"]


@pytest.mark.parametrize("seed", range(8))
def test_the_printed_tests_pick_what_the_learner_picked(seed):
    rng, cases = np.random.default_rng(seed), 30
    names = {
        "M": rng.integers(-3, 10 ** rng.integers(1, 12), cases).tolist(),
        "x": rng.normal(0, 10.0 ** rng.integers(-9, 9), cases).tolist(),
        "kind": rng.choice(["a", "b'", "c"], cases).tolist(),
    }
    scopes = [
        Scope(dict(zip(names, row, strict=True)), {}, Pool(vendor="", name="", driver="", os=""))
        for row in zip(*names.values(), strict=True)
    ]
    features = {text: [scope.value(text, "") for scope in scopes] for text in (*names, "M & 7", "M > 5 or x > 0")}
    losses = rng.uniform(0, 1, (cases, 5))
    leaves = learn(features, losses, rng.random(cases) < 0.8)
    assert 0 < len(leaves) <= 2**DEPTH
    for scope, pick in zip(scopes, picks(leaves, losses), strict=True):
        passed = [leaf.column for leaf in leaves if scope.value(all_of("True", *leaf.conditions), "")]
        assert passed == ([pick] if pick else [])


def test_small_losses_are_preferred_to_a_cliff_of_a_lower_mean():
    losses = np.array([[1, 0, 0.1]] * 9 + [[1, 0.9, 0.1]])
    assert [leaf.column for leaf in learn({}, losses, np.ones(10, dtype=bool))] == [2]
