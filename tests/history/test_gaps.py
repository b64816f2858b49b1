"""Commits that were skipped get a run."""

from datetime import timedelta

import pytest

from tests.fixtures.store import pool, result
from tests.fixtures.tables import timed
from vkfarm.model.run import Priority, Request, Selection
from vkfarm.store import runs
from vkfarm.store.dashboard import branch
from vkfarm_coordinator.history.creep import CreepChecker
from vkfarm_coordinator.history.gaps import close_gaps

UNCHANGED = result("unchanged")


def posted(made_up):
    """Return the run, base, head and `only` of each gap that the farm has posted and not yet planned."""
    made_up.index_regressions()
    close_gaps(made_up.database, lambda: None)
    rows = made_up.sql("SELECT id, request FROM runs WHERE stage = 'planning' AND priority = %s", Priority.BACKGROUND)
    at = [commit.hash for commit in made_up.main].index
    asked = {row["id"]: Request(**row["request"]) for row in rows}
    return [(run, at(request.base), at(request.commit), request.selection.only) for run, request in asked.items()]


@pytest.mark.parametrize(
    ("cause", "cure"),
    [
        (timed(0.1), timed(-0.09)),
        (result("wrong"), result("new", head_us=1.0, head_plan="mended")),
        (result("failed"), result("removed")),
    ],
)
def test_a_fix_in_a_skipped_commit_is_found(made_up, acme, cause, cure):
    commits = [made_up.commit() for _ in range(5)]
    made_up.run(commits[1], [(acme, [cause])])
    assert posted(made_up) == [], "the commits at the tip may yet be posted"
    made_up.run(commits[4], [(acme, [UNCHANGED])])
    assert posted(made_up) == posted(made_up) == [(3, 1, 3, ())]
    made_up.run(commits[3], [(acme, [cure])], base=commits[1], run=3)
    assert [(row["head"], row["fixed"]) for row in made_up.index_regressions()] == [(1, 3)]


def test_each_gap_is_run_once_and_one_that_timed_out_again_the_next_day(made_up, acme):
    commits = [made_up.commit() for _ in range(10)]
    made_up.run(commits[2], [(acme, [UNCHANGED])])
    made_up.run(commits[3], [(acme, [timed(0.1)])])
    made_up.run(commits[6], [(acme, [UNCHANGED])], base=commits[4])
    made_up.run(commits[9], [(acme, [UNCHANGED])])
    made_up.sql("INSERT INTO creep_checks VALUES (%s)", made_up.run(commits[9], [], base=commits[3]))
    assert posted(made_up) == [(6, 3, 4, ())]
    made_up.sql("UPDATE runs SET stage = 'refused', error = 'no remote', error_code = 'timed_out' WHERE id = 6")
    assert posted(made_up) == [(7, 6, 8, ())]
    made_up.run(commits[8], [(acme, [UNCHANGED])], base=commits[6], run=7)
    assert posted(made_up) == []
    made_up.sql("UPDATE runs SET created_at = created_at - interval '25 h'")
    assert posted(made_up) == [(8, 3, 4, ())]
    made_up.sql("UPDATE runs SET stage = 'refused', error = 'the manifest is faulty' WHERE id = 8")
    made_up.sql("UPDATE runs SET created_at = created_at - interval '25 h'")
    assert posted(made_up) == [], "it would be refused again"


def test_a_removed_repository_gets_no_runs(made_up, acme):
    commits = [made_up.commit() for _ in range(5)]
    made_up.run(commits[1], [(acme, [timed(0.1)])])
    made_up.run(commits[4], [(acme, [UNCHANGED])])
    made_up.sql("UPDATE repos SET removed_at = now()")
    CreepChecker(made_up.database, timedelta(), lambda: None).step()
    assert posted(made_up) == []


