"""These tests show what a worker's and the dashboard's credentials can do, and when they end."""

import math
from contextlib import contextmanager
from datetime import timedelta

import psycopg
import pytest
from psycopg.errors import InsufficientPrivilege
from redis.exceptions import AuthenticationError, NoPermissionError

from tests.fixtures.store import device, pool, result
from tests.fleet.work import BENCHMARK, LEASE, MODULE, add, command, queue
from vkfarm.errors import InputError
from vkfarm.model.device import Capabilities
from vkfarm.model.gap import NO_BASE
from vkfarm.model.result import Result, Samples
from vkfarm.net.broker import celery_app, queue_name, redis_client
from vkfarm.net.join_token import Endpoint, JoinToken, with_credentials
from vkfarm.store import jobs, reports, results, schema
from vkfarm.store.database import AccessDeniedError, Database
from vkfarm.store.fleet import inventory, workers
from vkfarm_coordinator.admin.access import AccessManager

POOL = pool()
MINE, THEIRS = device(POOL, "mine"), device(POOL, "theirs")


@contextmanager
def joined(join_token, *devices):
    with Database(join_token.database.url) as own, own.statements() as connection:
        for added in devices:
            inventory.register(connection, added, LEASE)
        yield connection


def tables(database):
    with database.transaction() as connection:
        found = connection.execute("SELECT * FROM pg_tables WHERE schemaname IN ('public', 'secrets')")
        return [f"{row['schemaname']}.{row['tablename']}" for row in found]


def test_a_worker_can_do_its_job_and_every_field_of_a_result_arrives(http, database):
    whole = {
        **{"change": 0.2, "interval": (0.1, math.inf), "base_us": 1.5, "head_us": 1.8, "engine": "kp", "detail": "é'"},
        **{"threshold": 0.01, "coverage_lost": True, "base_plan": "b", "head_plan": "h", "flops": 2.0, "bytes": 3.0},
        **{"base_statistics": {"VGPRs": 3}, "head_statistics": {"VGPRs": 4}, "conditions": {"cache": "warm"}},
        "samples": (Samples(base=(1.0, 2.5), head=(3.0, 4.0)), Samples(head=(6.0,))),
        "undo": {"TILE": 8},
        "gaps": (NO_BASE,),
        **{"base_error": 1e-7, "head_error": 2e-7},
    }
    sent = result("slower", **whole)
    assert sent.model_fields_set == Result.model_fields.keys()
    with joined(add("one"), MINE) as connection:
        schema.require_current(connection)
        run, job = queue(database, POOL)
        claim, _ = jobs.claim(connection, job, MINE, LEASE)
        assert list(jobs.claimed_modules(connection, claim).values()) == [MODULE]
        with pytest.raises(psycopg.Error, match="does not ask for"):
            results.deliver(connection, claim, result("same", "another/default/"))
        assert results.deliver(connection, claim, sent)
        assert results.deliver(connection, claim, result("same"), last=True)  # The first stands.
        assert not results.deliver(connection, claim, result("same"))
        assert jobs.claimed_modules(connection, claim) == {}
    with database.transaction() as connection:
        [(_, found)] = reports.report(connection, run).results()
        assert (
            found.model_copy(update={"samples": tuple(results.samples(connection, run, POOL.key, BENCHMARK))}) == sent
        )


def test_a_worker_has_no_right_on_any_table(http, database):
    names = [name for name in tables(database) if name != "public.migrations"]
    assert {"public.results", "public.repos", "secrets.worker_passwords"} <= set(names)
    with joined(add("one"), MINE) as connection:
        for statement in ("SELECT FROM {}", "DELETE FROM {}", "INSERT INTO {} DEFAULT VALUES", "TRUNCATE {}"):
            for name in names:
                with pytest.raises(InsufficientPrivilege):
                    connection.execute(statement.format(name))
        for statement in ("UPDATE results SET verdict = 'same'", "DELETE FROM migrations", "CREATE TABLE mine ()"):
            with pytest.raises(InsufficientPrivilege):
                connection.execute(statement)
        with pytest.raises(InsufficientPrivilege):
            results.append(connection, queue(database, POOL)[0], POOL.key, result("same"))


