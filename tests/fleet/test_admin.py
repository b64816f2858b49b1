"""These tests cover the operator's commands."""

import json

import psycopg
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.fixtures.store import attempt_job, device, pool, result
from tests.fleet.work import BENCHMARK, LEASE, command, queue
from vkfarm.errors import InputError
from vkfarm.model.job import ShaderJob
from vkfarm.model.result import Samples
from vkfarm.model.run import Priority, Request
from vkfarm.net.broker import celery_app, queue_name
from vkfarm.net.join_token import with_credentials
from vkfarm.store import jobs, reports, results, runs
from vkfarm.store.database import Database
from vkfarm.store.fleet import inventory, workers
from vkfarm_cli.stack import servers
from vkfarm_coordinator.admin import metrics
from vkfarm_coordinator.api import app
from vkfarm_coordinator.scheduler.dispatcher import Dispatcher
from vkfarm_worker.runners.shader.runner import ShaderRunner

POOL, OTHER = pool(name='Acme "Test" Card'), pool("Other")
DEVICE = device(POOL)
SAME = result("same", head_us=1.0, samples=(Samples(base=(1.0,), head=(1.0,)),))
OPEN_FUNCTIONS = (
    "SELECT proname FROM pg_proc WHERE prosecdef AND has_function_privilege('public', oid, 'EXECUTE') ORDER BY 1"
)


@pytest.fixture(autouse=True)
def fleet_of_two(http, database):
    with database.transaction() as connection:
        for added in (DEVICE, device(OTHER, "elsewhere")):
            inventory.register(connection, added, LEASE)


def take(database, job, answer=SAME, health_check=str):
    class Answering(ShaderRunner):
        def run(self, *_):
            if isinstance(answer, Exception):
                raise answer
            yield answer

    return attempt_job(database, job, DEVICE, Answering(DEVICE), LEASE, health_check)


def shown(http, run, *keys):
    found = http.get(f"/api/runs/{run}").json()
    return tuple(found[key] for key in keys)


def test_a_cancelled_run_is_not_measured_until_it_is_retried(http, database):
    run, job = queue(database, POOL)
    command("cancel", run)
    assert not take(database, job)
    assert shown(http, run, "state", "status") == ("cancelled", 3)
    command("retry", run)
    assert take(database, job)
    assert shown(http, run, "state", "status") == ("done", 0)
    for verb in ("cancel", "retry"):
        with pytest.raises(InputError, match=f"nothing .*to {verb}"):
            command(verb, run)
        with pytest.raises(InputError, match="no run 99"):
            command(verb, 99)


def test_a_run_cancelled_before_planning_is_planned_when_retried(http, database):
    run = http.post("/api/runs", json={"commit": "main"}).json()["run"]
    command("cancel", run)
    command("retry", run)
    with database.transaction() as connection:
        assert runs.take_due(connection, ["compare"]).id == run


def test_a_job_that_always_fails_has_bounded_tries_and_can_be_retried(http, database):
    run, job = queue(database, POOL)
    for _ in range(jobs.MAX_FAILURES):
        take(database, job, RuntimeError("boom"))
    assert not take(database, job)
    assert shown(http, run, "status", "notes") == (3, [f"{POOL.name} gave up on a job: RuntimeError: boom"])
    command("retry", run)
    assert take(database, job)
    assert shown(http, run, "status", "notes") == (0, [])


@pytest.mark.parametrize("verdict", ["wrong", "failed", "broken", "undecided"])
def test_a_kernel_is_blamed_only_by_a_device_that_passes_its_health_check(http, database, verdict):
    run, job = queue(database, POOL)
    assert not take(database, job, result(verdict), lambda: "y[0] is 7")
    assert "out of service: y[0] is 7" in command("device", "list")
    assert shown(http, run, "status", "results") == (3, [])
    assert not take(database, job)
    command("device", "resume", "host")
    assert take(database, job, result(verdict))
    assert [row["verdict"] for row in shown(http, run, "results")[0]] == [verdict]
    assert "out of service" not in command("device", "list")


