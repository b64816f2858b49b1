"""These tests check the verdicts on simulated programs."""

import itertools
import random

import pytest

from tests.harness.support import harness, verdicts
from vkfarm.errors import InputError
from vkfarm.formats import Row, Section
from vkfarm.model.classify import SideOutcome
from vkfarm.model.gap import NO_BASE
from vkfarm.sources.harness.task import HarnessSide, HarnessTask
from vkfarm_worker.runners.harness.compare import compare_programs
from vkfarm_worker.runners.harness.program import HarnessOutput, ProgramError, own_rows


class Simulated:
    """`rows(n)` gives the nth invocation's times or states, by name."""

    def __init__(self, rows, calls=None):
        self.rows, self.count, self.calls = rows, itertools.count(), [] if calls is None else calls

    def check(self):
        pass

    def invoke(self):
        self.calls.append(self)
        rows = self.rows(next(self.count)) if callable(self.rows) else self.rows
        return HarnessOutput({name: row(name, value) for name, value in rows.items()})


def row(name, value):
    return Row(name=name, state=value, reason=value) if isinstance(value, str) else Row(name=name, us=value)


def judged(base, head, only=(), comparisons=1, budget=300, seed=0, calls=None):
    """Each invocation takes a second."""
    sides = {"base": HarnessSide(plan="b" * 64), "head": HarnessSide(plan="h" * 64)}
    task = HarnessTask(name="own", harness=harness(budget=budget), origin="", threshold=0.01, only=only, **sides)
    calls = [] if calls is None else calls
    base, head = (Simulated(rows, calls) for rows in (base, head))
    return compare_programs(task, base, head, comparisons, calls.__len__, random.Random(seed))


def noisy(rng, noise, **rows):
    return lambda _: {name: us * rng.lognormvariate(0, noise) for name, us in rows.items()}


def test_each_row_gets_its_own_verdict():
    base = {"slow": 100, "fast": 100, "same": 100, "gone": 1, "cut": 1, "error": 1, "old": "failed", "mended": "failed"}
    head = {"slow": 120, "fast": 80, "same": 100, "added": 5, "cut": "unsupported", "error": "failed", "old": "failed"}
    results = {result.case: result for result in judged(base, head | {"mended": 3})}
    assert verdicts(results.values()) == {
        **{"slow": "slower", "fast": "faster", "same": "same", "added": "new", "mended": "new"},
        **{"gone": "removed", "cut": "unsupported", "error": "failed", "old": "failed"},
    }
    assert {name for name, result in results.items() if result.coverage_lost} == {"gone", "cut"}
    assert [name for name, result in results.items() if NO_BASE in result.gaps] == ["mended"]
    slow = results["slow"]
    assert (slow.benchmark, slow.base_us, slow.head_us) == ("own/default/slow", 100, pytest.approx(120))
    assert slow.interval[0] < slow.change == pytest.approx(0.2) and slow.conditions["confirming_set_ups"] >= 2
    assert len({result.head_plan for result in results.values()}) == len(results)


def test_the_first_invocation_only_warms_up():
    [result] = judged({"a": 100}, lambda n: {"a": 100 if n else 900})
    assert result.verdict == "same" and {samples.head for samples in result.samples} == {(100,)}


def test_a_change_that_does_not_show_again_is_not_reported():
    [steady] = judged({"a": 100}, {"a": 120})
    found_in = len(steady.samples) - int(steady.conditions["confirming_set_ups"])
    [passing] = judged({"a": 100}, lambda n: {"a": 120 if n <= found_in else 100})
    assert (steady.verdict, passing.verdict) == ("slower", "same")


def test_the_sides_alternate_in_shuffled_and_balanced_pairs():
    calls, rng = [], random.Random(1)
    [result] = judged(noisy(rng, 0.1, a=1), noisy(rng, 0.1, a=1), budget=80, calls=calls)
    firsts = [first is calls[0] for first, second in zip(calls[2::2], calls[3::2], strict=True) if first is not second]
    assert (len(firsts), sum(firsts)) == (40, 20)
    assert len(set(firsts[::2])) == 2
    assert (result.verdict, result.detail) == ("undecided", "no verdict after 40 replicates")


def test_rows_and_other_comparisons_share_the_error_rate():
    def width(rows, comparisons):
        names = [f"r{number}" for number in range(rows)]
        head = lambda n: dict.fromkeys(names, 100 + 10 * (-1) ** n)  # noqa: E731
        low, high = judged(dict.fromkeys(names, 100), head, comparisons=comparisons, budget=20)[0].interval
        return high - low

    assert width(1, 10) < width(20, 10) == pytest.approx(width(1, 200))


