"""Prometheus metrics. They are read from Postgres, so every coordinator gives the same, and a restart resets none."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from fastapi import APIRouter, Response
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.registry import Collector

from vkfarm.store import fleet
from vkfarm.store.database import Connection
from vkfarm_coordinator.context import Farm

router = APIRouter()

_JOBS = """
    SELECT pool, count(*) FILTER (WHERE state = 'queued') AS queued,
           count(*) FILTER (WHERE state = 'running') AS running,
           count(*) FILTER (WHERE state = 'done') AS done,
           count(*) FILTER (WHERE state = 'abandoned') AS abandoned,
           count(*) FILTER (WHERE state = 'cancelled') AS cancelled,
           sum(attempt) AS attempts,
           extract(epoch FROM sum(finished_at - started_at)) AS busy,
           extract(epoch FROM now() - min(created_at) FILTER (WHERE state = 'queued')) AS oldest
    FROM jobs GROUP BY pool"""
_POOL = ["pool", "vendor", "name", "driver"]


@router.get("/metrics")
def metrics(farm: Farm) -> Response:
    with farm.database.transaction() as connection:
        return Response(generate_latest(_Fleet(connection)), media_type=CONTENT_TYPE_LATEST)


@dataclass(eq=False)
class _Fleet(Collector):
    connection: Connection

    def collect(self) -> Iterator[Metric]:
        runs = GaugeMetricFamily("vkfarm_runs", "Runs by stage.", labels=["stage"])
        for row in self.connection.execute("SELECT stage, count(*) FROM runs GROUP BY stage"):
            runs.add_metric([row["stage"]], row["count"])
        yield runs
        known = fleet.devices(self.connection)
        pools = {each.pool.key: [each.pool.key, each.pool.vendor, each.pool.label, each.pool.driver] for each in known}
        counts = Counter((each.pool.key, each.state) for each in known)
        devices = GaugeMetricFamily("vkfarm_devices", "Devices by state.", labels=[*_POOL, "state"])
        for key, labels in pools.items():
            for state in get_args(fleet.DeviceState):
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
                jobs.add_metric([*labels, state], row.get(state, 0))
            for column, family in figures.items():
                family.add_metric(labels, float(row.get(column) or 0))
        return [jobs, *figures.values()]
