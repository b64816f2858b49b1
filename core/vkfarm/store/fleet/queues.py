"""These queries show each pool's queue, and how long it will take."""

from dataclasses import dataclass

from psycopg.rows import class_row

from vkfarm.store.database import Connection

JOBS = 50
"""A pool's pace is the mean of its last this many jobs."""


@dataclass(frozen=True)
class Queue:
    pool: str
    queued: int
    running: int
    online: int
    pace: float | None
    """A job takes this many seconds."""

    @property
    def wait(self) -> float | None:
        """Return the seconds until the queue is empty, if they can be told. A running job counts as half done."""
        if not self.online or (self.pace is None and self.queued + self.running):
            return None
        return (self.queued + self.running / 2) * (self.pace or 0) / self.online


def queues(connection: Connection) -> dict[str, Queue]:
    with connection.cursor(row_factory=class_row(Queue)) as cursor:
        cursor.execute(
            """SELECT pool, count(*) FILTER (WHERE online_until > now()) AS online,
                      (SELECT count(*) FROM jobs WHERE pool = devices.pool AND state = 'queued') AS queued,
                      (SELECT count(*) FROM jobs WHERE pool = devices.pool AND state = 'running') AS running,
                      (SELECT extract(epoch FROM avg(took))::float FROM (
                           SELECT finished_at - started_at AS took FROM jobs
                           WHERE pool = devices.pool AND state = 'done'
                           ORDER BY finished_at DESC LIMIT %s) AS lately) AS pace
               FROM devices GROUP BY pool""",
            [JOBS],
        )
        return {queue.pool: queue for queue in cursor}


def work_in_hand(connection: Connection) -> dict[str, int]:
    """Return the run on which each busy device is working."""
    return {
        row["device"]: row["run"] for row in connection.execute("SELECT device, run FROM jobs WHERE state = 'running'")
    }


def replaced(connection: Connection) -> set[str]:
    """Return the devices whose hardware now has another driver."""
    return {row["device"] for row in connection.execute("SELECT device FROM arrivals WHERE replaced_at IS NOT NULL")}
