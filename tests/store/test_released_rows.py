"""Rows that the release wrote under other names are still read."""

from datetime import timedelta

from psycopg.types.json import Jsonb

from tests.fixtures.store import migrate_to
from vkfarm.model.repo import Repo
from vkfarm.report.policy import CheckState
from vkfarm.store import repos, schema
from vkfarm.store.database import Database
from vkfarm.store.forge import outbox


def test_a_post_keeps_its_stored_keys(database):
    check = {"standing": "passed", "title": "Fine", "summary": "", "url": None}
    remote = {"id": 7, "bad": False, "completed": False, "doubt": "vkfarm 1", "doubt_bad": True, "outdated": []}
    with database.transaction() as connection:
        repos.add(connection, Repo(name="r", url="/r", main_branch="main"))
        connection.execute(
            "INSERT INTO outbox (repo, kind, subject, wish, remote) VALUES ('r', 'check', 'a', %s, %s)",
            [Jsonb(check), Jsonb(remote)],
        )
        post = outbox.take(connection, ["r"])
        desired = outbox.CheckPost(**post.desired)
        assert (desired.state, post.remote.pending_create, post.remote.pending_bad) == (
            CheckState.PASSED,
            "vkfarm 1",
            True,
        )
        outbox.put(connection, "r", "check", "a", desired)
        outbox.save_remote(connection, post, post.remote, timedelta())
        (row,) = connection.execute("SELECT wish, remote, revision FROM outbox")
    assert row == {"wish": check, "remote": remote, "revision": 1}


def test_the_notes_of_an_earlier_import_are_told_from_the_runs_own(database_url):
    notes = ["The planner's own", "From outside the farm: on battery"]
    with Database(database_url) as database, database.transaction() as connection:
        migrate_to(connection, 8)
        connection.execute("INSERT INTO runs (kind, request, notes) VALUES ('compare', '{}', %s)", [notes])
        connection.execute("INSERT INTO pools VALUES ('p', 'Acme', 'Card', '1.0', 'Linux (imported)', false, '{}')")
        connection.execute("INSERT INTO run_pools SELECT id, 'p', 'imported', 0 FROM runs")
        schema.migrate(connection)
        (row,) = connection.execute("SELECT notes, imported_notes FROM runs")
    assert row == {"notes": notes, "imported_notes": notes[1:]}