def test_urgent_jobs_are_delivered_first_and_a_run_can_be_hurried(database, redis_url):
    dispatcher, mine = Dispatcher(database, redis_url), pool("Queued")
    with database.transaction() as connection:
        inventory.register(connection, device(mine), LEASE)
    made = []
    for priority in (Priority.BACKGROUND, Priority.BACKGROUND, Priority.MAIN_BRANCH, Priority.INTERACTIVE):
        made.append(queue(database, mine, priority))
        dispatcher.step()
    command("hurry", made[1][0])
    dispatcher.step()
    with celery_app(redis_url).connection() as connection:
        taken = [connection.default_channel.basic_get(queue_name(mine.key), no_ack=True) for _ in range(4)]
    assert [message.payload[0][0] for message in taken] == [made[place][1] for place in (3, 1, 2, 0)]


def test_an_optional_pool_is_named_but_not_waited_for_and_a_retired_one_gets_nothing(http, database):
    run, job = queue(database, POOL)
    with database.transaction() as connection:
        runs.expect(connection, run, OTHER.key, 1)
    take(database, job)
    assert shown(http, run, "status") == (3,)
    command("pool", "optional", "other")
    assert shown(http, run, "status", "headline") == (
        0,
        "no change in speed; not measured: Other Test Card did not answer",
    )
    command("pool", "require", OTHER.key)
    assert shown(http, run, "status") == (3,)
    _, in_hand = queue(database, OTHER)
    with database.transaction() as connection:
        claim, _ = jobs.claim(connection, in_hand, device(OTHER, "elsewhere"), LEASE)
    assert "retired" in command("pool", "retire", "other")
    with database.transaction() as connection:
        jobs.give_back(connection, claim)
        assert connection.execute("SELECT state FROM jobs WHERE id = %s", [in_hand]).fetchone() == {
            "state": "cancelled"
        }
        assert [active for active, _ in inventory.active_pools(connection)] == [POOL]
    with pytest.raises(InputError, match="several pools"):
        command("pool", "retire", "card")
    with pytest.raises(InputError, match="no device matches"):
        command("device", "drain", "nothing")
    with pytest.raises(InputError, match="device"):
        command("device", "drain", " ")


def test_metrics_count_jobs_and_devices_and_need_the_token(http, database):
    take(database, queue(database, POOL)[1])
    queue(database, POOL)
    command("device", "drain", DEVICE.key)
    found = {
        (sample.name, sample.labels.get("state")): sample.value
        for family in text_string_to_metric_families(http.get("/metrics").text)
        for sample in family.samples
        if sample.labels.get("name") == POOL.name and sample.value
    }
    assert found.pop(("vkfarm_oldest_queued_job_seconds", None)) > 0
    assert found.pop(("vkfarm_job_seconds_total", None)) > 0
    counted = [("vkfarm_jobs", "done"), ("vkfarm_jobs", "queued"), ("vkfarm_devices", "drained")]
    assert found == dict.fromkeys([*counted, ("vkfarm_job_attempts_total", None)], 1)
    for method, path in (
        ("GET", "/metrics"),
        ("POST", "/api/workers"),
        ("PATCH", "/api/pools"),
        ("POST", "/api/prune"),
    ):
        assert http.request(method, path, headers={"Authorization": "Bearer wrong"}).status_code == 401


def test_metrics_follow_jobs_to_their_end_and_back_without_reading_them(http, database):
    def counted():
        with database.transaction() as connection:
            read = "SELECT seq_tup_read + idx_tup_fetch AS n FROM pg_stat_xact_user_tables WHERE relname = 'jobs'"
            before = connection.execute(read).fetchone()["n"]
            found = [
                sample
                for family in metrics.FleetCollector(connection).collect()
                for sample in family.samples
                if sample.value
            ]
            assert connection.execute(read).fetchone()["n"] - before < 20
        names = ("vkfarm_jobs", "vkfarm_job_attempts_total")
        return {sample.labels.get("state", "attempts"): sample.value for sample in found if sample.name in names}

    take(database, queue(database, POOL)[1])
    run, job = queue(database, POOL)
    for _ in range(jobs.MAX_FAILURES):
        with database.transaction() as connection:
            jobs.fail(connection, jobs.claim(connection, job, DEVICE, LEASE)[0], "lost")
    with database.transaction() as connection:
        old = runs.create(connection, Request(commit="main"))
        runs.expect(connection, old, POOL.key, 1)
        jobs.add(connection, old, POOL.key, 0, [ShaderJob(measurements=(), comparisons=1)] * 2000)
        runs.cancel(connection, old)
        connection.execute("ANALYZE jobs")
    assert counted() == {"done": 1, "abandoned": 1, "cancelled": 2000, "attempts": 4}
    command("retry", run)
    metrics.fold_totals(database)
    assert counted() == {"done": 1, "queued": 1, "cancelled": 2000, "attempts": 4}
    with database.transaction() as connection:
        assert connection.execute("SELECT FROM job_totals").rowcount == 3


