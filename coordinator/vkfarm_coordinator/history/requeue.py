"""Gives the jobs that wait for a retired pool to its successor, planned afresh for the new driver."""

import logging
from collections.abc import Callable

from psycopg.rows import DictRow

from vkfarm.errors import InputError
from vkfarm.store import repos, runs
from vkfarm.store.database import Connection, Database, storable
from vkfarm.store.fleet import inventory
from vkfarm_coordinator.mirror import Mirrors
from vkfarm_coordinator.scheduler.planner import prepare_commits, queue

log = logging.getLogger(__name__)

_STRANDED = """
    SELECT DISTINCT run, jobs.pool, line FROM lines JOIN jobs ON jobs.pool = lines.pool AND state = 'queued'
    WHERE line <> lines.pool ORDER BY run"""


class Requeuer:
    def __init__(self, database: Database, mirrors: Mirrors, queued: Callable[[], None]) -> None:
        self._database, self._mirrors, self._queued = database, mirrors, queued

    def step(self) -> bool:
        with self._database.transaction() as connection:
            stranded = connection.execute(_STRANDED).fetchall()
        for each in stranded:
            with self._database.transaction() as connection:
                if connection.execute("SELECT WHERE pg_try_advisory_xact_lock(%(run)s::bigint)", each).rowcount:
                    self._hand_over(connection, each)
            self._queued()
        return False

    def _hand_over(self, connection: Connection, move: DictRow) -> None:
        (run,) = connection.execute(
            """SELECT *, now() - created_at AS age, (SELECT driver FROM pools WHERE key = %(pool)s) AS driver,
                      EXISTS (SELECT FROM run_pools WHERE run = id AND pool = %(line)s) AS covered,
                      EXISTS (SELECT FROM first_measurements WHERE run = id) AS first
               FROM runs WHERE id = %(run)s""",
            move,
        )
        (new,) = connection.execute("SELECT * FROM pools WHERE key = %(line)s", move)
        change = f"{new['name']} changed its driver from {run['driver']} to {new['driver']}"
        if run["parent"] or run["first"] or run["kind"] not in ("compare", "bench"):
            # A search cannot mix two drivers' times, and the new pool has a first measurement of its own.
            _give_up(connection, run["parent"] or run["id"], f"{change}, so this run was cancelled.")
            runs.cancel(connection, run["id"])
            return
        try:
            with connection.transaction() as attempt:
                if not run["covered"]:
                    self._plan(connection, run, new, move)
                if _release(connection, move):
                    _note(connection, run["id"], f"{change}, and the new driver took over the waiting jobs.")
                else:
                    attempt.force_rollback = True  # It was cancelled while it was being planned.
        except InputError as error:
            _give_up(connection, run["id"], f"{change}, for which this run cannot be planned: {error}")
        log.info("run=%d: %s", run["id"], change)

    def _plan(self, connection: Connection, row: DictRow, new: DictRow, move: DictRow) -> None:
        run = runs.DueRun(**{name: row[name] for name in runs.DueRun.model_fields})
        pool = inventory.pool_from(new)
        mirror = self._mirrors.open(repos.find(connection, run.repo))
        preparation = prepare_commits(connection, mirror, run, run.base, row["head"], [pool])
        queue(connection, run, preparation, [(pool, 1)])
        connection.execute(  # The error rate is shared with the run's other pools.
            """UPDATE jobs SET payload = jsonb_set(payload, '{comparisons}', to_jsonb(
                   (SELECT max((payload ->> 'comparisons')::int) FROM jobs WHERE run = %(run)s)))
               WHERE run = %(run)s AND pool = %(line)s""",
            move,
        )


def _release(connection: Connection, move: DictRow) -> bool:
    """The old pool keeps what it has answered, and owes nothing more."""
    connection.execute("SELECT FROM runs WHERE id = %(run)s FOR NO KEY UPDATE", move)
    where = "run = %(run)s AND pool = %(pool)s"
    waiting = connection.execute(
        f"UPDATE jobs SET state = 'cancelled', lease_until = NULL WHERE {where} AND state IN ('queued', 'running')",
        move,
    ).rowcount
    if connection.execute(f"SELECT FROM results WHERE {where} AND job IS NOT NULL LIMIT 1", move).rowcount:
        connection.execute(
            f"UPDATE run_pools SET expected = (SELECT count(*) FROM results WHERE {where}) WHERE {where}", move
        )
    else:
        for table in ("results", "jobs", "run_pools"):
            connection.execute(f"DELETE FROM {table} WHERE {where}", move)
    return bool(waiting)


def _give_up(connection: Connection, run: int, why: str) -> None:
    if runs.cancel(connection, run):
        _note(connection, run, why)


def _note(connection: Connection, run: int, note: str) -> None:
    connection.execute("UPDATE runs SET notes = notes || %s::text WHERE id = %s", [storable(note), run])
