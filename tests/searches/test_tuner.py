"""The tuner's choices, with real planning and times from a formula."""

import pytest

from tests.searches.answers import compared
from tests.searches.bench import Bench
from tests.searches.suites import GRID_KERNEL, GRID_TUNE, bowl, constants, grid
from vkfarm.errors import InputError
from vkfarm.manifest.load import read_manifest
from vkfarm.model.result import Verdict
from vkfarm.tuning import space


@pytest.fixture
def bench(tmp_path, lavapipe):
    return Bench(tmp_path, lavapipe.pool)


def test_the_optimum_is_found_within_the_budget_and_confirmed_against_the_default(bench):
    found = bench.tune(grid(), budget=35)
    [tuning] = found["tunings"]
    assert (tuning["parameters"], tuning["verdict"], tuning["tried"]) == ({"A": 6, "B": 3}, "faster", 35)
    assert len(set(bench.screened())) == len(bench.screened()) <= 35
    assert [constants(plan) for plan in bench.batches[-1].plans] == [(1, 1, 1), (6, 3, 1)]
    assert bench.batches[-1].base and found["status"] == 0


def test_an_interrupted_tuning_repeats_no_trial_and_ends_the_same(bench):
    whole = bench.tune(grid(), budget=40)
    everything = bench.screened()
    bench.cache.clear()
    bench.tune(grid(), budget=40, batches=3)
    before = bench.screened()
    resumed = bench.tune(grid(), budget=40, amnesia=True)
    assert before + bench.screened() == everything
    assert (resumed["overrides"], resumed["tunings"][0]["cached"]) == (whole["overrides"], 30)


def test_the_cache_goes_by_the_code_and_outlives_a_new_default(bench):
    files = grid()
    overrides = bench.tune(files, budget=20)["overrides"]
    bench.tune({"vkfarm.toml": files["vkfarm.toml"] + overrides, "spin.comp": files["spin.comp"] + "// x"}, budget=20)
    assert bench.screened() == []
    bench.tune({**files, "spin.comp": files["spin.comp"].replace("0.25", "0.125")}, budget=10)
    assert len(bench.screened()) >= 9
    bench.tune(files, budget=10, fresh=True)
    assert len(bench.screened()) >= 9


def test_a_drift_between_batches_does_not_choose_the_winner(bench):
    [tuning] = bench.tune(grid(), lambda plan: bowl(plan) * 2 ** -len(bench.batches), budget=64)["tunings"]
    assert tuning["parameters"] == {"A": 6, "B": 3}


def test_faulty_configurations_are_dropped_and_counted(bench):
    def cost(plan):
        return {6: Verdict.WRONG, 7: Verdict.FAILED}.get(constants(plan)[0]) or bowl(plan)

    kernel = GRID_KERNEL.replace('["N // 64"]', '["N // 64 if A < 8 else 2 ** 31"]')
    [tuning] = bench.tune(grid(kernel), cost)["tunings"]
    assert tuning["parameters"] == {"A": 5, "B": 3}
    assert {dropped["verdict"]: dropped["count"] for dropped in tuning["dropped"]} == {
        "wrong": 8,
        "failed": 8,
        "unsupported": 8,
    }


@pytest.mark.parametrize(("verdict", "status"), [("same", 0), ("slower", 0), ("undecided", 3), ("wrong", 3)])
def test_a_winner_that_is_not_confirmed_is_not_recommended(bench, verdict, status):
    confirmation = compared("spin/x/N=2048", 100, 100).model_copy(update={"verdict": Verdict(verdict)})
    found = bench.tune(grid(), budget=10, confirm=confirmation)
    assert (found["overrides"], found["status"], found["tunings"][0]["recommended"]) == ("", status, False)


def test_nothing_is_recommended_over_the_best_default_or_a_wrong_one(bench):
    best = bench.tune(grid(GRID_KERNEL.replace("A = 1, B = 1", "A = 6, B = 3")), budget=10)
    assert (best["overrides"], best["status"]) == ("", 0)
    bench.cache.clear()
    wrong = bench.tune(grid(), lambda plan: Verdict.WRONG if constants(plan) == (1, 1, 1) else bowl(plan))
    assert (wrong["overrides"], wrong["status"], bench.cache) == ("", 3, {})
    assert wrong["tunings"][0]["detail"] == "the default is wrong: planted"


