"""Jobs, and the SPIR-V that they name.

    queued -> running -> done
                 |-> queued      the lease passed, or the worker gave the job back
                 |-> abandoned   that happened MAX_FAILURES times
    queued | running -> cancelled

Each claim is a new attempt, and only the newest attempt of a running job may write.
"""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from psycopg.types.json import Jsonb

from vkfarm.device import Device
from vkfarm.measurement import Job
from vkfarm.record import Record
from vkfarm.store.database import Connection, storable

MAX_FAILURES = 3
_HELD = "id = %(id)s AND attempt = %(attempt)s AND state = 'running'"
_FAILED = f"""state = CASE WHEN failures + 1 < {MAX_FAILURES} THEN 'queued' ELSE 'abandoned' END,
              failures = failures + 1, lease_until = NULL, sent_at = NULL"""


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
    with connection.cursor().copy("COPY jobs (run, pool, priority, payload) FROM STDIN") as copy:
        for job in jobs:
            payload = {**job.model_dump(mode="json", exclude_defaults=True), "version": job.version}
            copy.write_row((run, pool, priority, Jsonb(payload)))


def add_modules(connection: Connection, modules: Mapping[str, bytes]) -> None:
    rows = connection.execute("SELECT digest FROM modules WHERE digest = ANY(%s)", [list(modules)])
    absent = sorted(modules.keys() - {row["digest"] for row in rows})
    connection.cursor().executemany(
        "INSERT INTO modules VALUES (%s, %s) ON CONFLICT DO NOTHING", [(digest, modules[digest]) for digest in absent]
    )


def modules(connection: Connection, digests: Iterable[str]) -> dict[str, bytes]:
    rows = connection.execute("SELECT digest, spirv FROM modules WHERE digest = ANY(%s)", [list(digests)])
    return {row["digest"]: row["spirv"] for row in rows}


def claim(connection: Connection, job: int, device: Device, lease: timedelta) -> tuple[Claim, dict[str, Any]] | None:
    """The job and its payload; or None if it is not there for the taking, as after a second delivery."""
    row = connection.execute(
        """UPDATE jobs SET state = 'running', attempt = attempt + 1, device = %s, lease_until = now() + %s,
                           started_at = now()
           WHERE id = %s AND pool = %s AND state = 'queued' RETURNING id, attempt, run, pool, device, payload""",
        [device.key, lease, job, device.pool.key],
    ).fetchone()
    if row is None:
        return None
    payload = row.pop("payload")
    return Claim(**row), payload


def renew(connection: Connection, claim: Claim, lease: timedelta) -> bool:
    """False if the job is no longer this attempt's. If true, it stays so until the transaction ends."""
    changed = connection.execute(
        f"UPDATE jobs SET lease_until = now() + %(lease)s WHERE {_HELD}", {**dict(claim), "lease": lease}
    )
    return bool(changed.rowcount)


def finish(connection: Connection, claim: Claim) -> None:
    connection.execute(
        f"UPDATE jobs SET state = 'done', lease_until = NULL, finished_at = now(), error = '' WHERE {_HELD}",
        dict(claim),
    )


def give_back(connection: Connection, claim: Claim) -> None:
    """For a worker that is told to stop: it counts as no failure."""
    connection.execute(
        f"UPDATE jobs SET state = 'queued', lease_until = NULL, sent_at = NULL WHERE {_HELD}", dict(claim)
    )


def fail(connection: Connection, claim: Claim, error: str) -> None:
    connection.execute(
        f"UPDATE jobs SET {_FAILED}, error = %(error)s WHERE {_HELD}", {**dict(claim), "error": storable(error)}
    )


def expire_leases(connection: Connection) -> list[dict[str, Any]]:
    return connection.execute(
        f"""UPDATE jobs SET {_FAILED}, error = 'its worker fell silent'
            WHERE id IN (SELECT id FROM jobs WHERE state = 'running' AND lease_until < now() FOR UPDATE SKIP LOCKED)
            RETURNING id, run, state"""
    ).fetchall()


def take_unsent(connection: Connection, most: int) -> list[Delivery]:
    """Marks them as sent. If the caller then fails to send them, they turn up as overdue."""
    rows = connection.execute(
        """UPDATE jobs SET sent_at = now()
           WHERE id IN (SELECT id FROM jobs WHERE state = 'queued' AND sent_at IS NULL
                        ORDER BY priority, id LIMIT %s FOR UPDATE SKIP LOCKED)
           RETURNING id, pool, priority""",
        [most],
    )
    return sorted((Delivery(**row) for row in rows), key=lambda each: (each.priority, each.id))


def overdue(connection: Connection, age: timedelta) -> dict[str, int]:
    """For each pool with a device online, how many of its jobs were sent this long ago and are still not taken."""
    rows = connection.execute(
        """SELECT pool, count(*) FROM jobs WHERE state = 'queued' AND sent_at < now() - %s
             AND pool IN (SELECT pool FROM devices WHERE online_until > now()) GROUP BY pool""",
        [age],
    )
    return {row["pool"]: row["count"] for row in rows}


def mark_unsent(connection: Connection, pool: str, age: timedelta) -> None:
    connection.execute(
        """UPDATE jobs SET sent_at = NULL WHERE id IN (
             SELECT id FROM jobs WHERE pool = %s AND state = 'queued' AND sent_at < now() - %s
             FOR UPDATE SKIP LOCKED)""",
        [pool, age],
    )
