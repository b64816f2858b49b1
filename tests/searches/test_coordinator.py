"""Searches on real Postgres and git. A new coordinator takes each turn, and a formula stands in for the workers."""

from datetime import timedelta
from itertools import pairwise

import pytest

from tests.fixtures.store import device
from tests.searches.answers import answer
from tests.searches.suites import bowl, constants, costing, grid, sized, two_bowls
from vkfarm.errors import InputError
from vkfarm.model.job import ShaderJob
from vkfarm.model.repo import Repo
from vkfarm.model.run import Priority, RangeRequest, Request, Selection, TuneRequest
from vkfarm.report.document import document
from vkfarm.report.policy import exit_status
from vkfarm.store import jobs, reports, repos, results, runs
from vkfarm.store.fleet import inventory
from vkfarm.store.search import searches
from vkfarm_coordinator.bisection import post_bisection
from vkfarm_coordinator.bisection.ranges import post_range
from vkfarm_coordinator.bisection.runner import BisectionRunner
from vkfarm_coordinator.bisection.trigger import start_bisections
from vkfarm_coordinator.context import CoordinatorContext
from vkfarm_coordinator.mirror import Mirrors
from vkfarm_coordinator.scheduler.planner import RunPlanner
from vkfarm_coordinator.scheduler.turns import take_turn
from vkfarm_coordinator.tuning import post_tuning
from vkfarm_coordinator.tuning.runner import TuningRunner

HOUR = timedelta(hours=1)


class Stage:
    def __init__(self, database, home, history, pool):
        self.database = database
        self.context = CoordinatorContext(database, Mirrors(home), "token", None, lambda: None, lambda: None)
        self.devices = [device(pool.model_copy(update={"name": name}), name) for name in ("one", "two")]
        self.awake, self.measured = list(self.devices), []
        self.cost = lambda plan, _: bowl(plan)
        self.do(repos.add, Repo(name="kernels", url=str(history.path), main_branch="main"))
        for worker in self.devices:
            self.do(inventory.register, worker, HOUR)

    def do(self, action, *arguments):
        with self.database.transaction() as connection:
            return action(connection, *arguments)

    def sql(self, query):
        return self.do(lambda connection: connection.execute(query).fetchall())

    def sleep(self, sleeper):
        self.awake.remove(sleeper)
        self.do(inventory.report_in, sleeper, -HOUR)

    def wake(self, sleeper):
        self.awake.append(sleeper)
        self.do(inventory.report_in, sleeper, HOUR)

    def turn(self):
        self.sql("UPDATE runs SET plan_after = now() RETURNING id")
        take_turn(self.database, ["tune"], TuningRunner(self.context).advance)
        take_turn(self.database, ["bisect"], BisectionRunner(self.context).advance)
        while RunPlanner(self.database, self.context.mirrors, lambda: None).step():
            pass

    def work(self):
        for row in self.sql("SELECT id FROM jobs WHERE state = 'queued'"):
            for worker in self.awake:
                if claimed := self.do(jobs.claim, row["id"], worker, HOUR):
                    self._answer(claimed[0], ShaderJob.model_validate(claimed[1]), worker.pool.name)

    def _answer(self, claim, job, name):
        for measurement in job.measurements:
            self.measured.append((name, measurement))
            for result in answer(measurement, lambda plan: self.cost(plan, name)):
                assert self.do(results.deliver, claim, result)
        self.do(lambda connection: results.deliver(connection, claim, last=True))

    def settled(self, run):
        for _ in range(60):
            self.turn()
            self.work()
            report = self.do(reports.report, run)
            assert report.state == "refused" or not report.error
            if report.settled or report.outcome.waiting_for:
                return report
        raise AssertionError(f"the search does not end: {report}")


@pytest.fixture
def stage(database, tmp_path, history, lavapipe):
    return Stage(database, tmp_path / "home", history, lavapipe.pool)