def test_a_pasted_override_changes_its_case_and_device_and_no_other(bench, lavapipe_narrow):
    cases = [{"N": 2048}, {"N": 2048, "C": 2}, {"N": 64, "mode": "it's"}]
    kernel = GRID_KERNEL.replace("[{ N = 2048 }]", """[{ N = 2048 }, { N = 2048, C = 2 }, { N = 64, mode = "it's" }]""")
    files = grid(kernel + "variants = { plain = {}, other = {} }\n", GRID_TUNE + 'tune.variant = "other"\n')
    pasted = files["vkfarm.toml"] + bench.tune(files, only=["spin/other/N=2048"])["overrides"]
    assert bench.default(pasted, cases[0]) == bench.batches[-1].arms[0].plan
    assert [constants(bench.default(pasted, case)) for case in cases] == [(6, 3, 1), (1, 1, 2), (1, 1, 1)]
    assert constants(bench.default(pasted, cases[0], lavapipe_narrow.pool)) == (1, 1, 1)


def test_an_override_for_a_list_in_brackets_keeps_what_its_parameters_set_off(bench):
    files = grid(GRID_KERNEL + 'overrides = [\n{ when = "A > 4", parameters = { C = 9 } },\n]\n')
    overrides = bench.tune(files)["overrides"]
    assert overrides.startswith("# Add to the end of the list `overrides = [...]` in [kernels.spin]")
    pasted = files["vkfarm.toml"].replace("\n]\n", f"\n{overrides}]\n")
    assert constants(bench.default(pasted, {"N": 2048})) == (6, 3, 9)


def test_a_vast_space_is_sampled(bench, monkeypatch):
    monkeypatch.setattr(space, "MOST_EXAMINED", 200)
    values = list(range(1, 1001))
    tune = f'tune = {{ parameters = {{ A = {values}, B = {values}, C = {values} }}, constraints = ["A < 500"] }}\n'
    [tuning] = bench.tune(grid(tune=tune), budget=5)["tunings"]
    assert 60 < tuning["configurations"] < 140 and "a random" in tuning["detail"]
    assert all(a < 500 for a, _, _ in bench.screened())


def test_what_cannot_be_tuned_is_named(bench):
    with pytest.raises(InputError, match="no kernel has a `tune` table"):
        bench.tune(grid(tune=""))
    with pytest.raises(InputError, match=r"'gemm' matches no case.* are spin"):
        bench.tune(grid(), only=["gemm"])
    found = bench.tune(grid(tune=GRID_TUNE + 'tune.constraints = ["A > 9"]\n'))
    assert (found["status"], found["tunings"][0]["detail"]) == (3, "no configuration meets the constraints")


def test_entries_for_a_list_are_kept_apart_from_tables_for_the_end(bench):
    listing = GRID_KERNEL.replace("spin]", "listing]") + 'overrides = [{ when = "N < 0" }]\n'
    files = grid(GRID_KERNEL + GRID_TUNE + listing)
    _, entries, tables = bench.tune(files, budget=10)["overrides"].split("# Add to")
    assert tables.startswith(" the end of the manifest:") and "[kernels.listing]" in entries
    pasted = files["vkfarm.toml"].replace('0" }]', f'0" }},\n#{entries}]') + f"#{tables}"
    kernels = read_manifest(pasted.encode()).kernels
    assert [kernel.overrides[-1].parameters.keys() for kernel in kernels.values()] == [{"A", "B"}] * 2


def test_a_constraint_that_has_no_value_on_one_device_stops_only_that_study(bench):
    found = bench.tune(grid(tune=GRID_TUNE + 'tune.constraints = ["A / (cores - cores) > 1"]\n'))
    assert (found["status"], found["tunings"][0]["state"]) == (3, "stopped")
    assert "tune.constraints" in found["tunings"][0]["detail"]


@pytest.mark.parametrize(("values", "tried"), [("N = [64, 128]", 1), ("A = [6, 6, 2]", 2), ("A = [6, 'six']", 2)])
def test_an_odd_space_is_still_searched(bench, values, tried):
    [tuning] = bench.tune(grid(tune=f"tune.parameters = {{ {values} }}\n"))["tunings"]
    assert (tuning["state"], tuning["tried"], tuning["configurations"]) == ("done", tried, tried)
