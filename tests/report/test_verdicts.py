"""Benchmark names, and the rule that turns two outcomes into a verdict."""

import pytest

from tests.fixtures.store import result
from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.classify import SideOutcome, classify
from vkfarm.model.result import Result, Verdict

BASES = ("ABSENT", "UNSUPPORTED", "FAILED", "WRONG", "UNKNOWN", "SOUND")
VERDICTS_BY_HEAD = {
    "ABSENT": "removed removed removed removed removed removed",
    "UNSUPPORTED": "unsupported unsupported unsupported unsupported unsupported unsupported",
    "FAILED": "failed failed failed failed failed failed",
    "WRONG": "wrong wrong wrong wrong wrong wrong",
    "UNKNOWN": "undecided undecided undecided undecided undecided undecided",
    "SOUND": "new new new new undecided slower",
}


@pytest.mark.parametrize("head", SideOutcome)
def test_every_pair_of_outcomes_has_its_verdict(head):
    found = {base: classify(SideOutcome[base], head, timed=Verdict.SLOWER) for base in BASES}
    assert [verdict for verdict, _ in found.values()] == VERDICTS_BY_HEAD[head.name].split()
    lost = [base for base, (_, coverage_lost) in found.items() if coverage_lost]
    assert lost == (["SOUND"] if head.name in ("ABSENT", "UNSUPPORTED") else [])


def test_only_a_fault_is_excused_by_the_same_one_on_base():
    broken = [side.name for side in SideOutcome if classify(side, side, same_fault=True).verdict == "broken"]
    assert broken == ["FAILED", "WRONG"]


def test_every_verdict_is_a_time_a_lack_of_one_or_one_of_three_others():
    ungrouped = Verdict.where(lambda verdict: verdict.is_decided == verdict.cannot_run)
    assert ungrouped == ["undecided", "new", "unchanged"]


@pytest.mark.parametrize(
    "parts", [("gemm", "default", "M=1,N=2"), ("own", "default", "sum/64"), ("ADD", "tiled", None)]
)
def test_a_name_keeps_its_parts_through_json(parts):
    name = Result.model_validate_json(result("same", BenchmarkName.of(*parts)).model_dump_json()).benchmark
    assert (name.kernel, name.variant, name.case or None) == parts
    assert (name.without_case, name.is_default) == ("/".join(parts[:2]), parts[1] == "default")
