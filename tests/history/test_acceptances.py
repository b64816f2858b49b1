"""An acceptance covers what it was given for, follows it as the blame narrows, and can be withdrawn."""

import pytest
from fastapi.testclient import TestClient

from tests.fixtures.store import result
from tests.fixtures.tables import GEMM, timed
from vkfarm.model.run import Priority
from vkfarm.report.model import Report
from vkfarm.report.policy import RunFacts, accepted_by, check_state, dashboard_label
from vkfarm.store import reports
from vkfarm_coordinator import history
from vkfarm_coordinator.api.app import create_app
from vkfarm_coordinator.context import CoordinatorContext
from vkfarm_coordinator.mirror import Mirrors

SUM = "sum/default/N=1"


@pytest.fixture
def api(made_up, tmp_path):
    context = CoordinatorContext(made_up.database, Mirrors(tmp_path), "token", None, lambda: None, lambda: None)
    return TestClient(create_app(context, [history.feature(context)]), headers={"Authorization": "Bearer token"})


@pytest.fixture
def commits(made_up):
    return [made_up.commit(f"Step {number}") for number in range(7)]


@pytest.fixture
def accept(api, made_up, acme):
    def post(commit, run=None, *benchmarks):
        made_up.index_regressions()
        named = [{"run": run, "pool": acme.key, "benchmark": benchmark} for benchmark in benchmarks]
        body = {"commit": commit.hash[:9], "author": "Ada", "reason": "Needed", "regressions": named or None}
        return api.post("/api/acceptances", json=body).status_code

    return post


def states(made_up):
    return [(row["head"], row["benchmark"], row["state"]) for row in made_up.index_regressions()]


def standing(made_up, run):
    """Return what the run says of its acceptance, which is the same in a list, on its page and in a client."""
    with made_up.database.transaction() as connection:
        both = [reports.reports(connection, [run], brief=brief)[0] for brief in (True, False)]
    both.append(Report.model_validate_json(both[1].model_dump_json()))
    (found,) = {(dashboard_label(report).text, check_state(RunFacts(report)), accepted_by(report)) for report in both}
    return found


def test_only_the_named_regressions_are_accepted(made_up, acme, commits, accept):
    answers = [(acme, [timed(0.1), timed(0.1, SUM)])]
    run = made_up.run(commits[1], answers)
    assert accept(commits[2], run, GEMM) == 400
    assert accept(commits[1], run, GEMM) == 201
    assert states(made_up) == [(1, GEMM, "accepted"), (1, SUM, "open")]
    assert standing(made_up, run) == ("▲ regressed", "regressed", "Accepted in part by Ada")
    assert accept(commits[1], run, SUM) == 201
    again = made_up.run(commits[1], answers)
    made_up.index_regressions()
    assert standing(made_up, run) == standing(made_up, again) == ("accepted", "partial", "Accepted by Ada")
    made_up.run(commits[1], [(acme, [result("wrong")])])
    assert (1, GEMM, "open") in states(made_up)


@pytest.mark.parametrize("named", [(), (GEMM,)])
def test_a_range_is_accepted_with_its_last_culprit_and_stays_so_when_it_is_run(made_up, acme, commits, accept, named):
    run = made_up.run(commits[6], [(acme, [timed(0.21), timed(0.1, SUM)])], base=commits[0])
    culprits = [(commits[2], acme, timed(0.1)), (commits[4], acme, timed(0.1)), (commits[5], acme, timed(0.1, SUM))]
    made_up.bisected(run, *culprits)
    assert accept(commits[2], run, *named) == 201
    assert states(made_up) == [(6, GEMM, "open"), (6, SUM, "open")]
    assert accept(commits[4], run, *named) == 201
    assert states(made_up) == [(6, GEMM, "accepted"), (6, SUM, "open")]
    for commit, _, found in culprits:
        made_up.run(commit, [(acme, [found])])
    assert states(made_up) == [(2, GEMM, "accepted"), (4, GEMM, "accepted"), (5, SUM, "open")]


@pytest.mark.parametrize(("remainder", "state"), [(False, "accepted"), (True, "open")])
def test_a_bisection_that_ends_at_an_accepted_commit(made_up, acme, commits, remainder, state):
    run = made_up.run(commits[6], [(acme, [timed(0.2)])], base=commits[0])
    made_up.accept(commits[2])
    assert states(made_up) == [(6, GEMM, "open")]
    made_up.bisected(run, (commits[2], acme, timed(0.1 if remainder else 0.2)), has_remainder=remainder)
    assert states(made_up) == [(6, GEMM, state)]


@pytest.mark.parametrize("named", [(), (GEMM,)])
def test_an_accepted_range_follows_its_regression_but_covers_no_other(made_up, acme, commits, accept, named):
    made_up.run(commits[1], [(acme, [timed(0.1)])])
    run = made_up.run(commits[6], [(acme, [timed(0.21)])], base=commits[0])
    assert accept(commits[6], run, *named) == 201
    made_up.run(commits[3], [(acme, [timed(0.1), timed(0.1, SUM)])])
    assert states(made_up) == [(1, GEMM, "open"), (3, GEMM, "accepted"), (3, SUM, "open")]


