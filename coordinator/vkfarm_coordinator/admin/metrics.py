"""The Prometheus metrics are read from Postgres, so all coordinators give the same, and a restart resets none."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from fastapi import APIRouter, Response
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.registry import Collector

from vkfarm.store.database import Connection, Database
from vkfarm.store.fleet import inventory, totals
from vkfarm_coordinator.context import ContextDependency

router = APIRouter()

_POOL_LABELS = ["pool", "vendor", "name", "driver"]


@router.get("/metrics")
def metrics(context: ContextDependency) -> Response:
    with context.database.transaction() as connection:
        return Response(generate_latest(FleetCollector(connection)), media_type=CONTENT_TYPE_LATEST)


def fold_totals(database: Database) -> bool:
    with database.transaction() as connection:
        totals.fold(connection)
    return False


@dataclass(eq=False)
class FleetCollector(Collector):
    connection: Connection

    def collect(self) -> Iterator[Metric]:
        runs = GaugeMetricFamily("vkfarm_runs", "Runs by stage.", labels=["stage"])
        for stage, count in totals.runs_by_stage(self.connection).items():
            runs.add_metric([stage], count)
        yield runs
        known = inventory.devices(self.connection)
        pools = {
            device.pool.key: [device.pool.key, device.pool.vendor, device.pool.label, device.pool.driver]
            for device in known
        }
        counts = Counter((device.pool.key, device.state) for device in known)
        devices = GaugeMetricFamily("vkfarm_devices", "Devices by state.", labels=[*_POOL_LABELS, "state"])
        for key, labels in pools.items():
            for state in get_args(inventory.DeviceState):
                devices.add_metric([*labels, state], counts[key, state])
        yield devices
        yield from self._jobs(pools)

    def _jobs(self, pools: dict[str, list[str]]) -> list[Metric]:
        jobs = GaugeMetricFamily("vkfarm_jobs", "Jobs by state.", labels=[*_POOL_LABELS, "state"])
        figures: dict[str, GaugeMetricFamily | CounterMetricFamily] = {
            "oldest": GaugeMetricFamily(
                "vkfarm_oldest_queued_job_seconds", "The longest wait now.", labels=_POOL_LABELS
            ),
            "attempts": CounterMetricFamily("vkfarm_job_attempts", "Claims of jobs.", labels=_POOL_LABELS),
            "busy": CounterMetricFamily(
                "vkfarm_job_seconds", "Device time of the finished attempts.", labels=_POOL_LABELS
            ),
        }
        rows = totals.jobs_by_pool(self.connection)
        for key, labels in pools.items():
            row = rows.get(key, {})
            for state in ("queued", "running", "done", "abandoned", "cancelled"):
                jobs.add_metric([*labels, state], row.get(state, 0))
            for column, family in figures.items():
                family.add_metric(labels, row.get(column, 0))
        return [jobs, *figures.values()]
