"""These queries keep jobs and the SPIR-V that they name. A job passes through these states.

    queued -> running -> done
                 |-> queued      the lease passed, or the worker gave the job back
                 |-> abandoned   that happened MAX_FAILURES times
    queued | running -> cancelled
    abandoned | cancelled -> queued      the run is retried

Each claim is a new attempt, and only the newest attempt of a running job may write. What a worker does goes through
the database's `worker_*` functions, which are all that its role may use.
"""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from psycopg.types.json import Jsonb

from vkfarm.errors import VkfarmError
from vkfarm.model.device import Device
from vkfarm.model.job import Job
from vkfarm.model.record import Record
from vkfarm.store import schema
from vkfarm.store.database import Connection, storable

MAX_FAILURES = 3
"""This repeats the limit in the SQL function `after_failure`."""
_VERSION: int = Job.model_fields["version"].default


class Claim(Record):
    id: int
    attempt: int
    run: int
    pool: str
    device: str


class Delivery(Record):
    id: int
    pool: str
    priority: int


def add(connection: Connection, run: int, pool: str, priority: int, jobs: Iterable[Job]) -> None:
    columns = "run, pool, priority, payload, benchmarks, kernels, modules"
    with connection.cursor().copy(f"COPY jobs ({columns}) FROM STDIN") as copy:
        for job in jobs:
            named = (job.benchmarks, None) if job.benchmarks else (None, sorted(job.kernels) or None)
            copy.write_row((run, pool, priority, Jsonb(job.payload()), *named, sorted(job.modules)))


def add_modules(connection: Connection, modules: Mapping[str, bytes]) -> None:
    rows = connection.execute("SELECT digest FROM modules WHERE digest = ANY(%s)", [list(modules)])
    absent = sorted(modules.keys() - {row["digest"] for row in rows})
    connection.cursor().executemany(
        "INSERT INTO modules VALUES (%s, %s) ON CONFLICT DO NOTHING", [(digest, modules[digest]) for digest in absent]
    )


def claim(connection: Connection, job: int, device: Device, lease: timedelta) -> tuple[Claim, dict[str, Any]] | None:
    """Claim the job and return it with its payload, or return None if it is not free, as after a second delivery."""
    row = connection.execute(
        "SELECT * FROM worker_claim(%s, %s, %s, %s, %s)", [job, device.key, lease, _VERSION, schema.newest()]
    ).fetchone()
    if row is None:
        return None
    payload = row.pop("payload")
    return Claim(**row), payload


def claimed_modules(connection: Connection, claim: Claim) -> dict[str, bytes]:
    rows = connection.execute("SELECT * FROM worker_modules(%s, %s)", [claim.id, claim.device], binary=True)
    return {row["digest"]: row["spirv"] for row in rows}


def claimed_archive(connection: Connection, claim: Claim, name: str) -> bytes:
    (row,) = connection.execute(
        "SELECT worker_archive(%s, %s, %s) AS content", [claim.id, claim.device, name], binary=True
    )
    if row["content"] is None:
        raise VkfarmError("the farm no longer keeps this job's source: post the run again")
    return bytes(row["content"])


def answered(connection: Connection, claim: Claim) -> set[str]:
    """Return the job's benchmarks that earlier attempts have answered."""
    rows = connection.execute("SELECT worker_answered(%s, %s) AS name", [claim.id, claim.device])
    return {row["name"] for row in rows}


def renew(connection: Connection, claim: Claim, lease: timedelta) -> bool:
    """Extend the lease, or return False if the job is no longer this attempt's."""
    (row,) = connection.execute(
        "SELECT worker_renew(%s, %s, %s, %s) AS held", [claim.id, claim.attempt, claim.device, lease]
    )
    return bool(row["held"])


def set_progress(connection: Connection, claim: Claim, text: str) -> None:
    """Store the step that the job is at, for those who wait for it."""
    connection.execute(
        "SELECT worker_progress(%s, %s, %s, %s)", [claim.id, claim.attempt, claim.device, storable(text)]
    )


def give_back(connection: Connection, claim: Claim) -> None:
    """Return the job to its queue without counting a failure, as a worker does when it is told to stop."""
    _release(connection, claim, "returned", "")


def fail(connection: Connection, claim: Claim, error: str) -> None:
    _release(connection, claim, "failed", error)


def _release(connection: Connection, claim: Claim, ending: str, error: str) -> None:
    connection.execute(
        "SELECT worker_release(%s, %s, %s, %s, %s)", [claim.id, claim.attempt, claim.device, ending, storable(error)]
    )


def extend_leases(connection: Connection, least: timedelta) -> None:
    connection.execute(
        """UPDATE jobs SET lease_until = greatest(lease_until, now() + %s)
           WHERE id IN (SELECT id FROM jobs WHERE state = 'running' FOR NO KEY UPDATE SKIP LOCKED)""",
        [least],
    )


def expire_leases(connection: Connection) -> list[dict[str, Any]]:
    return connection.execute(
        """UPDATE jobs SET state = after_failure(failures), failures = failures + 1, lease_until = NULL, sent_at = NULL,
                            error = 'its worker fell silent'
            WHERE id IN (SELECT id FROM jobs WHERE state = 'running' AND lease_until < now() FOR UPDATE SKIP LOCKED)
            RETURNING id, run, state"""
    ).fetchall()


def take_unsent(connection: Connection, most: int) -> list[Delivery]:
    """Mark the most urgent jobs as sent, and return them. Any that the caller fails to send turn up as overdue."""
    rows = connection.execute(
        """UPDATE jobs SET sent_at = now()
           WHERE id IN (SELECT id FROM jobs WHERE state = 'queued' AND sent_at IS NULL
                        ORDER BY priority, id LIMIT %s FOR UPDATE SKIP LOCKED)
           RETURNING id, pool, priority""",
        [most],
    )
    return sorted((Delivery(**row) for row in rows), key=lambda delivery: (delivery.priority, delivery.id))


def overdue(connection: Connection, age: timedelta) -> dict[str, int]:
    """Return the online pools that have not taken jobs which were sent this long ago.

    Each comes with the fewest messages that its queue should hold: a device may have taken one, and wait for its lock.
    """
    rows = connection.execute(
        """SELECT pool, greatest(1, late - online) AS fewest
           FROM (SELECT pool, count(*) AS online FROM devices WHERE online_until > now() GROUP BY pool) AS pools,
                LATERAL (SELECT count(*) AS late FROM jobs
                         WHERE jobs.pool = pools.pool AND state = 'queued' AND sent_at < now() - %s) AS waiting
           WHERE late > 0""",
        [age],
    )
    return {row["pool"]: row["fewest"] for row in rows}


def mark_unsent(connection: Connection, pool: str, age: timedelta) -> None:
    connection.execute(
        """UPDATE jobs SET sent_at = NULL WHERE id IN (
             SELECT id FROM jobs WHERE pool = %s AND state = 'queued' AND sent_at < now() - %s
             FOR UPDATE SKIP LOCKED)""",
        [pool, age],
    )
