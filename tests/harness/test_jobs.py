"""These tests check who may take a harness's job, and when its pool is done."""

from datetime import timedelta

import pytest
from psycopg.errors import RaiseException

from tests.fixtures.store import attempt_job, device, pool
from tests.harness.support import file, needs_sandbox, times, verdicts
from vkfarm.errors import VkfarmError
from vkfarm.model.repo import Repo
from vkfarm.model.run import Request, Selection
from vkfarm.report.headline import headline
from vkfarm.report.policy import exit_status
from vkfarm.sources.harness.task import HarnessJob
from vkfarm.store import harnesses, jobs, reports, repos, results, runs
from vkfarm.store.fleet import inventory
from vkfarm_cli.remote import client
from vkfarm_cli.render.progress import LiveProgress
from vkfarm_coordinator.mirror import Mirrors
from vkfarm_coordinator.scheduler.planner import RunPlanner
from vkfarm_worker import attempt
from vkfarm_worker.runners.harness import runner
from vkfarm_worker.runners.registry import Runners

LEASE = timedelta(minutes=10)
PLAIN = device(pool(), "plain")
WILLING = device(pool(), "willing").model_copy(update={"job_kinds": ("shader", "harness")})


class Farm:
    def __init__(self, database, history, home):
        self.database, self.home = database, home
        self.base, self.head = history.commit(times(a=100, b=100)), history.commit(times(a=200, b=100))
        self.do(repos.add, Repo(name="own", url=str(history.path), main_branch="main"))
        self.do(harnesses.keep, "own", file())

    def do(self, action, *arguments):
        with self.database.transaction() as connection:
            return action(connection, *arguments)

    def post(self, commit, *only):
        run = self.do(runs.create, Request(commit=commit, selection=Selection(only=only)))
        assert RunPlanner(self.database, Mirrors(self.home), lambda: None).step()
        return run

    def jobs(self, run):
        return self.do(lambda c: c.execute("SELECT * FROM jobs WHERE run = %s ORDER BY id", [run]).fetchall())

    def work(self, run):
        for job in self.jobs(run):
            attempt_job(self.database, job["id"], WILLING, Runners(WILLING), LEASE)

    def finish(self, claim, found):
        return self.do(lambda connection: results.deliver(connection, claim, *found, last=True))

    def report(self, run):
        return self.do(reports.report, run)


@pytest.fixture
def farm(database, history, tmp_path, monkeypatch):
    """Its card is made up, and the scripts never open it."""
    monkeypatch.setattr(runner, "with_device", lambda sandbox, _: sandbox)
    monkeypatch.setenv("VKFARM_ALLOW_HARNESSES", "1")
    return Farm(database, history, tmp_path / "home")


def test_a_pool_without_a_willing_worker_says_so(farm):
    farm.do(inventory.register, PLAIN, LEASE)
    report = farm.report(run := farm.post(farm.head))
    [result] = report.pools[0].results
    assert (exit_status(report), result.verdict, farm.jobs(run)) == (3, "unsupported", [])
    assert "VKFARM_ALLOW_HARNESSES" in result.detail and "not measured" in headline(report)


@needs_sandbox
def test_in_a_mixed_pool_the_job_waits_for_the_willing_worker(farm):
    farm.do(inventory.register, PLAIN, LEASE)
    farm.do(inventory.register, WILLING, timedelta())
    [job] = farm.jobs(run := farm.post(farm.head))
    assert farm.do(jobs.claim, job["id"], PLAIN, LEASE) is None
    assert (farm.report(run).pools[0].state, exit_status(farm.report(run))) == ("missing", 3)
    farm.work(run)
    assert verdicts(farm.report(run).pools[0].results) == {"a": "slower", "b": "same"}


@needs_sandbox
def test_a_pool_is_done_only_when_every_job_is_and_a_retried_job_answers_once(farm):
    farm.do(inventory.register, WILLING, LEASE)
    farm.do(harnesses.keep, "own", file() + file().replace("harnesses.own", "harnesses.second"))
    first, _ = farm.jobs(run := farm.post(farm.head))
    task = HarnessJob(**first["payload"]).task

    def rows(*names):
        return [task.result(name, "same") for name in names]

    def progress():
        [part] = farm.report(run).pools
        return part.state, part.finished, part.expected

    stale, _ = farm.do(jobs.claim, first["id"], WILLING, LEASE)
    farm.do(jobs.give_back, stale)
    fresh, _ = farm.do(jobs.claim, first["id"], WILLING, LEASE)
    assert not farm.finish(stale, rows("x"))
    assert progress() == ("running", 0, 2)
    assert farm.finish(fresh, rows("a", "b", "c"))
    assert not farm.finish(fresh, rows("a", "b", "c"))
    assert progress() == ("running", 3, 4)
    farm.work(run)
    assert progress() == ("done", 5, 5)


