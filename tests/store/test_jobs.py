import json
import math
from datetime import timedelta

import pytest
from psycopg.types.json import Jsonb

from tests.fixtures.store import device, insert_job, migrate_to, pool, result
from vkfarm.errors import InputError, UnavailableError
from vkfarm.model.job import Arm, Measurement, ShaderJob
from vkfarm.model.plan import Plan
from vkfarm.model.repo import Repo
from vkfarm.model.result import Samples
from vkfarm.report.policy import exit_status
from vkfarm.store import jobs, reports, repos, results, runs, schema
from vkfarm.store.database import Database
from vkfarm.store.fleet import inventory

POOL = pool()
ONE, OTHER = device(POOL, "one"), device(POOL, "other")
LEASE, PASSED = timedelta(minutes=5), timedelta(seconds=-1)


@pytest.fixture
def connection(database):
    with database.transaction() as opened:
        repos.add(opened, Repo(name="r", url="/r", main_branch="main"))
        for added in (ONE, OTHER):
            inventory.register(opened, added, LEASE)
        yield opened


def queued(connection):
    run, _ = insert_job(connection, POOL, **ShaderJob(measurements=()).payload())
    return run, jobs.take_unsent(connection, 1)[0].id


def test_a_job_is_claimed_once_and_only_by_its_pool(connection):
    _, job = queued(connection)
    inventory.register(connection, stranger := device(pool("Other")), LEASE)
    assert jobs.claim(connection, job, stranger, LEASE) is None
    assert jobs.claim(connection, job, ONE, LEASE)
    assert jobs.claim(connection, job, OTHER, LEASE) is None


def test_an_attempt_whose_lease_passed_cannot_go_on_and_its_results_count_once(connection):
    run, job = queued(connection)
    first, _ = jobs.claim(connection, job, ONE, PASSED)
    assert results.deliver(connection, first, result("same", head_us=1))
    jobs.expire_leases(connection)
    second, _ = jobs.claim(connection, job, OTHER, LEASE)
    assert not jobs.renew(connection, first, LEASE)
    results.deliver(connection, first, last=True)
    assert jobs.renew(connection, second, LEASE)
    assert results.deliver(connection, second, result("slower", head_us=2))
    assert [stored.verdict for _, stored in reports.report(connection, run).results()] == ["same"]


def test_a_job_that_keeps_losing_its_worker_is_abandoned_and_the_pool_named(connection):
    run, job = queued(connection)
    for _ in range(jobs.MAX_FAILURES):
        assert jobs.claim(connection, job, ONE, PASSED)
        jobs.expire_leases(connection)
    report = reports.report(connection, run)
    assert (report.state, report.pools[0].state, exit_status(report)) == ("done", "missing", 3)
    assert report.notes == ("Acme Test Card gave up on a job: its worker fell silent",)


@pytest.mark.parametrize(("imported", "kept"), [(False, 20_000), (True, 30_000)])
def test_a_result_comes_back_whole(connection, imported, kept):
    """An import is not cut, since a second one would then not be known for the same."""
    run, job = queued(connection)
    claim, _ = jobs.claim(connection, job, ONE, LEASE)
    samples = (Samples(base=(1.0, 2.5), head=(3.0, 0.1 + 0.2)), Samples(head=(6.0,)))
    figures = {"change": 1 / 3, "interval": (1e-300, math.inf), "head_statistics": {"VGPRs": 3}, "undo": {"TILE": 8}}
    stored = result("slower", detail="a\0b" * 10_000, head_plan="\0", samples=samples, **figures)
    for _ in range(2):
        results.append(connection, run, POOL.key, stored) if imported else results.deliver(connection, claim, stored)
    [(_, found)] = reports.report(connection, run).results()
    texts = {"detail": ("a\ufffdb" * 10_000)[:kept], "head_plan": "\ufffd"}
    assert found == stored.model_copy(update={"samples": (), **texts})
    assert tuple(results.samples(connection, run, POOL.key, stored.benchmark)) == samples


def test_a_worker_does_not_choose_whose_result_it_is(connection):
    (other, other_job), (run, job) = queued(connection), queued(connection)
    jobs.claim(connection, job, ONE, LEASE)
    theirs = {"id": 99, "run": other, "pool": "other", "job": other_job, "attempt": 7, "device": OTHER.key}
    sent = Jsonb([json.loads(results.as_json(result("same"))) | theirs])
    connection.execute("SELECT worker_deliver(%s, 1, %s, %s, true)", [job, ONE.key, sent])
    (row,) = connection.execute("SELECT id, run, pool, job, attempt, device FROM results")
    assert list(row.values()) == [1, run, POOL.key, job, 1, ONE.key]


