"""These queries count runs and jobs for the metrics."""

from vkfarm.store.database import Connection

_JOBS = """
    SELECT pool, sum(jobs) FILTER (WHERE state = 'queued') AS queued,
           sum(jobs) FILTER (WHERE state = 'running') AS running,
           sum(jobs) FILTER (WHERE state = 'done') AS done,
           sum(jobs) FILTER (WHERE state = 'abandoned') AS abandoned,
           sum(jobs) FILTER (WHERE state = 'cancelled') AS cancelled,
           sum(attempts) AS attempts, extract(epoch FROM sum(busy)) AS busy,
           extract(epoch FROM now() - min(queued_at)) AS oldest
    FROM (SELECT pool, state, jobs, attempts, busy, NULL AS queued_at FROM job_totals
          UNION ALL SELECT pool, state, 1, attempt, NULL, created_at FROM jobs WHERE state = 'queued'
          UNION ALL SELECT pool, state, 1, attempt, NULL, NULL FROM jobs WHERE state = 'running') AS parts
    GROUP BY pool"""
_FOLD = """
    WITH taken AS (DELETE FROM job_totals WHERE ctid = ANY(ARRAY(SELECT ctid FROM job_totals FOR UPDATE SKIP LOCKED))
                   RETURNING *)
    INSERT INTO job_totals SELECT pool, state, sum(jobs), sum(attempts), sum(busy) FROM taken GROUP BY pool, state"""


def runs_by_stage(connection: Connection) -> dict[str, int]:
    return {row["stage"]: row["count"] for row in connection.execute("SELECT stage, count(*) FROM runs GROUP BY stage")}


def jobs_by_pool(connection: Connection) -> dict[str, dict[str, float]]:
    """Return each pool's jobs in each state, its `attempts`, and the seconds `busy` and of the `oldest` wait."""
    return {
        row["pool"]: {name: float(value or 0) for name, value in row.items() if name != "pool"}
        for row in connection.execute(_JOBS)
    }


def fold(connection: Connection) -> None:
    """Leave one row of totals for each pool and state. Each job that ends adds a row."""
    connection.execute(_FOLD)