def test_equal_programs_raise_no_alarm_and_a_planted_change_is_found():
    rng, rows = random.Random(2), {f"r{number}": 50.0 for number in range(20)}
    for seed in range(10):
        found = verdicts(judged(noisy(rng, 0.01, **rows), noisy(rng, 0.01, **rows | {"r7": 53}), budget=60, seed=seed))
        assert {name: verdict for name, verdict in found.items() if verdict in ("slower", "faster")} == {"r7": "slower"}


def test_a_late_fault_is_not_hidden_by_earlier_times():
    def crashing(n):
        if n == 2:
            raise ProgramError("the program crashed")
        return {"a": 100}

    assert verdicts(judged({"a": 100}, crashing)) == {"(all rows)": "failed"}
    assert verdicts(judged(crashing, {"a": 100})) == {"a": "undecided"}
    assert verdicts(judged({"a": 1, "b": 1}, lambda n: {"a": 1} | ({} if n == 2 else {"b": 1})))["b"] == "failed"


def test_a_base_that_fails_late_takes_no_verdict_back():
    def base(n):
        if n == 40:
            raise ProgramError("the program crashed")
        return {"slow": 100, "noisy": 100 + 30 * (-1) ** n, "gone": 1} | ({} if n == 1 else {"fickle": 1})

    results = judged(base, {"slow": 150, "noisy": 100, "fickle": 1})
    assert verdicts(results) == {"slow": "slower", "noisy": "undecided", "gone": "removed", "fickle": "undecided"}


@pytest.mark.parametrize(("base_plan", "verdict"), [("h" * 64, "broken"), ("b" * 64, "wrong")])
def test_a_fault_on_base_excuses_only_an_untouched_harness(base_plan, verdict):
    sides = [ProgramError("the check failed", "", SideOutcome.WRONG)] * 2
    base, head = HarnessSide(plan=base_plan, archive="a"), HarnessSide(plan="h" * 64, archive="a")
    task = HarnessTask(name="own", harness=harness(), origin="", threshold=0.01, base=base, head=head)
    assert verdicts(compare_programs(task, *sides, 1)) == {"(all rows)": verdict}


def test_only_takes_names_from_the_output():
    rows = {"OP(ne=[1,2])": 1, "BM/64/real": 1, "BM/128/real": 1}
    assert verdicts(judged(rows, rows, ("own/default/OP(ne=[1,2])",))) == {"OP(ne=[1,2])": "same"}
    assert set(verdicts(judged(rows, rows, ("*/BM/*",)))) == {"BM/64/real", "BM/128/real"}
    assert set(verdicts(judged(rows, rows, ("own/default",)))) == set(rows)
    assert verdicts(judged(rows, rows, ("own/default/absent",))) == {"absent": "unsupported"}
    assert verdicts(judged(rows, rows, ("*rows*",))) == {"(all rows)": "unsupported"}


def test_a_row_that_gains_a_parameter_is_still_compared():
    base, head = {"OP(m=1)": 100}, {"OP(m=1,k=2)": 150}
    assert verdicts(judged(base, head)) == {"OP(m=1,k=2)": "slower"}
    assert verdicts(judged(base, head, ("own/default/OP(m=1)",))) == {"OP(m=1)": "slower"}


def section(device, name="a", slot=""):
    return Section(device=device, slot=slot, rows=(row(name, 1.0),))


def test_rows_count_only_if_they_ran_on_the_workers_device():
    output = own_rows([section("Card 10 (driver)"), section("CPU", "b")], "Card 10")
    assert (list(output.rows), output.note) == (["a"], "rows from CPU are left out")
    assert own_rows([section("")], "Card 10").note == "the output does not name its device"
    for other in ("Card 100", "Card 10 Ti", "Card 10 (driver), Card 20", "CPU"):
        with pytest.raises(InputError, match="and not on Card 10"):
            own_rows([section(other)], "Card 10")
    with pytest.raises(InputError, match="several devices"):
        own_rows([section("Card 10", slot="Vulkan0"), section("Card 10", slot="Vulkan1")], "Card 10")


def test_progress_is_told_before_each_replicate():
    sides = {"base": HarnessSide(plan="b" * 64), "head": HarnessSide(plan="h" * 64)}
    task = HarnessTask(name="own", harness=harness(budget=100), origin="", threshold=0.01, **sides)
    calls, said = [], []
    base, head = (Simulated({"a": 1, "b": us}, calls) for us in (1, "unsupported"))
    compare_programs(task, base, head, 1, calls.__len__, tick=said.append)
    assert said[:2] == [f"1 of 2 rows undecided, {share} % of the budget spent" for share in (0, 2)]