def test_a_worker_cannot_act_for_another_s_device_or_change_its_pool(http, database):
    with joined(add("other"), THEIRS) as connection:
        _, job = queue(database, POOL)
        claim, _ = jobs.claim(connection, job, THEIRS, LEASE)
    boastful = device(POOL.model_copy(update={"capabilities": Capabilities(cores=99)}), "mine")
    with joined(add("one"), boastful) as connection:
        for action in (
            lambda: inventory.register(connection, THEIRS, LEASE),
            lambda: inventory.report_in(connection, THEIRS, LEASE),
            lambda: inventory.set_fault(connection, THEIRS, "broken"),
            lambda: inventory.store_calibration(connection, THEIRS, POOL),
            lambda: jobs.claim(connection, job, THEIRS, LEASE),
            lambda: jobs.renew(connection, claim, LEASE),
            lambda: jobs.set_progress(connection, claim, "building"),
            lambda: jobs.claimed_modules(connection, claim),
            lambda: results.deliver(connection, claim, last=True),
            lambda: results.deliver(connection, claim, result("same")),
        ):
            with pytest.raises(psycopg.DatabaseError, match=r"does not belong|another worker"):
                action()
        assert not results.deliver(connection, claim.model_copy(update={"device": MINE.key}), result("same"))
    assert [status["pool"]["capabilities"]["cores"] for status in http.get("/api/devices").json()] == [0, 0]


def test_a_worker_can_only_take_from_redis(http, redis_url):
    name = queue_name("only-here")
    with redis_client(add("one").redis.url) as own, redis_client(redis_url) as owner:
        owner.lpush(name, "7")
        assert own.brpop([name], 1)[1] == "7"
        for call in (("LPUSH", name, "8"), ("DEL", name), ("BRPOP", "other", 1), ("FLUSHALL",), ("ACL USERS",)):
            with pytest.raises(NoPermissionError):
                own.execute_command(*call)


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_void_credentials_are_cut_off_at_once_and_their_job_goes_back(http, database, ending):
    join_token, lone = add("guest", "--expires", "1h"), device(pool("Lone"), "mine")
    with (
        joined(add("other"), THEIRS),
        joined(join_token, MINE, lone) as connection,
        redis_client(join_token.redis.url) as redis,
    ):
        assert {status["pool"]["vendor"]: status["required"] for status in http.get("/api/devices").json()} == {
            "Acme": True,
            "Lone": False,
        }
        _, job = queue(database, POOL)
        claim, _ = jobs.claim(connection, job, MINE, LEASE)
        redis.ping()
        if ending == "revoked":
            command("worker", "revoke", "guest")
        else:
            with database.transaction() as owner:
                owner.execute("UPDATE workers SET expires_at = now() WHERE name = 'guest'")
            with pytest.raises(psycopg.DatabaseError, match="expired"):
                results.deliver(connection, claim, result("same"))
            AccessManager(database).step()
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT")
        with pytest.raises(AuthenticationError), redis_client(join_token.redis.url) as again:
            again.ping()
    with pytest.raises(AccessDeniedError, match="revoked or expired"):
        Database(join_token.database.url)
    with database.transaction() as connection:
        assert [active.vendor for active, _ in inventory.active_pools(connection)] == ["Acme"]
        assert jobs.claim(connection, job, THEIRS, LEASE)
    assert command("worker", "list").splitlines()[1].split()[:3] == ["guest", ending, "2"]
    with joined(add("guest"), MINE):
        assert "online" in command("device", "list").splitlines()[1]


