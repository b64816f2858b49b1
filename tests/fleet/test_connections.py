"""These tests show that a fleet may have more devices than Postgres has connections."""

from contextlib import ExitStack

import pytest

from tests.fixtures.farm import eventually
from vkfarm.store.fleet.worker_database import WorkerDatabase


def value(database, query):
    with database.statements() as connection:
        return next(iter(connection.execute(query).fetchone().values()))


def test_more_workers_than_connections_leave_half_of_them_free(database, database_url):
    limit = int(value(database, "SHOW max_connections"))
    with ExitStack() as stack:
        fleet = [stack.enter_context(WorkerDatabase(database_url)) for _ in range(limit + 10)]
        assert value(fleet[-1], "SELECT pg_backend_pid()") != value(fleet[-1], "SELECT pg_backend_pid()")
        assert value(fleet[0], "SELECT pg_backend_pid()") == value(fleet[0], "SELECT pg_backend_pid()")
        eventually(lambda: value(database, "SELECT sum(numbackends) FROM pg_stat_database") <= limit / 2 + 1)


def test_a_kept_connection_that_the_server_ended_is_replaced(database, database_url):
    with WorkerDatabase(database_url) as worker:
        first = value(worker, "SELECT pg_backend_pid()")
        assert value(database, f"SELECT pg_terminate_backend({first}, 5000)")
        assert value(worker, "SELECT pg_backend_pid()") != first


def test_a_transaction_commits_or_rolls_back(database, database_url):
    with WorkerDatabase(database_url) as worker:
        with worker.transaction() as connection:
            connection.execute("CREATE TABLE kept (number integer)")
        with pytest.raises(KeyError), worker.transaction() as connection:
            connection.execute("INSERT INTO kept VALUES (1)")
            raise KeyError
    assert value(database, "SELECT count(*) FROM kept") == 0
