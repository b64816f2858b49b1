"""The tables in docs/reference/reports.md and docs/farm/github.md, row by row."""

import pytest

from tests.fixtures.store import answers, pool, report, result
from vkfarm.model.gap import Gap
from vkfarm.report.model import Acceptance
from vkfarm.report.policy import RunFacts, check_state, colour, dashboard_label, exit_status, range_status
from vkfarm.report.searches import BisectionOutcome

AMD, NVIDIA = pool("AMD"), pool("NVIDIA")
SAME = result("same", "gemm/default/M=1")
STILL_WRONG = result("unchanged", conditions={"last_verdict": "wrong"})
MEANT = Acceptance(author="Ada", reason="It is meant")
WITH_GAPS = "passed, with gaps"


def gapped(verdict, kind, **more):
    return result(verdict, gaps=[Gap(kind=kind, message="Do this.")], **more)


def run(*results, **more):
    return report(answers(AMD, *results), **more)


def lacking(required):
    return report(answers(AMD, SAME), answers(NVIDIA, state="missing", expected=1, required=required))


def bisection(status, state="done"):
    found = BisectionOutcome(status=status, culprits=(), suspects=(), steps=(), subjects={}, commits=2, comparisons=1)
    return report(kind="bisect", state=state, summary="a summary", outcome=found)


ROWS = {
    "refused": (RunFacts(report(state="refused")), 2, "refused", "❌", "refused"),
    "untouched": (RunFacts(run(result("unchanged"))), 0, "passed", "🟢", "✓ passed"),
    "untouched, nothing runs": (RunFacts(run(result("unsupported"))), 3, "passed", "🟡", "? incomplete"),
    "edited, nothing runs": (RunFacts(run(result("unsupported")), edited=True), 3, "incomplete", "🟡", "? incomplete"),
    "slower": (RunFacts(run(result("slower"))), 1, "regressed", "🔴", "▲ regressed"),
    "slower variant": (RunFacts(run(result("slower", "gemm/tiled/M=1"))), 0, "partial", "🟡", WITH_GAPS),
    "wrong variant": (RunFacts(run(result("wrong", "gemm/tiled/M=1"))), 1, "regressed", "🔴", "▲ regressed"),
    "accepted": (RunFacts(run(result("slower"), acceptance=MEANT)), 1, "partial", "🟡", "accepted"),
    "accepted, undecided": (
        RunFacts(run(result("slower"), result("undecided", "gemm/default/M=1"), acceptance=MEANT)),
        *(1, "incomplete", "🟡", "▲ regressed"),
    ),
    "cancelled": (RunFacts(run(SAME, state="cancelled")), 3, "cancelled", "⚪", "cancelled"),
    "running": (RunFacts(run(SAME, state="running")), 3, "pending", "⏳", "● running"),
    "required pool missing": (RunFacts(lacking(required=True)), 3, "pending", "⏳", "? incomplete"),
    "optional pool missing": (RunFacts(lacking(required=False)), 0, "partial", "🟡", WITH_GAPS),
    "coverage lost": (
        RunFacts(run(SAME, result("removed", coverage_lost=True))),
        3,
        "incomplete",
        "🟡",
        "? incomplete",
    ),
    "filtered": (RunFacts(run(SAME), filtered=True), 0, "incomplete", "🟡", "✓ passed"),
    "broken on base": (RunFacts(run(SAME, result("broken"))), 0, "partial", "🟡", WITH_GAPS),
    "known fault, untouched": (RunFacts(run(STILL_WRONG)), 0, "partial", "🟡", WITH_GAPS),
    "fault found by a first check": (
        RunFacts(run(result("broken", base_plan="p", head_plan="p"))),
        0,
        "partial",
        "🟡",
        WITH_GAPS,
    ),
    "known fault on main": (RunFacts(run(STILL_WRONG, on_main_branch=True)), 1, "regressed", "🔴", "▲ regressed"),
    "broken on main, accepted": (
        RunFacts(run(SAME, result("broken"), on_main_branch=True, acceptance=MEANT)),
        1,
        "regressed",
        "🔴",
        "▲ regressed",
    ),
    "never compared": (RunFacts(run(gapped("unchanged", "unchecked"))), 0, "partial", "🟡", WITH_GAPS),
    "never compared on main": (
        RunFacts(run(gapped("unchanged", "unchecked"), on_main_branch=True)),
        3,
        "partial",
        "🟡",
        "? incomplete",
    ),
    "loosened": (RunFacts(run(gapped("unchanged", "loosened"))), 0, "partial", "🟡", WITH_GAPS),
    "only case removed, accepted": (
        RunFacts(run(result("removed", coverage_lost=True), acceptance=MEANT)),
        0,
        "partial",
        "🟡",
        "accepted",
    ),
    "not run, accepted": (
        RunFacts(run(SAME, gapped("unsupported", "not_run", coverage_lost=True), acceptance=MEANT)),
        3,
        "incomplete",
        "🟡",
        "? incomplete",
    ),
    "bisection with a culprit": (RunFacts(bisection(1)), 1, "regressed", "🔴", "done"),
    "bisection with no slowdown": (RunFacts(bisection(0)), 0, "passed", "🟢", "done"),
    "bisection under way": (RunFacts(bisection(1, "running")), 3, "pending", "⏳", "● running"),
}


@pytest.mark.parametrize("name", ROWS)
def test_every_view_of_a_run_follows_the_table(name):
    facts, *expected = ROWS[name]
    found = [exit_status(facts.report), check_state(facts), colour(facts), dashboard_label(facts.report).text]
    assert found == expected


@pytest.mark.parametrize("kind", ["unchecked", "other_problem", "other_reference", "untimed_work", "no_base"])
def test_a_gap_that_may_be_meant_is_incomplete_until_it_is_accepted(kind):
    before, after = (RunFacts(run(gapped("new", kind), acceptance=acceptance)) for acceptance in (None, MEANT))
    assert (exit_status(before.report), check_state(before), colour(before)) == (3, "incomplete", "🟡")
    assert (exit_status(after.report), check_state(after), colour(after)) == (0, "partial", "🟡")


def test_one_refused_commit_is_a_gap_in_a_range():
    refused, passed, slower = report(state="refused"), run(SAME), run(result("slower"))
    ranges = ([passed, passed], [passed, refused], [refused, refused], [refused, slower])
    assert [range_status(reports) for reports in ranges] == [0, 3, 2, 1]