def test_a_pool_is_optional_while_only_guests_bring_it(http, database):
    def required():
        return {status["required"] for status in http.get("/api/devices").json()}

    with database.transaction() as connection:
        inventory.add_pool(connection, POOL)
    with joined(add("guest", "--expires", "1h"), THEIRS):
        assert required() == {False}
    command("worker", "revoke", "guest")
    with joined(add("own"), MINE) as connection:
        assert required() == {True}
        command("pool", "optional", POOL.key)
        inventory.register(connection, MINE, LEASE)
        assert required() == {False}


def test_an_owner_who_is_no_superuser_can_add_and_revoke(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute("CREATE ROLE modest LOGIN CREATEROLE PASSWORD 'modest'")
        admin.execute("CREATE DATABASE modest OWNER modest")
    url = with_credentials(postgres_url, "modest", "modest").rpartition("/")[0] + "/modest"
    with Database(url) as database:
        with database.transaction() as connection:
            schema.migrate(connection)
            role = workers.add(connection, "one", "password", timedelta(hours=1))
            workers.ensure_reader(connection, "password")
        join_token = JoinToken(database=Endpoint(url=with_credentials(url, role, "password")), redis=Endpoint(url=""))
        with joined(join_token, MINE), database.statements() as connection:
            workers.revoke(connection, "one")
            workers.drop_revoked_roles(connection)
            assert not connection.execute("SELECT FROM pg_roles WHERE rolname = %s", [role]).rowcount


def test_the_dashboard_s_role_reads_all_but_secrets_and_writes_nothing(database, database_url):
    with database.transaction() as connection:
        role = workers.ensure_reader(connection, "password")
        connection.execute("CREATE TABLE of_a_later_migration ()")
    with psycopg.connect(with_credentials(database_url, role, "password"), autocommit=True) as reader:
        for name in tables(database):
            if public := name.startswith("public."):
                reader.execute(f"SELECT FROM {name}")
            with pytest.raises(InsufficientPrivilege):
                reader.execute(f"{'DELETE' if public else 'SELECT'} FROM {name}")
        with pytest.raises(psycopg.DatabaseError, match="not a worker's"):
            reader.execute("SELECT worker_register('{}', '{}', '1 s')")


def test_a_job_of_a_newer_version_is_refused_and_left_for_others(http, database):
    with joined(add("one"), MINE) as connection:
        _, job = queue(database, POOL)
        with database.transaction() as owner:
            owner.execute("""UPDATE jobs SET payload = payload || '{"version": 99}'""")
        with pytest.raises(psycopg.DatabaseError, match=r"version 99.*upgrade it"):
            jobs.claim(connection, job, MINE, LEASE)
    with database.transaction() as owner:
        assert owner.execute("SELECT state, attempt FROM jobs").fetchall() == [{"state": "queued", "attempt": 0}]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["add", "one"], "there is a worker named"),
        (["add", "a b'"], "cannot name a worker"),
        (["add", "two", "--expires", "soon"], "such as 12h"),
        (["add", "two", "--expires", "0s"], "greater than 0"),
        (["revoke", "local"], "runs itself"),
        (["revoke", "two"], "no valid worker"),
    ],
)
def test_bad_input_is_named(http, arguments, words):
    add("one")
    with pytest.raises(InputError, match=words):
        command("worker", *arguments)


def test_a_join_token_survives_mail_and_a_damaged_one_is_refused(tmp_path):
    join_token = JoinToken(
        database=Endpoint(url="postgresql://h/d?sslmode=verify-full", authority="PEM"), redis=Endpoint(url="r")
    )
    text = join_token.encode()
    assert JoinToken.decode(f' "{text[:30]}\r\n  {text[30:]}"\n') == join_token
    with pytest.raises(InputError, match="cut short"):
        JoinToken.decode(text[:-9])
    url = join_token.variables(tmp_path / "a b")["VKFARM_DATABASE_URL"]
    [file] = (tmp_path / "a b").iterdir()
    assert (psycopg.conninfo.conninfo_to_dict(url)["sslrootcert"], file.read_text()) == (str(file), "PEM")


def test_celery_takes_only_json():
    assert celery_app("redis://127.0.0.1").conf.accept_content == ["json"]