@needs_sandbox
def test_an_untriggered_harness_is_run_once_and_then_keeps_its_last_times(farm, history):
    farm.do(inventory.register, WILLING, LEASE)
    prose = history.commit({"README": "words"})
    farm.work(measured := farm.post(prose))
    assert verdicts(farm.report(measured).pools[0].results) == {"a": "unchanged", "b": "unchanged"}
    assert verdicts(farm.report(farm.post(prose, "own/default/b")).pools[0].results) == {"b": "unchanged"}
    report = farm.report(run := farm.post(prose))
    assert (exit_status(report), farm.jobs(run)) == (0, [])
    assert [(result.case, result.verdict, result.head_us) for _, result in report.results()] == [
        ("a", "unchanged", 200),
        ("b", "unchanged", 100),
    ]
    assert [result.base_plan for _, result in report.results()] == [
        e.head_plan for _, e in farm.report(measured).results()
    ]


def test_only_the_main_branch_is_trusted_and_a_commit_brings_no_commands(farm, history):
    farm.do(inventory.register, WILLING, LEASE)
    history.git("switch", "--quiet", "--create", "topic")
    history.commit(times(a=1) | {"harnesses.toml": file(run="from the commit")})
    task = HarnessJob(**farm.jobs(farm.post("topic"))[0]["payload"]).task
    assert (task.base.trusted, task.head.trusted, task.harness.run) == (True, False, "cat built.json")


@needs_sandbox
def test_cancelling_a_run_ends_its_build(farm, monkeypatch):
    farm.do(inventory.register, WILLING, LEASE)
    farm.do(harnesses.keep, "own", file(build="sleep 3000"))
    run, renew = farm.post(farm.head), jobs.renew
    monkeypatch.setattr(attempt, "CANCELLATION_POLL", 0)
    monkeypatch.setattr(jobs, "renew", lambda *arguments: (farm.do(runs.cancel, run), renew(*arguments))[1])
    farm.work(run)
    assert (farm.report(run).state, list(farm.report(run).results())) == ("cancelled", [])


@needs_sandbox
def test_whoever_waits_for_a_run_is_told_of_its_build(farm, monkeypatch, capsys):
    farm.do(inventory.register, WILLING, LEASE)
    farm.do(harnesses.keep, "own", file(build="sleep 3000"))
    run, store, seen = farm.post(farm.head), jobs.set_progress, []

    def store_and_look(*arguments):
        store(*arguments)
        seen.append(farm.report(run))
        farm.do(runs.cancel, run)

    monkeypatch.setattr(attempt, "CANCELLATION_POLL", 0)
    monkeypatch.setattr(jobs, "set_progress", store_and_look)
    farm.work(run)
    with LiveProgress() as progress:
        client._show_progress(progress, *seen)
    assert f"{WILLING.pool.name}: own: building\n" in capsys.readouterr().err
    assert farm.report(run).progress == ()


def test_only_the_running_attempt_shows_its_step(farm):
    farm.do(inventory.register, WILLING, LEASE)
    [job] = farm.jobs(run := farm.post(farm.head))
    first, _ = farm.do(jobs.claim, job["id"], WILLING, LEASE)
    farm.do(jobs.set_progress, first, "build\0ing")
    assert farm.report(run).progress == (f"{WILLING.pool.name}: build\ufffding",)
    farm.do(jobs.give_back, first)
    assert farm.report(run).progress == ()
    farm.do(jobs.claim, job["id"], WILLING, LEASE)
    farm.do(jobs.set_progress, first, "timing")
    assert farm.report(run).progress == ()


def test_a_source_is_kept_for_as_long_as_a_job_needs_it_and_shown_only_to_its_holder(farm):
    farm.do(inventory.register, WILLING, LEASE)
    [job] = farm.jobs(farm.post(farm.head))
    assert farm.do(harnesses.prune_archives, timedelta()) == 0
    claim, payload = farm.do(jobs.claim, job["id"], WILLING, LEASE)
    name = payload["harness"]["head"]["archive"]
    assert farm.do(jobs.claimed_archive, claim, name).startswith(b"\x1f\x8b")
    farm.finish(claim, HarnessJob(**payload).task.whole("failed"))
    with pytest.raises(VkfarmError):
        farm.do(jobs.claimed_archive, claim, name)
    assert farm.do(harnesses.prune_archives, timedelta(hours=1)) == 0
    assert farm.do(harnesses.prune_archives, timedelta()) == 2


def test_a_job_delivers_only_its_own_rows_and_all_at_once(farm):
    farm.do(inventory.register, WILLING, LEASE)
    [job] = farm.jobs(run := farm.post(farm.head))
    claim, payload = farm.do(jobs.claim, job["id"], WILLING, LEASE)
    own = HarnessJob(**payload).task.result("a", "same")
    with pytest.raises(RaiseException, match="does not ask for other/default/a"):
        farm.finish(claim, [own, own.model_copy(update={"benchmark": "other/default/a"})])
    with pytest.raises(RaiseException, match="all at once"):
        farm.finish(claim, [])
    with pytest.raises(RaiseException, match="all at once"):
        farm.do(results.deliver, claim, own)
    assert (list(farm.report(run).results()), farm.jobs(run)[0]["state"]) == ([], "running")


def test_a_worker_refuses_a_kind_of_job_that_only_the_database_says_it_takes(farm):
    farm.do(inventory.register, WILLING, LEASE)
    [job] = farm.jobs(run := farm.post(farm.head))
    unwilling = WILLING.model_copy(update={"job_kinds": ("shader",)})
    assert not attempt_job(farm.database, job["id"], unwilling, Runners(unwilling), LEASE)
    assert "does not take harness jobs" in farm.jobs(run)[0]["error"]