def test_a_withdrawal_reopens_the_regression_and_is_kept(made_up, acme, commits, accept, api):
    run = made_up.run(commits[1], [(acme, [timed(0.1)])])
    body = {"commit": commits[1].hash, "author": "Grace", "reason": "The wrong commit"}
    assert api.post("/api/withdrawals", json=body).status_code == 404
    accept(commits[1])
    assert api.post("/api/withdrawals", json=body, headers={"Authorization": ""}).status_code == 401
    assert api.post("/api/withdrawals", json=body).status_code == 201
    assert states(made_up) == [(1, GEMM, "open")]
    assert standing(made_up, run) == ("▲ regressed", "regressed", "")
    accept(commits[1])
    listed = api.get("/api/acceptances").json()["acceptances"]
    assert [(row["author"], row["withdrawn_by"], row["withdrawn_for"]) for row in listed] == [
        ("Ada", None, None),
        ("Ada", "Grace", "The wrong commit"),
    ]


ACCEPTED = ("accepted", "partial", "Accepted by Ada")
REGRESSED = ("▲ regressed", "regressed", "")


@pytest.mark.parametrize("then", ["fixed", "run again", "run commit by commit"])
def test_a_run_keeps_the_acceptance_of_its_culprit_until_that_is_withdrawn(made_up, acme, commits, accept, api, then):
    answers = [(acme, [timed(0.1)])]
    run = made_up.run(commits[4], answers, base=commits[0])
    made_up.bisected(run, (commits[2], acme, timed(0.1)))
    accept(commits[2], run, GEMM)
    if then == "fixed":
        made_up.run(commits[5], [(acme, [timed(-0.091)])])
    elif then == "run again":
        made_up.bisected(made_up.run(commits[4], answers, base=commits[0]), (commits[2], acme, timed(0.1)))
    else:
        made_up.run(commits[2], answers)
    assert [state for _, _, state in states(made_up)] == ["fixed" if then == "fixed" else "accepted"]
    assert standing(made_up, run) == ACCEPTED
    worse = made_up.run(commits[3], [(acme, [timed(0.5)])], base=commits[0])
    assert standing(made_up, worse) == REGRESSED, "it has not been indexed"
    made_up.index_regressions()
    assert standing(made_up, worse) == REGRESSED
    api.post("/api/withdrawals", json={"commit": commits[2].hash, "author": "Grace", "reason": "No"})
    assert standing(made_up, run) == REGRESSED


def test_a_merge_keeps_the_acceptance_of_its_pull_request_once_it_is_fixed(made_up, acme, commits):
    pull = made_up.commit("Proposed", main=False)
    made_up.run(pull, [(acme, [timed(0.1)])])
    made_up.accept(pull, author="Ada")
    run = made_up.run(made_up.commit("Merge", merges=[pull]), [(acme, [timed(0.1)])])
    made_up.index_regressions()
    made_up.run(made_up.commit("Mend"), [(acme, [timed(-0.091)])])
    assert states(made_up) == [(7, GEMM, "fixed")]
    assert standing(made_up, run) == ACCEPTED


def test_the_last_commit_of_a_range_is_not_accepted_for_another_culprit(made_up, acme, commits, accept):
    run = made_up.run(commits[6], [(acme, [timed(0.21)])], base=commits[0])
    made_up.bisected(run, (commits[2], acme, timed(0.1)), (commits[6], acme, timed(0.1)))
    assert accept(commits[6], run, GEMM) == 201
    assert (states(made_up), standing(made_up, run)) == ([(6, GEMM, "open")], REGRESSED)
    accept(commits[2], run, GEMM)
    assert (states(made_up), standing(made_up, run)) == ([(6, GEMM, "accepted")], ACCEPTED)


@pytest.mark.parametrize("is_merge", [False, True])
def test_an_accepted_commit_does_not_cover_the_commits_that_were_skipped_before_it(made_up, acme, commits, is_merge):
    accepted = made_up.commit("Proposed", main=not is_merge)
    made_up.run(accepted, [(acme, [timed(0.0)])])
    made_up.accept(accepted)
    head = made_up.commit("Merge", merges=[accepted]) if is_merge else accepted
    run = made_up.run(head, [(acme, [timed(0.3)])], base=commits[3])
    assert (states(made_up), standing(made_up, run)) == ([(7, GEMM, "open")], REGRESSED)


def test_a_run_of_skipped_commits_is_not_accepted_before_it_has_answered(made_up, acme, commits, accept):
    run = made_up.run(commits[3], [(acme, 1)], base=commits[1], priority=Priority.BACKGROUND)
    accept(commits[3])
    made_up.answer(run, acme, [timed(0.3)])
    assert (states(made_up), standing(made_up, run)) == ([(3, GEMM, "open")], REGRESSED)
    accept(commits[3])
    assert (states(made_up), standing(made_up, run)) == ([(3, GEMM, "accepted")], ACCEPTED)
