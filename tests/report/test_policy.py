"""The tables in docs/reports.md and docs/github.md, row by row."""

import pytest

from tests.fixtures.store import answers, pool, report, result
from vkfarm.report.policy import RunFacts, check_state, colour, dashboard_label, exit_status, range_status
from vkfarm.report.searches import BisectionOutcome

AMD, NVIDIA = pool("AMD"), pool("NVIDIA")
SAME = result("same", "gemm/default/M=1")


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
    "slower variant": (RunFacts(run(result("slower", "gemm/tiled/M=1"))), 0, "passed", "🟢", "✓ passed"),
    "wrong variant": (RunFacts(run(result("wrong", "gemm/tiled/M=1"))), 1, "regressed", "🔴", "▲ regressed"),
    "accepted": (RunFacts(run(result("slower")), accepted=True), 1, "passed", "🟢", "▲ regressed"),
    "accepted, undecided": (
        RunFacts(run(result("slower"), result("undecided", "gemm/default/M=1")), accepted=True),
        *(1, "incomplete", "🟡", "▲ regressed"),
    ),
    "cancelled": (RunFacts(run(SAME, state="cancelled")), 3, "cancelled", "⚪", "cancelled"),
    "running": (RunFacts(run(SAME, state="running")), 3, "pending", "⏳", "● running"),
    "required pool missing": (RunFacts(lacking(required=True)), 3, "pending", "⏳", "? incomplete"),
    "optional pool missing": (RunFacts(lacking(required=False)), 0, "partial", "🟡", "✓ passed"),
    "coverage lost": (
        RunFacts(run(SAME, result("removed", coverage_lost=True))),
        3,
        "incomplete",
        "🟡",
        "? incomplete",
    ),
    "filtered": (RunFacts(run(SAME), filtered=True), 0, "incomplete", "🟡", "✓ passed"),
    "broken on base": (RunFacts(run(SAME, result("broken"))), 0, "partial", "🟡", "✓ passed"),
    "bisection with a culprit": (RunFacts(bisection(1)), 1, "regressed", "🔴", "done"),
    "bisection with no slowdown": (RunFacts(bisection(0)), 0, "passed", "🟢", "done"),
    "bisection under way": (RunFacts(bisection(1, "running")), 3, "pending", "⏳", "● running"),
}


@pytest.mark.parametrize("name", ROWS)
def test_every_view_of_a_run_follows_the_table(name):
    facts, *expected = ROWS[name]
    found = [exit_status(facts.report), check_state(facts), colour(facts), dashboard_label(facts.report).text]
    assert found == expected


def test_one_refused_commit_is_a_gap_in_a_range():
    refused, passed, slower = report(state="refused"), run(SAME), run(result("slower"))
    ranges = ([passed, passed], [passed, refused], [refused, refused], [refused, slower])
    assert [range_status(reports) for reports in ranges] == [0, 3, 2, 1]
