"""Prometheus metrics. They are read from Postgres, so every coordinator gives the same, and a restart resets none."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from fastapi import APIRouter, Response
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.registry import Collector

from vkfarm.store.database import Connection, Database
from vkfarm.store.fleet import inventory
from vkfarm_coordinator.context import ContextDependency

router = APIRouter()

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
_POOL = ["pool", "vendor", "name", "driver"]


@router.get("/metrics")
def metrics(context: ContextDependency) -> Response:
    with context.database.transaction() as connection:
        return Response(generate_latest(_Fleet(connection)), media_type=CONTENT_TYPE_LATEST)


def fold_totals(database: Database) -> bool:
    """Each job that ends adds a row to the totals. This leaves one for each pool and state."""
    with database.transaction() as connection:
        connection.execute(_FOLD)
    return False


@dataclass(eq=False)
class _Fleet(Collector):
    connection: Connection

    def collect(self) -> Iterator[Metric]:
        runs = GaugeMetricFamily("vkfarm_runs", "Runs by stage.", labels=["stage"])
        for row in self.connection.execute("SELECT stage, count(*) FROM runs GROUP BY stage"):
            runs.add_metric([row["stage"]], row["count"])
        yield runs
        known = inventory.devices(self.connection)
        pools = {each.pool.key: [each.pool.key, each.pool.vendor, each.pool.label, each.pool.driver] for each in known}
        counts = Counter((each.pool.key, each.state) for each in known)
        devices = GaugeMetricFamily("vkfarm_devices", "Devices by state.", labels=[*_POOL, "state"])
        for key, labels in pools.items():
            for state in get_args(inventory.DeviceState):
                devices.add_metric([*labels, state], counts[key, state])
        yield devices
        yield from self._jobs(pools)

    def _jobs(self, pools: dict[str, list[str]]) -> list[Metric]:
        jobs = GaugeMetricFamily("vkfarm_jobs", "Jobs by state.", labels=[*_POOL, "state"])
        figures: dict[str, GaugeMetricFamily | CounterMetricFamily] = {
            "oldest": GaugeMetricFamily("vkfarm_oldest_queued_job_seconds", "The longest wait now.", labels=_POOL),
            "attempts": CounterMetricFamily("vkfarm_job_attempts", "Claims of jobs.", labels=_POOL),
            "busy": CounterMetricFamily("vkfarm_job_seconds", "Device time of the finished attempts.", labels=_POOL),
        }
        rows = {row["pool"]: row for row in self.connection.execute(_JOBS)}
        for key, labels in pools.items():
            row = rows.get(key, {})
            for state in ("queued", "running", "done", "abandoned", "cancelled"):
                jobs.add_metric([*labels, state], float(row.get(state) or 0))
            for column, family in figures.items():
                family.add_metric(labels, float(row.get(column) or 0))
        return [jobs, *figures.values()]
