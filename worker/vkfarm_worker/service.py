"""The worker as a process: a Celery worker for one device, and its heartbeat."""

import logging
import signal
import threading
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from celery.exceptions import WorkerTerminate
from celery.signals import setup_logging, worker_ready
from pydantic import Field

from vkfarm.broker import MEASURE_TASK, celery_app, queue_name
from vkfarm.device import Device
from vkfarm.errors import UnavailableError
from vkfarm.settings import Settings, Variables
from vkfarm.store import fleet, jobs, schema
from vkfarm.store.database import Database
from vkfarm_worker import calibrations
from vkfarm_worker.attempt import Attempts, Measure

log = logging.getLogger(__name__)


class WorkerSettings(Variables):
    lease: float = Field(default=30.0, ge=1)
    """Seconds of silence after which a worker counts as gone, and its job goes to another."""


def serve(device: Device, measure: Measure) -> None:
    settings = Settings.read()
    lease = timedelta(seconds=WorkerSettings.read().lease)
    celery = celery_app(settings.required("redis_url"))
    with Database(settings.required("database_url"), connections=2) as database:
        _wait_for_schema(database)
        attempts = Attempts(database, device, measure, lease)
        heartbeat = _Heartbeat(database, device, attempts, lease, settings.home)

        @celery.task(name=MEASURE_TASK)  # type: ignore[untyped-decorator]
        def measure_job(job: int) -> None:
            try:
                attempts.take(job)
            except UnavailableError as error:
                log.warning("job=%d is left for another attempt: %s", job, error)

        def ready(**_: object) -> None:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, _stop_at_once)
            heartbeat.start()
            log.info("serving %s, %s", device.pool.label, device.pool.driver)

        setup_logging.connect(lambda **_: None, weak=False)
        worker_ready.connect(ready, weak=False)
        # The solo pool is enough: the measuring child has its own time limits, and the heartbeat its own thread.
        worker = celery.Worker(
            hostname=f"{device.key}@{device.host}",
            queues=[queue_name(device.pool.key)],
            pool="solo",
            concurrency=1,
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        try:
            worker.start()
        finally:
            heartbeat.stop()


def _stop_at_once(*_: object) -> None:
    """Celery would finish the job first. Giving it back is quicker, and loses nothing."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise WorkerTerminate(0)


def _wait_for_schema(database: Database) -> None:
    said = False
    while True:
        try:
            with database.transaction() as connection:
                return schema.require_current(connection)
        except UnavailableError as error:
            if not said:
                log.warning("waiting: %s", error)
            said = True
            time.sleep(0.2)


class _Heartbeat(threading.Thread):
    """Keeps the device online and its job's lease fresh."""

    def __init__(self, database: Database, device: Device, attempts: Attempts, lease: timedelta, home: Path) -> None:
        super().__init__(name="heartbeat", daemon=True)
        self._database, self._device, self._attempts, self._lease, self._home = database, device, attempts, lease, home
        self._stopping = threading.Event()
        self._calibration: object = None

    def start(self) -> None:
        with self._database.transaction() as connection:
            fleet.register(connection, self._device, self._lease)
        super().start()

    def run(self) -> None:
        while True:
            try:
                self._beat()
            except Exception as error:
                log.warning("no heartbeat: %s", error)
            if self._stopping.wait(self._lease.total_seconds() / 6):
                return

    def stop(self) -> None:
        self._stopping.set()
        if self.is_alive():
            self.join()
            with suppress(UnavailableError), self._database.transaction() as connection:
                fleet.report_in(connection, self._device, timedelta())

    def _beat(self) -> None:
        with self._database.transaction() as connection:
            fleet.report_in(connection, self._device, self._lease)
            if claim := self._attempts.claim:
                jobs.renew(connection, claim, self._lease)
        calibration = calibrations.load(self._home, self._device)
        if calibration and calibration != self._calibration:
            with self._database.transaction() as connection:
                fleet.store_calibration(connection, self._device, calibration)
            self._calibration = calibration
