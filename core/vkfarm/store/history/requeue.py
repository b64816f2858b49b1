"""These queries move the jobs that wait for a retired pool to its successor."""

from vkfarm.model.device import Pool
from vkfarm.model.record import Record
from vkfarm.store.database import Connection
from vkfarm.store.fleet.inventory import pool_from
from vkfarm.store.runs import DueRun


class StrandedJobs(Record):
    """A run has jobs queued for a pool that has retired in favour of a successor."""

    run: int
    pool: str
    successor: str


class StrandedRun(Record):
    run: DueRun
    old: Pool
    new: Pool
    movable: bool
    """A search cannot mix two drivers' times, and the new pool has a first measurement of its own."""
    covered: bool
    """The run is already planned for the new pool."""


def stranded(connection: Connection) -> list[StrandedJobs]:
    rows = connection.execute(
        """SELECT DISTINCT run, jobs.pool, line AS successor
           FROM lines JOIN jobs ON jobs.pool = lines.pool AND state = 'queued' WHERE line <> lines.pool ORDER BY run"""
    )
    return [StrandedJobs(**row) for row in rows]


def describe(connection: Connection, jobs: StrandedJobs) -> StrandedRun:
    (row,) = connection.execute(
        """SELECT runs.*, now() - runs.created_at AS age, to_jsonb(old) AS old, to_jsonb(new) AS new,
                  EXISTS (SELECT FROM run_pools WHERE run = id AND pool = new.key) AS covered,
                  parent IS NULL AND kind IN ('compare', 'bench')
                      AND NOT EXISTS (SELECT FROM first_measurements WHERE run = id) AS movable
           FROM runs, pools old, pools new WHERE id = %(run)s AND old.key = %(pool)s AND new.key = %(successor)s""",
        dict(jobs),
    )
    return StrandedRun(
        run=DueRun(**{name: row[name] for name in DueRun.model_fields}),
        old=pool_from(row["old"]),
        new=pool_from(row["new"]),
        movable=row["movable"],
        covered=row["covered"],
    )


def share_error_rate(connection: Connection, jobs: StrandedJobs) -> None:
    """Give the successor's new jobs the run's whole number of comparisons, over which its error rate is shared."""
    connection.execute(
        """UPDATE jobs SET payload = jsonb_set(payload, '{comparisons}', to_jsonb(
               (SELECT max((payload ->> 'comparisons')::int) FROM jobs WHERE run = %(run)s)))
           WHERE run = %(run)s AND pool = %(successor)s""",
        dict(jobs),
    )


def release(connection: Connection, jobs: StrandedJobs) -> bool:
    """Let the old pool owe nothing more, and return whether it still had jobs.

    It keeps what it has measured. If it has measured nothing, it leaves the run, with what planning settled for it.
    """
    names, where = dict(jobs), "run = %(run)s AND pool = %(pool)s"
    connection.execute("SELECT FROM runs WHERE id = %(run)s FOR NO KEY UPDATE", names)
    waiting = connection.execute(
        f"UPDATE jobs SET state = 'cancelled', lease_until = NULL WHERE {where} AND state IN ('queued', 'running')",
        names,
    ).rowcount
    if connection.execute(f"SELECT FROM results WHERE {where} AND job IS NOT NULL LIMIT 1", names).rowcount:
        connection.execute(
            f"UPDATE run_pools SET expected = (SELECT count(*) FROM results WHERE {where}) WHERE {where}", names
        )
    else:
        connection.execute(  # The attempts and their time were spent, and stay counted.
            f"INSERT INTO job_totals SELECT pool, state, -count(*), 0 FROM jobs WHERE {where} GROUP BY pool, state",
            names,
        )
        for table in ("results", "jobs", "run_pools"):
            connection.execute(f"DELETE FROM {table} WHERE {where}", names)
    return bool(waiting)