@pytest.mark.parametrize(
    ("earlier", "head_us", "detail"),
    [
        ({"verdict": "new", "head_us": 12.5}, 12.5, ""),
        ({"verdict": "wrong", "detail": "y[3]"}, None, "wrong in run 1: y[3]"),
    ],
)
def test_unchanged_shows_what_is_last_known_of_its_plan(connection, earlier, head_us, detail):
    _, job = queued(connection)
    claim, _ = jobs.claim(connection, job, ONE, LEASE)
    assert results.deliver(connection, claim, result(**earlier, head_plan="p", engine="kp"))
    later, _ = queued(connection)
    results.add_settled(connection, later, POOL.key, [result("unchanged", head_plan="p")], None)
    [(_, found)] = reports.report(connection, later).results()
    assert (found.verdict, found.head_us, found.detail, found.engine) == ("unchanged", head_us, detail, "kp")


def test_migrations_apply_once_and_a_newer_database_is_refused(database_url):
    with Database(database_url) as database, database.transaction() as connection:
        with pytest.raises(UnavailableError, match="not ready"):
            schema.require_current(connection)
        schema.migrate(connection)
        schema.migrate(connection)
        schema.require_current(connection)
        connection.execute("INSERT INTO migrations (number) VALUES (9999)")
        with pytest.raises(InputError, match="newer vkfarm"):
            schema.migrate(connection)


def test_a_farm_at_migration_6_comes_through_whole_and_its_running_job_ends(database_url):
    answer = result("same", head_us=1.5, samples=(Samples(base=(1.0, 2.0), head=(1.5,)),))
    with Database(database_url) as database, database.transaction() as connection:
        migrate_to(connection, 6)
        connection.execute("INSERT INTO repos (name, url, main_branch, suite) VALUES ('r', '/r', 'main', 'a.toml')")
        inventory.register(connection, ONE, LEASE)
        done, running = (jobs.claim(connection, queued(connection)[1], ONE, LEASE)[0] for _ in range(2))
        appended = [done.id, done.attempt, done.device, results.as_json(answer)]
        assert connection.execute("SELECT WHERE worker_append(%s, %s, %s, %s, true)", appended).rowcount
        connection.execute("UPDATE jobs SET started_at = started_at - interval '5 s'")
        runs.cancel(connection, queued(connection)[0])
        queued(connection)
        tables = connection.execute(
            """SELECT table_name, string_agg(quote_ident(column_name), ', ') AS columns FROM information_schema.columns
               WHERE table_schema = 'public' AND table_name IN (SELECT tablename FROM pg_tables) GROUP BY table_name"""
        )
        reads = [f"SELECT {t['columns']} FROM {t['table_name']}" for t in tables if t["table_name"] != "migrations"]
        before = [connection.execute(read).fetchall() for read in reads]

        schema.migrate(connection)

        assert [connection.execute(read).fetchall() for read in reads] == before
        assert results.deliver(connection, running, answer, last=True)
        for claim in (done, running):
            assert tuple(results.samples(connection, claim.run, POOL.key, answer.benchmark)) == answer.samples
        totals = connection.execute("SELECT state, jobs, attempts, busy FROM job_totals ORDER BY state")
        one_done = ("done", 1, 1, timedelta(seconds=5))
        assert [tuple(row.values()) for row in totals] == [("cancelled", 1, 0, None), one_done, one_done]


def test_a_workers_consent_to_harnesses_survives_the_upgrade(database_url):
    with Database(database_url) as database, database.transaction() as connection:
        migrate_to(connection, 8)
        inventory.register(connection, ONE.model_copy(update={"engines": ("vulkan", "command")}), LEASE)
        inventory.register(connection, OTHER, LEASE)
        schema.migrate(connection)
        assert {found.key: (found.engines, found.job_kinds) for found in inventory.devices(connection)} == {
            ONE.key: (("vulkan",), ("shader", "harness")),
            OTHER.key: (("vulkan",), ("shader",)),
        }


def test_a_plan_keeps_its_digest_through_the_store(connection):
    plan = Plan(
        buffers=(),
        passes=(),
        values={"dilation": 1, "padding": 2.0, "stride": True, "most": 1e30, "least": float("-inf")},
    )
    job = ShaderJob(
        measurements=(Measurement(arms=(Arm(benchmarks=("k/default/N=1",), plan=plan),), threshold=0.1),), comparisons=1
    )
    run, _ = queued(connection)
    jobs.add(connection, run, POOL.key, 0, [job])
    _, payload = jobs.claim(connection, jobs.take_unsent(connection, 1)[0].id, ONE, LEASE)
    assert ShaderJob.model_validate(payload).measurements[0].arms[0].plan.digest == plan.digest
