"""These tests show that a fleet may have more devices than Postgres has connections."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import timedelta
from unittest.mock import Mock

import pytest
from redis import RedisError
from redis.exceptions import NoPermissionError

from tests.fixtures.farm import eventually
from tests.fixtures.store import device, pool
from tests.fleet.work import BENCHMARK, LEASE, add, command, queue
from vkfarm.errors import UnavailableError, VkfarmError
from vkfarm.model.heartbeat import Beat
from vkfarm.model.job import Arm, Measurement, ShaderJob
from vkfarm.model.plan import Plan
from vkfarm.model.repo import Repo
from vkfarm.model.result import Result, Verdict
from vkfarm.net import heartbeats, permits
from vkfarm.net.broker import HEARTBEATS, queue_name, redis_client
from vkfarm.store import jobs, repos, schema
from vkfarm.store.database import AccessDeniedError
from vkfarm.store.fleet import inventory, worker_database
from vkfarm.store.fleet.worker_database import WorkerDatabase
from vkfarm_coordinator.admin.access import AccessManager
from vkfarm_coordinator.scheduler import dispatcher as dispatching
from vkfarm_coordinator.scheduler import permits as issuing
from vkfarm_coordinator.scheduler.dispatcher import Dispatcher
from vkfarm_worker import attempt
from vkfarm_worker.attempt import Attempts
from vkfarm_worker.heartbeat import Heartbeat
from vkfarm_worker.runners.base import Runner

POOL = pool("Crowded")
MINE = device(POOL, "mine")
PAST = timedelta(seconds=-1)


def value(database, query):
    with database.statements() as connection:
        return next(iter(connection.execute(query).fetchone().values()))


@pytest.fixture
def redis(redis_url):
    with redis_client(redis_url) as client:
        client.flushdb()
        yield client
        client.flushdb()


@pytest.fixture
def token(http, redis):
    return add("mine")


@pytest.fixture
def crowded(token, monkeypatch):
    """Yield the database of a worker that found no room, and whose device has fallen silent."""
    monkeypatch.setattr(worker_database, "KEPT_SHARE", 0)
    with WorkerDatabase(token.database.url) as own:
        with own.statements() as connection:
            inventory.register(connection, MINE, PAST)
        yield own


def heartbeat_with_expired_job(database, crowded, token, lease=LEASE):
    attempts = Attempts(crowded, MINE, None, lease)
    with crowded.statements() as connection:
        attempts.claim, _ = jobs.claim(connection, queue(database, POOL)[1], MINE, PAST)
    return Heartbeat(crowded, token.redis.url, MINE, attempts, lease)


def online(database):
    return value(database, "SELECT array(SELECT host FROM devices WHERE online_until > now())")


def test_more_workers_than_connections_leave_half_of_them_free(database, database_url):
    limit = int(value(database, "SHOW max_connections"))
    with ExitStack() as stack:
        fleet = [stack.enter_context(WorkerDatabase(database_url)) for _ in range(limit // 2 + 10)]
        assert (fleet[0].is_crowded, fleet[-1].is_crowded) == (False, True)
        assert fleet[0].interval(1) == 1 < 20 <= fleet[-1].interval(1)
        kept = value(fleet[0], "SELECT pg_backend_pid()")
        eventually(lambda: value(database, "SELECT sum(numbackends) FROM pg_stat_database") <= limit / 2 + 1)
        assert value(fleet[0], "SELECT pg_backend_pid()") == kept


def test_a_kept_connection_that_the_server_ended_is_replaced_without_a_permit(database, database_url):
    permit = Mock(side_effect=nullcontext)
    with WorkerDatabase(database_url, permit) as worker:
        first = value(worker, "SELECT pg_backend_pid()")
        assert value(database, f"SELECT pg_terminate_backend({first}, 5000)")
        assert value(worker, "SELECT pg_backend_pid()") != first
        worker.close()
        with worker.in_turn():
            assert permit.call_count == 1


def test_a_transaction_commits_or_rolls_back(database, database_url):
    with WorkerDatabase(database_url) as worker:
        with worker.transaction() as connection:
            connection.execute("CREATE TABLE kept (number integer)")
        with pytest.raises(KeyError), worker.transaction() as connection:
            connection.execute("INSERT INTO kept VALUES (1)")
            raise KeyError
    assert value(database, "SELECT count(*) FROM kept") == 0


def test_calls_in_a_row_share_one_connection_and_one_permit(database_url, monkeypatch):
    monkeypatch.setattr(worker_database, "KEPT_SHARE", 0)
    monkeypatch.setattr(worker_database, "LINGER", 60)
    taken = []

    def backend(worker):
        with worker.in_turn() as connection:
            return connection.info.backend_pid, len(taken)

    with WorkerDatabase(database_url, lambda: nullcontext(taken.append("permit"))) as worker:
        first, _ = backend(worker)
        assert backend(worker) == (first, 1)
        worker.close()
        assert backend(worker)[1] == 2


def test_a_crowded_worker_keeps_its_job_through_redis_and_goes_offline_when_it_stops(
    database, redis_url, redis, crowded, token, monkeypatch
):
    heartbeat = heartbeat_with_expired_job(database, crowded, token)
    monkeypatch.setattr(crowded, "statements", None)
    monkeypatch.setattr(dispatching, "GRACE", PAST)
    heartbeat._beat()
    Dispatcher(database, redis_url).step()
    assert (value(database, "SELECT state FROM jobs"), online(database)) == ("running", ["mine"])

    heartbeat.start()
    heartbeat._beat()
    heartbeat.stop()
    Dispatcher(database, redis_url).step()
    assert (online(database), redis.keys(f"{HEARTBEATS}*")) == ([], [])


def test_no_lease_ends_just_after_a_start_or_an_outage(database, redis_url, crowded, token, monkeypatch):
    heartbeat_with_expired_job(database, crowded, token)
    dispatcher = Dispatcher(database, redis_url)

    def state_after_sweep():
        value(database, "UPDATE jobs SET lease_until = now() RETURNING id")
        dispatcher._sweep()
        return value(database, "SELECT state FROM jobs")

    assert state_after_sweep() == "running"
    with monkeypatch.context() as outage, pytest.raises(UnavailableError):
        outage.setattr(heartbeats, "collect", Mock(side_effect=RedisError))
        dispatcher._sweep()
    assert [state_after_sweep(), state_after_sweep()] == ["running", "queued"]


def test_a_crowded_worker_that_postgres_turns_away_keeps_its_job_and_does_not_rush_back(
    redis, database, crowded, token, monkeypatch
):
    heartbeat = heartbeat_with_expired_job(database, crowded, token)
    crowded.close()
    heartbeat._next_recount = 0
    with monkeypatch.context() as outage:
        outage.setattr(crowded, "_connected", Mock(side_effect=UnavailableError("too many clients")))
        with pytest.raises(UnavailableError):
            heartbeat._beat()
        assert heartbeats.collect(redis)
        heartbeat._beat()
        assert heartbeats.collect(redis)
        heartbeat._attempts.claim = None
        heartbeat._beat()
        assert not heartbeats.collect(redis)

    heartbeat._next_recount = 0
    heartbeat._beat()
    heartbeat._beat()
    assert heartbeats.collect(redis) and online(database) == ["mine"]
    monkeypatch.setattr(worker_database, "KEPT_SHARE", 1)
    heartbeat._next_recount = 0
    heartbeat._beat()
    assert not crowded.is_crowded


def test_a_heartbeat_counts_only_from_the_device_s_own_valid_and_current_worker(
    database, redis_url, redis, crowded, token
):
    beat = Beat(device=MINE.key, lease=LEASE, migration=schema.newest())
    with redis_client(add("other").redis.url) as other:
        other_role = other.get_connection_kwargs()["username"]
        with pytest.raises(NoPermissionError):
            heartbeats.post(other, crowded.role, beat)
        heartbeats.post(other, other_role, beat)
    heartbeats.post(redis, crowded.role, beat.model_copy(update={"migration": schema.newest() - 1}))
    redis.sadd(HEARTBEATS + crowded.role, b"\xff", "{}", beat.model_copy(update={"job": 2**70}).model_dump_json())
    Dispatcher(database, redis_url).step()
    assert online(database) == []

    heartbeats.post(redis, crowded.role, beat)
    command("worker", "revoke", "mine")
    Dispatcher(database, redis_url).step()
    assert online(database) == []


def test_a_crowded_worker_that_redis_refuses_asks_postgres_and_learns_that_it_is_revoked(
    database, redis, crowded, token
):
    heartbeat = heartbeat_with_expired_job(database, crowded, token)
    redis.acl_deluser(crowded.role)
    heartbeat._beat()
    assert online(database) == []
    heartbeat._last_sent -= LEASE.total_seconds() / 2
    heartbeat._beat()
    assert online(database) == ["mine"]

    command("worker", "revoke", "mine")
    heartbeat._last_sent -= LEASE.total_seconds() / 2
    with pytest.raises(AccessDeniedError):
        heartbeat._beat()


def test_a_coordinator_gives_the_redis_users_of_an_earlier_version_their_new_permissions(
    database, redis, crowded, token
):
    redis.execute_command("ACL SETUSER", crowded.role, "resetkeys", "~vkfarm.pool.*")
    heartbeat = heartbeat_with_expired_job(database, crowded, token)
    assert not heartbeat._post(LEASE)
    AccessManager(database).step()
    assert heartbeat._post(LEASE)


@pytest.mark.parametrize(
    ("ending", "state", "failures"), [(None, "done", 0), (VkfarmError, "queued", 1), (SystemExit, "queued", 0)]
)
def test_a_crowded_worker_delivers_results_together_and_loses_none_to_a_failure_or_a_stop(
    database, crowded, ending, state, failures
):
    names = [BENCHMARK, "gemm/default/M=128", "gemm/default/M=256"]

    class Counting(Runner):
        def farm_job_kinds(self):
            return ("shader",)

        def run(self, job, context):
            for name in names:
                assert value(database, "SELECT count(*) FROM results") == 0
                if ending and name == names[-1]:
                    raise ending
                yield Result(benchmark=name, verdict=Verdict.SAME)

    run, _ = queue(database, POOL)
    arm = Arm(benchmarks=tuple(names), plan=Plan(buffers=(), passes=()))
    with database.transaction() as connection:
        jobs.add(connection, run, POOL.key, 0, [ShaderJob(measurements=(Measurement(arms=(arm,), threshold=0.1),))])
    job = value(database, "SELECT max(id) FROM jobs")
    with pytest.raises(SystemExit) if ending is SystemExit else nullcontext():
        assert Attempts(crowded, MINE, Counting(), LEASE).take(job) is (ending is None)
    assert value(database, "SELECT array(SELECT benchmark FROM results ORDER BY id)") == names[: 2 if ending else 3]
    assert value(database, f"SELECT state || failures FROM jobs WHERE id = {job}") == f"{state}{failures}"


def test_a_runner_goes_on_while_its_worker_waits_for_a_permit_to_ask_about_the_job(database, crowded, monkeypatch):
    monkeypatch.setattr(worker_database, "CROWDED_INTERVAL", 0)
    monkeypatch.setattr(attempt, "CANCELLATION_POLL", 0)
    granted, went_on = threading.Event(), []

    @contextmanager
    def permit():
        granted.wait(10)
        yield

    class Watching(Runner):
        def farm_job_kinds(self):
            return ("shader",)

        def run(self, job, context):
            value(database, "UPDATE jobs SET state = 'cancelled', lease_until = NULL RETURNING id")
            crowded.close()
            monkeypatch.setattr(crowded, "_permit", permit)
            context.raise_if_cancelled()
            went_on.append("while waiting")
            granted.set()
            eventually(context.raise_if_cancelled)
            yield

    assert Attempts(crowded, MINE, Watching(), LEASE).take(queue(database, POOL)[1])
    assert went_on == ["while waiting"]


def test_a_worker_waits_until_a_permit_comes_back(database, redis_url, redis, token, monkeypatch):
    line, issuer = permits.PermitQueue(token.redis.url), issuing.PermitIssuer(database, redis_url)
    issuer.step()
    assert redis.llen(permits.FREE) == issuing.MOST_AT_ONCE
    monkeypatch.setattr(issuing, "PERMITTED_SHARE", 0)
    issuer.step()
    with ExitStack() as second, ThreadPoolExecutor() as threads:
        with line.permit():
            waiter = threads.submit(second.enter_context, line.permit())
            eventually(lambda: any("b" in client["flags"] for client in redis.client_list()))
            issuer.step()
            assert permits.are_exhausted(redis) and not waiter.done()
        issuer.step()
        waiter.result(10)


def test_the_permit_of_a_dead_worker_is_replaced(redis, monkeypatch):
    permits.issue(redis, 2)
    redis.rpop(permits.FREE)
    permits.issue(redis, 2)
    assert redis.llen(permits.FREE) == 1
    monkeypatch.setattr(permits, "PERMIT_LIFETIME", 0)
    permits.issue(redis, 2)
    assert redis.llen(permits.FREE) == 2


def test_no_worker_waits_for_a_permit_without_a_coordinator(redis, token, monkeypatch):
    line = permits.PermitQueue(token.redis.url)
    monkeypatch.setattr(line, "_blocking", None)
    with line.permit():
        assert not permits.are_exhausted(redis)


def test_a_job_whose_worker_waits_for_a_permit_is_not_sent_again(database, redis_url, redis):
    with database.transaction() as connection:
        repos.add(connection, Repo(name="r", url="/r", main_branch="main"))
        inventory.register(connection, MINE, LEASE)
    queue(database, POOL)
    value(database, "UPDATE jobs SET sent_at = now() - interval '1 min' RETURNING id")
    permits.announce_issuer(redis)
    Dispatcher(database, redis_url).step()
    assert redis.keys(f"{queue_name(POOL.key)}*") == []
    permits.issue(redis, 1)
    Dispatcher(database, redis_url).step()
    assert redis.keys(f"{queue_name(POOL.key)}*")