@pytest.fixture
def commits(history, stage):
    """Slower at the third and the sixth after the first, on the pool `two` alone."""
    stage.cost = lambda plan, pool: 100.0 * (constants(plan)[0] // 10 if pool == "two" else 1)
    changes = [
        costing(10),
        costing(11),
        {"README": "a"},
        costing(20),
        {"spin.comp": "no shader"},
        costing(21),
        costing(40),
    ]
    return [history.commit(change, f"Change {at}") for at, change in enumerate([*changes, {"README": "b"}])]


def test_each_pool_gets_its_own_winner_and_a_second_tuning_screens_nothing(stage, history):
    history.commit(grid(tune="tune.parameters = { A = [1, 2, 3, 4, 5, 6], B = [1, 2] }\n"))
    stage.cost = lambda plan, pool: bowl(plan) if pool == "one" else 100.0 * sum(constants(plan))
    stage.sleep(stage.devices[1])
    run = post_tuning(TuneRequest(commit="main"), stage.context)["run"]
    stalled = stage.settled(run)
    assert (stalled.outcome.waiting_for, exit_status(stalled)) == (("two",), 3)
    assert "device == 'one'" in stalled.outcome.overrides
    stage.wake(stage.devices[1])
    report = stage.settled(run)
    assert [study.parameters for study in report.outcome.tunings] == [{"A": 6, "B": 2}, None]
    assert (report.summary, exit_status(report)) == ("faster than the default in 1 of 1 case on one [software]", 0)
    stage.measured.clear()
    again = stage.settled(post_tuning(TuneRequest(commit="main"), stage.context)["run"])
    assert again.outcome.overrides == report.outcome.overrides
    assert stage.measured and not any(measurement.replicates for _, measurement in stage.measured)


def test_each_pool_gets_its_own_rule(stage, history):
    history.commit(grid(sized([256, 384, 512, 2048, 4096, 8192]), "tune.parameters = { A = [2, 6], B = [3, 7] }\n"))
    stage.cost = lambda plan, pool: two_bowls(plan) if pool == "one" else 100.0 / sum(constants(plan)[:2])
    report = stage.settled(post_tuning(TuneRequest(commit="main", rule=True), stage.context)["run"])
    assert [(rule.device.name, rule.entries, rule.loss.held_out) for rule in report.outcome.rules] == [
        ("one", 2, 0),
        ("two", 1, 0),
    ]
    assert "when = \"device == 'two'\"\nparameters = { A = 6, B = 7 }" in report.outcome.overrides
    assert exit_status(report) == 0


def test_a_cancelled_search_leaves_no_job_and_a_bad_one_is_refused(stage, history):
    history.commit(grid())
    run = post_tuning(TuneRequest(commit="main"), stage.context)["run"]
    while not stage.sql("SELECT FROM jobs"):
        stage.turn()
    stage.do(runs.cancel, run)
    stage.turn()
    assert stage.sql("SELECT DISTINCT state FROM jobs") == [{"state": "cancelled"}]
    refused = stage.settled(post_tuning(TuneRequest(commit="nowhere"), stage.context)["run"])
    assert exit_status(refused) == 2 and "unknown commit 'nowhere'" in refused.error
    backwards = stage.settled(post_bisection(RangeRequest(base="main", commit="main"), stage.context)["run"])
    assert exit_status(backwards) == 2 and "give the older one first" in backwards.error


def test_a_bisection_asks_only_the_affected_pool_and_waits_while_it_sleeps(stage, commits):
    run = post_bisection(RangeRequest(base=commits[0], commit="main"), stage.context)["run"]
    stage.turn()
    stage.work()
    stage.sleep(stage.devices[1])
    assert stage.settled(run).outcome.waiting_for == ("two [software]",)
    stage.wake(stage.devices[1])
    report = stage.settled(run)
    assert (list(report.outcome.culprits), report.state, exit_status(report)) == ([commits[3], commits[6]], "done", 1)
    assert [pool for pool, _ in stage.measured].count("one") == 1


def test_a_regression_over_several_commits_of_the_main_branch_starts_one_bisection(stage, history, commits):
    history.git("switch", "--quiet", "--create", "side")
    side = [history.commit(costing(cost)) for cost in (41, 90)]
    history.git("switch", "--quiet", "main")
    sides = [(commits[0], commits[7]), (commits[2], commits[3]), (commits[0], commits[2]), (commits[7], side[1])]
    creep, *_ = [stage.do(runs.create, Request(base=base, commit=head)) for base, head in sides]
    stage.turn()
    start_bisections(stage.context)
    assert stage.sql("SELECT FROM runs WHERE kind = 'bisect'") == []
    stage.work()
    start_bisections(stage.context)
    [search] = stage.sql("SELECT id, parent, priority FROM runs WHERE kind = 'bisect'")
    assert (search["parent"], search["priority"]) == (creep, Priority.BACKGROUND)
    assert stage.settled(search["id"]).outcome.culprits == (commits[3], commits[6])
    assert sides[0] not in [(step["base"], step["commit"]) for step in stage.do(searches.steps, search["id"]).values()]
    start_bisections(stage.context)
    assert len(stage.sql("SELECT FROM runs WHERE kind = 'bisect'")) == 1


def test_a_range_posts_only_the_commits_without_a_run(stage, commits, monkeypatch):
    earlier = stage.do(runs.create, Request(commit=commits[2]))
    partial = stage.do(runs.create, Request(commit=commits[3], selection=Selection(devices=("one",))))
    stage.turn()
    unplanned = stage.do(runs.create, Request(commit=commits[1]))
    request = RangeRequest(base=commits[0], commit=commits[3])
    first = post_range(request, stage.context)
    assert first["runs"] == [unplanned, earlier, *first["posted"]] and partial not in first["runs"]
    assert post_range(request, stage.context) == {"runs": first["runs"], "posted": []}
    stage.turn()
    found = [stage.do(reports.report, run) for run in first["runs"]]
    assert [(report.base.hash, report.head.hash) for report in found] == list(pairwise(commits[:4]))
    monkeypatch.setattr("vkfarm_coordinator.bisection.ranges.MOST_COMMITS", 2)
    with pytest.raises(InputError, match="limit of 2 commits"):
        post_range(request, stage.context)


def test_a_fleet_result_keeps_both_sides_statistics(stage, commits):
    run = stage.do(runs.create, Request(commit=commits[3]))
    stage.turn()
    stage.work()
    found = document(stage.do(reports.report, run))["results"]
    assert [(result["base_statistics"], result["head_statistics"]) for result in found] == [
        ({"VGPRs": 8}, {"VGPRs": 9})
    ] * 2
