"""These tests show which commit is blamed, and which one fixes it."""

import random
from itertools import count

import pytest

from vkfarm.model.result import Verdict
from vkfarm.store.history.regressions import CommitResult
from vkfarm_coordinator.history.regression import find_regressions

_results = count()


def step(head, what, base="parent", **more):
    """`what` is a change or a verdict. Every commit has a plan of its own, unless told otherwise."""
    base = head - 1 if base == "parent" else base
    fields = {"pool": "p", "threshold": 0.01, "base_plan": f"plan {base}", "head_plan": f"plan {head}"}
    if isinstance(what, str):
        fields |= {"verdict": Verdict(what), "timed": what in ("new", "undecided")}
    else:
        verdict = "same" if abs(what) < 0.007 else "slower" if what > 0 else "faster"
        fields |= {"verdict": Verdict(verdict), "change": what, "low": what - 0.002}
    return CommitResult(id=next(_results), head=head, base=base, **fields | more)


def spans(*steps, default=True):
    return [(found.base, found.cause.head, found.fixed) for found in find_regressions(steps, default=default)]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        pytest.param([step(3, 0.1), step(5, 0.001)], [(2, 3, None)], id="stays open"),
        pytest.param([step(3, 0.1), step(5, -0.09)], [(2, 3, 5)], id="made up"),
        pytest.param([step(3, 0.1), step(5, -0.05)], [(2, 3, None)], id="half made up"),
        pytest.param([step(3, 0.1), step(5, -0.05), step(7, -0.05)], [(2, 3, 7)], id="made up in two steps"),
        pytest.param([step(2, -0.2), step(3, 0.1)], [(2, 3, None)], id="an earlier gain is no excuse"),
        pytest.param([step(3, 0.1), step(4, 0.1), step(5, -0.09)], [(2, 3, None), (3, 4, 5)], id="stacked"),
        pytest.param([step(3, 0.1), step(5, "undecided", head_plan="plan 2")], [(2, 3, 5)], id="reverted"),
        pytest.param([step(3, 0.1), step(5, "removed")], [(2, 3, 5)], id="removed"),
        pytest.param([step(3, 0.1), step(3, 0.0)], [], id="a rerun clears it"),
        pytest.param([step(3, 0.1), step(3, "undecided")], [(2, 3, None)], id="an undecided rerun does not"),
        pytest.param([step(9, 0.1, base=0), step(4, 0.1)], [(3, 4, None)], id="a narrower run takes the blame"),
        pytest.param([step(9, 0.2, base=0), step(4, 0.1)], [(3, 4, None), (0, 9, None)], id="but only its share"),
        pytest.param([step(3, 0.1, base=None)], [], id="base off the main branch"),
        pytest.param([step(3, "wrong"), step(4, "broken"), step(6, "new")], [(2, 3, 6)], id="wrong until mended"),
        pytest.param(
            [step(3, "wrong"), step(4, "failed"), step(5, "failed")], [(2, 3, None), (3, 4, None)], id="then fails"
        ),
        pytest.param(
            [step(3, "wrong"), step(4, "failed"), step(5, "wrong")], [(3, 4, 5), (2, 3, None)], id="and builds"
        ),
        pytest.param([step(3, "failed"), step(4, "wrong")], [(2, 3, 4), (3, 4, None)], id="builds, but is wrong"),
        pytest.param([step(4, "broken")], [(None, 4, None)], id="broken from the start"),
        pytest.param([step(4, "wrong", base=0), step(4, "wrong")], [(3, 4, None)], id="the nearest base"),
        pytest.param([step(3, "failed"), step(3, 0.0)], [], id="a crash that does not repeat"),
        pytest.param([step(3, "wrong"), step(3, 0.0)], [(2, 3, None)], id="a race stays"),
        pytest.param([step(3, "wrong"), step(8, "new", pool="q", head_plan="plan 3")], [(2, 3, 8)], id="new driver"),
    ],
)
def test_blame_and_fix(steps, expected):
    assert spans(*steps) == expected


def test_creep_is_flagged_once_while_its_anchor_moves_and_is_not_fixed_by_that():
    small = [step(head, 0.004) for head in range(1, 11)]
    checks = [step(10 + day, 1.004 ** (10 - day) - 1, base=day) for day in range(11)]
    assert spans(*small) == []
    (creep,) = find_regressions([*small, *checks], default=True)
    assert (creep.base, creep.cause.head, creep.fixed) == (0, 10, None)
    assert creep.change == pytest.approx(1.004**10 - 1)
    assert spans(*small, *checks, step(25, -0.04)) == [(0, 10, 25)]


def test_a_variant_can_be_wrong_but_not_slow():
    assert spans(step(3, 0.1), step(5, "wrong"), default=False) == [(4, 5, None)]


@pytest.mark.parametrize("seed", range(20))
def test_each_large_step_is_blamed_once_whatever_else_was_compared(seed):
    chance = random.Random(seed)
    levels = [1.0]
    for _ in range(40):
        levels.append(levels[-1] * chance.choice([1, 1, 1, 1.3, 1 / 1.3]))
    pairs = [(head - 1, head) for head in range(1, 41)] + [sorted(chance.sample(range(41), 2)) for _ in range(30)]
    chance.shuffle(pairs)
    expected = [
        (head - 1, head, next((at for at in range(head, 41) if levels[at] < 1.01 * levels[head - 1]), None))
        for head in range(1, 41)
        if levels[head] > levels[head - 1]
    ]
    assert spans(*(step(head, levels[head] / levels[base] - 1, base) for base, head in pairs)) == expected
