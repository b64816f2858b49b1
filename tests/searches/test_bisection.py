"""Bisection over made-up histories, in which each commit has a plan and a time."""

import math
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fixtures.store import answers, pool, report, result
from tests.searches.answers import compared
from vkfarm.bisection.bisection import MOST_TARGETS, Bisection, commits_between
from vkfarm.bisection.narrowing import MOST_COMPARISONS
from vkfarm.bisection.outcome import BisectionFindings
from vkfarm.errors import InputError
from vkfarm.git.repository import Commit, Repository
from vkfarm.model.result import Verdict
from vkfarm.model.run import Selection

NAME, POOL = "gemm/default/M=64", pool()
quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)


@dataclass(frozen=True)
class State:
    plan: int
    time: float
    fault: str = ""


def states(changes):
    """A number is a factor on the time; `docs` keeps the plan; `unbuilt` and `crash` spoil one commit."""
    found, sound = [State(0, 100.0)], State(0, 100.0)
    for at, change in enumerate(changes, 1):
        if change in ("unbuilt", "crash"):
            found.append(State(at, sound.time, change))
            continue
        if change == "wrong":
            sound = State(at, sound.time, "wrong")
        elif change != "docs":
            sound = State(at, sound.time * change, sound.fault)
        found.append(sound)
    return found


class Bisected:
    def __init__(self, history, noisy=lambda base, head: False):
        self.history, self.noisy, self.timed = history, noisy, []
        commits = [Commit(hash=f"{at:040}", subject=f"Change {at}") for at in range(len(history))]
        bisection = Bisection(commits, Selection(), self._compare(0, len(history) - 1), self._digests_at)
        while wanted := bisection.wanted():
            for request in wanted:
                bisection.add(request, self._compare(int(request.base), int(request.commit)))
        findings = BisectionFindings(bisection)
        self.summary, self.outcome, self.notes = findings.summary(), findings.outcome().model_dump(), findings.notes()
        self.culprits, self.suspects = (
            [int(commit) for commit in self.outcome[key]] for key in ("culprits", "suspects")
        )
        self.findings = [step["finding"] for step in self.outcome["steps"]]

    def _digests_at(self, commit, targets):
        state = self.history[int(commit)]
        return {target.key: "" if state.fault == "unbuilt" else f"plan {state.plan}" for target in targets}

    def _compare(self, base, head):
        old, new = self.history[base], self.history[head]
        self.timed.append((old, new))
        found = compared(NAME, old.time, new.time)
        if new.fault:
            found = result("wrong" if new.fault == "wrong" else "failed", NAME)
        elif self.noisy(base, head):
            found = found.model_copy(update={"verdict": Verdict.UNDECIDED, "change": 0.0})
        return report(answers(POOL, found))


harmless = st.lists(st.sampled_from(["docs", "docs", 1.0]), max_size=25)
rough = st.lists(st.sampled_from(["docs", 1.0, 1.0, "unbuilt", "crash"]), max_size=10)


@quick
@given(st.lists(st.tuples(harmless, st.floats(1.02, 3)), min_size=1, max_size=3), harmless)
def test_every_step_is_found_and_no_pair_of_plans_is_timed_twice(stretches, tail):
    changes = [change for before, step in stretches for change in (*before, step)] + tail
    found = Bisected(states(changes))
    assert found.culprits == [at for at, change in enumerate(changes, 1) if change not in ("docs", 1.0)]
    assert (set(found.findings), found.notes, found.outcome["status"]) == ({"culprit"}, [], 1)
    assert len(set(found.timed)) == len(found.timed) == found.outcome["comparisons"]
    assert all(old.plan != new.plan for old, new in found.timed)
    assert len(found.timed) <= 2 + 2 * len(stretches) * math.ceil(math.log2(len(changes)))


@quick
@given(rough, rough)
def test_commits_that_do_not_run_are_stepped_round_and_never_hide_the_culprit(before, after):
    history = states([*before, 1.5, *after, "docs"])
    found, step = Bisected(history), len(before) + 1
    last_sound = max(at for at in range(step) if not history[at].fault)
    if last_sound == step - 1:
        assert (found.culprits, found.suspects) == ([step], [])
    else:
        assert (found.culprits, found.suspects) == ([], list(range(last_sound + 1, step + 1)))
        assert "cannot be told apart" in found.summary
    assert all("unbuilt" not in (old.fault, new.fault) for old, new in found.timed)


@quick
@given(st.lists(st.sampled_from(["docs", 1.0, 1.004, 1.3, 0.8, "unbuilt", "crash"]), max_size=40), st.randoms())
def test_only_a_commit_that_is_slower_than_its_parent_is_ever_blamed(changes, rng):
    history = states([*changes, 1.0])
    found = Bisected(history, lambda base, head: rng.random() < 0.2)
    assert all(changes[at - 1] == 1.3 and not history[at - 1].fault for at in found.culprits)
    assert bool(found.findings) == (found.outcome["status"] == 1)