def test_pruning_deletes_only_old_samples(http, database):
    (old, first), (new, second) = queue(database, POOL), queue(database, POOL)
    assert take(database, first) and take(database, second)
    with database.transaction() as connection:
        connection.execute("UPDATE runs SET created_at = now() - interval '31 days' WHERE id = %s", [old])
    before = shown(http, old, "results")
    assert "Would delete the raw samples of 1 " in command("prune", "--older-than", "30d", "--dry-run")
    assert "Deleted the raw samples of 1 " in command("prune", "--older-than", "30d")
    with database.transaction() as connection:
        assert [len(results.samples(connection, run, POOL.key, BENCHMARK)) for run in (old, new)] == [0, 1]
    assert shown(http, old, "results") == before


def test_a_backup_restores_into_a_new_home_with_its_workers(database, tmp_path, monkeypatch):
    run, job = queue(database, POOL)
    take(database, job)
    with database.transaction() as connection:
        open_functions = connection.execute(OPEN_FUNCTIONS).fetchall()
        role, before = workers.add(connection, "one", "password"), reports.report(connection, run)
    command("backup", file := tmp_path / "a backup")
    assert file.stat().st_mode & 0o777 == 0o600
    with pytest.raises(InputError, match="not empty"):
        command("restore", file)
    with pytest.raises(InputError, match="not made by"):
        command("restore", __file__)
    monkeypatch.delenv("VKFARM_DATABASE_URL")
    monkeypatch.setenv("VKFARM_HOME", str(tmp_path / "new"))
    command("restore", file)
    with servers.postgres_server(tmp_path / "new/postgres") as server, Database(server.url) as restored:
        with restored.transaction() as connection:
            assert reports.report(connection, run) == before
            assert results.samples(connection, run, POOL.key, BENCHMARK) == list(SAME.samples)
            assert connection.execute(OPEN_FUNCTIONS).fetchall() == open_functions
            workers.restore_roles(connection)
        assert queue(restored, POOL)[0] == run + 1
        with Database(with_credentials(server.url, role, "password")) as own, own.statements() as connection:
            inventory.register(connection, device(POOL, "joined"), LEASE)
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute("SELECT FROM results")


def test_a_request_past_the_limit_is_refused_whether_or_not_it_states_its_size(http, monkeypatch):
    monkeypatch.setattr(app, "LARGEST_REQUEST", 1 << 20)
    body = json.dumps({"commit": "main", "patch": "x" * (1 << 20)}).encode()
    for content in (body, iter([body])):
        answer = http.post("/api/runs", content=content, headers={"Content-Type": "application/json"})
        assert (answer.status_code, answer.json()) == (413, {"detail": "the request is larger than the limit of 1 MiB"})


def test_no_run_waits_for_a_retired_pool_and_none_passes_unmeasured(http, database):
    shared, job = queue(database, POOL)
    take(database, job)
    alone, _ = queue(database, OTHER)
    with database.transaction() as connection:
        runs.expect(connection, shared, OTHER.key, 1)
        jobs.add(connection, shared, OTHER.key, 0, [ShaderJob(measurements=(), comparisons=1)])
    command("pool", "retire", "other")
    assert shown(http, shared, "state", "status") == ("done", 0)
    assert shown(http, alone, "state", "status") == ("cancelled", 3)
    assert shown(http, alone, "notes") == (["Other Test Card was retired, so this run was cancelled."],)
    command("pool", "require", "other")
    for run in (shared, alone):
        command("retry", run)
        assert shown(http, run, "state", "status") == ("running", 3)


@pytest.mark.parametrize("age", ["6m", "6 m", "6M", "6"])
def test_prune_refuses_an_age_that_could_be_months(age):
    with pytest.raises(InputError, match=r"write 180d or 6min|takes a number and"):
        command("prune", "--older-than", age)