@pytest.mark.parametrize(("code", "checks"), [(None, 1), ("timed_out", 2)])
def test_a_refused_check_for_creep_is_posted_again_only_after_an_outage(made_up, acme, code, checks):
    commits = [made_up.commit() for _ in range(4)]
    made_up.run(commits[1], [(acme, [timed(0.0)])])
    for _ in range(2):
        CreepChecker(made_up.database, timedelta(), lambda: None).step()
        made_up.sql("UPDATE runs SET stage = 'refused', error = 'no', error_code = %s WHERE id > 1", code)
    assert len(made_up.sql("SELECT run FROM creep_checks")) == checks


def test_a_small_step_does_not_settle_an_undecided_check_for_creep(made_up, acme):
    def check(head, base, answer):
        made_up.sql("INSERT INTO creep_checks VALUES (%s)", made_up.run(head, [(acme, [answer])], base=base))

    def undecided():
        with made_up.database.transaction() as connection:
            return [row.position for row in branch.undecided(connection, branch.newest_runs(connection, made_up.repo))]

    commits = [made_up.commit() for _ in range(5)]
    made_up.run(commits[3], [(acme, [timed(0.0)])])
    check(commits[3], commits[0], result("undecided"))
    assert undecided() == [3]
    check(commits[4], commits[1], timed(0.0))
    assert undecided() == []


@pytest.mark.parametrize(("only", "gaps"), [("gemm", [(4, 1, 2, ("gemm",))]), ("sum", [(4, 1, 3, ("gemm",))])])
def test_a_filtered_run_stands_only_for_a_regression_found_under_its_filter(made_up, acme, only, gaps):
    commits = [made_up.commit() for _ in range(5)]
    for at, globs, answer in ((1, ("gemm",), timed(0.1)), (3, (only,), UNCHANGED), (4, (), UNCHANGED)):
        with made_up.database.transaction() as connection:
            run = runs.create(connection, Request(commit=commits[at].hash, selection=Selection(only=globs)))
        made_up.run(commits[at], [(acme, [answer])], run=run)
    assert posted(made_up) == gaps


@pytest.mark.parametrize("why", ["accepted long ago", "not the farm's pool"])
def test_no_time_is_spent_where_no_run_could_close_a_regression(made_up, acme, why):
    commits = [made_up.commit() for _ in range(5)]
    made_up.run(commits[1], [(acme if why == "accepted long ago" else pool("Other"), [timed(0.1)])])
    if why == "accepted long ago":
        made_up.accept(commits[1])
        made_up.run(commits[3], [(acme, [UNCHANGED])])
        made_up.sql("UPDATE runs SET created_at = created_at - interval '31 days'")
    made_up.run(commits[4], [(acme, [UNCHANGED])])
    assert posted(made_up) == []


def test_a_commit_that_is_skipped_after_a_quiet_month_is_run(made_up, acme):
    commits = [made_up.commit() for _ in range(4)]
    made_up.run(commits[1], [(acme, [UNCHANGED])])
    made_up.sql("UPDATE runs SET created_at = created_at - interval '31 days'")
    made_up.run(commits[3], [(acme, [UNCHANGED])])
    assert posted(made_up) == [(3, 1, 2, ())]


def test_a_ranking_does_not_stand_for_a_comparison(made_up, acme):
    commits = [made_up.commit() for _ in range(3)]
    made_up.run(commits[1], [(acme, [UNCHANGED])])
    made_up.run(commits[2], [(acme, [result("new", head_us=1.0)])], kind="bench")
    assert posted(made_up) == [(3, 1, 2, ())]


def test_a_skipped_slowdown_is_found_at_once_though_a_later_commit_is_accepted(made_up, acme):
    commits = [made_up.commit() for _ in range(5)]
    made_up.run(commits[1], [(acme, [UNCHANGED])])
    made_up.run(commits[4], [(acme, [timed(0.05)])])
    made_up.accept(commits[4])
    assert posted(made_up) == [(3, 1, 3, ())]
    made_up.run(commits[3], [(acme, [timed(0.2)])], base=commits[1], run=3)
    assert [(row["head"], row["state"]) for row in made_up.index_regressions()] == [(3, "open"), (4, "accepted")]
    assert posted(made_up) == []