def test_one_change_among_thousands_of_equal_plans_needs_only_the_first_comparison():
    found = Bisected(states(["docs"] * 3000 + [1.1] + ["docs"] * 999))
    assert (found.culprits, len(found.timed)) == ([3001], 1)


def test_no_slowdown_is_said_so():
    found = Bisected(states([1.5, 1.0, 1 / 1.5]))
    assert (found.summary, found.culprits, found.outcome["status"]) == (
        "no slowdown to bisect: no change in speed",
        [],
        0,
    )


def test_creep_is_called_gradual_and_a_step_within_it_is_still_found():
    found = Bisected(states([1.004] * 10))
    assert (found.findings, found.culprits) == (["gradual"], [])
    assert found.summary == "gradually slower over 10 commits, in parts too small to blame"
    mixed = Bisected(states([1.004] * 9 + [1.2]))
    assert mixed.culprits == [10] and "gradual" in mixed.findings


def test_a_slowdown_that_the_steps_do_not_explain_is_noted():
    found = Bisected(states([1.007, 1.0, 1.0, 1.0, 1.007, 1.0, 1.007, 1.5]))
    assert (found.culprits, found.findings) == ([8], ["culprit"])
    assert "more than these steps explain" in found.notes[0]


@quick
@given(st.permutations([2.3, 1.13, 1.29, 0.71, 0.53, *["docs", 1.0] * 5]))
def test_a_loss_is_found_beside_a_larger_gain(changes):
    """No product of these factors is near 1, so each stretch that holds one has unequal ends."""
    found = Bisected(states(changes))
    assert found.culprits == [at for at, change in enumerate(changes, 1) if change != "docs" and change > 1]
    assert (set(found.findings), found.notes) == ({"culprit"}, [])
    assert len(set(found.timed)) == len(found.timed)


def test_a_gain_does_not_hide_that_the_steps_leave_something_unexplained():
    found = Bisected(states([1.007, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.007, 1.0, 1.0, 1.0, 1.007, 1.0, 0.8, 1.5]))
    assert (found.culprits, found.outcome["steps"][0]["has_remainder"]) == ([16], True)


def test_many_gains_do_not_use_up_the_comparisons_that_the_slowdown_needs():
    assert Bisected(states([0.98] * 200 + [100.0])).culprits == [201]


def test_noise_is_not_called_gradual():
    found = Bisected(states([1.0, 1.5, 1.0, 1.0]), lambda base, head: (base, head) != (0, 4))
    assert (found.findings, found.summary) == (["undecided"], "undecided for 4 commits")


def test_the_first_wrong_commit_is_found():
    found = Bisected(states([1.0, 1.5, "unbuilt", 1.0, "wrong", 1.0, "docs"]))
    assert (found.culprits, found.summary) == ([5], "wrong since 0000000 (Change 5)")


def test_a_wrong_output_that_comes_and_goes_is_not_called_a_gradual_slowdown():
    class Fickle(Bisected):
        def _compare(self, base, head):
            return report(answers(POOL, result("wrong" if (base, head) == (0, 4) else "same", NAME)))

    found = Fickle(states([1.0] * 4))
    assert (found.findings, found.summary) == (["undecided"], "undecided for 4 commits")


def test_the_cost_is_bounded():
    found = Bisected(states([1.02] * 300))
    assert len(found.timed) < 2 * MOST_COMPARISONS and "undecided" in found.findings


def test_only_affected_pools_are_asked_and_each_kernel_is_followed():
    slow = [compared(f"gemm/default/M={size}", 100, 200) for size in range(30)]
    slow += [compared("conv/default/N=1", 100, 110), compared("conv/other/N=1", 100, 900)]
    overall = report(answers(POOL, *slow), answers(pool("Other"), compared(NAME, 100, 90)))
    commits = [Commit(hash=str(at)) for at in range(3)]
    bisection = Bisection(
        commits, Selection(), overall, lambda commit, targets: {target.key: commit for target in targets}
    )
    [wanted] = bisection.wanted()
    assert (wanted.selection.devices, len(wanted.selection.only), bisection.unfollowed) == (
        (POOL.key,),
        MOST_TARGETS,
        11,
    )
    assert {name for name in wanted.selection.only if "conv" in name} == {"conv/default/N=1"}


def test_a_good_commit_on_a_merged_branch_is_refused_with_one_to_start_from(history):
    fork = history.commit({"a": "1"})
    history.git("switch", "--quiet", "--create", "side")
    side = history.commit({"b": "1"})
    history.git("switch", "--quiet", "main")
    innocent = history.commit({"c": "1"})
    history.git("merge", "--quiet", "--no-edit", "side")
    repository = Repository(history.path)
    bad = repository.commit("main")
    with pytest.raises(InputError, match=f"start from {fork[:7]}"):
        commits_between(repository, repository.commit(side), bad)
    assert [commit.hash for commit in commits_between(repository, repository.commit(fork), bad)] == [
        fork,
        innocent,
        bad.hash,
    ]
