"""This module runs the worker's process: a Celery worker for one device, and its heartbeat."""

import logging
import signal
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from celery.exceptions import WorkerTerminate
from celery.signals import setup_logging, worker_ready
from pydantic import Field

from vkfarm.errors import UnavailableError
from vkfarm.model.device import Device
from vkfarm.model.job import Job
from vkfarm.net.broker import MEASURE_TASK, celery_app, queue_name
from vkfarm.net.permits import PermitQueue
from vkfarm.settings import Settings, Variables
from vkfarm.store import schema
from vkfarm.store.database import AccessDeniedError, Connection
from vkfarm.store.fleet import inventory
from vkfarm.store.fleet.worker_database import WorkerDatabase
from vkfarm_worker.attempt import Attempts
from vkfarm_worker.health_check import device_fault
from vkfarm_worker.heartbeat import Heartbeat
from vkfarm_worker.runners.base import Runner

log = logging.getLogger(__name__)


class WorkerSettings(Variables):
    lease: float = Field(default=30.0, ge=1)
    """After this many seconds of silence a worker counts as gone, and its job goes to another."""


class DeviceService:
    """This is a device's part in the farm, apart from the way in which it hears of jobs."""

    def __init__(self, database: WorkerDatabase, redis_url: str, device: Device, runner: Runner[Job]) -> None:
        self._database, self._device = database, device.model_copy(update={"job_kinds": runner.farm_job_kinds()})
        self._lease = timedelta(seconds=WorkerSettings.read().lease)
        _retry_until_reachable(database, schema.require_current)
        self._attempts = Attempts(database, self._device, runner, self._lease, partial(device_fault, runner))
        self.heartbeat = Heartbeat(database, redis_url, self._device, self._attempts, self._lease)

    def join(self) -> None:
        """Register the device, start its heartbeat, and wait until it may take jobs."""
        try:
            _retry_until_reachable(self._database, partial(inventory.register, device=self._device, lease=self._lease))
            self.heartbeat.start()
            log.info("serving %s, %s", self._device.pool.label, self._device.pool.driver)
            self._attempts.wait_until_available()
        except AccessDeniedError as error:
            self.heartbeat.refuse(error)

    def take(self, job: int) -> None:
        try:
            if not self._attempts.take(job):
                self._attempts.wait_until_available()
        except UnavailableError as error:
            log.warning("job=%d is left for another attempt: %s", job, error)
        except AccessDeniedError as error:
            self.heartbeat.refuse(error)


def serve(device: Device, runner: Runner[Job]) -> None:
    settings = Settings.read()
    redis_url = settings.required("redis_url")
    celery = celery_app(redis_url)
    with WorkerDatabase(settings.required("database_url"), PermitQueue(redis_url).permit) as database:
        service = DeviceService(database, redis_url, device, runner)

        @celery.task(name=MEASURE_TASK)  # type: ignore[untyped-decorator]
        def measure_job(job: int) -> None:
            service.take(job)

        def ready(**_: object) -> None:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, _stop_at_once)
            service.join()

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
            service.heartbeat.stop()
        if service.heartbeat.refusal:
            raise service.heartbeat.refusal


def _stop_at_once(*_: object) -> None:
    """Stop without finishing the job, as Celery would. Giving it back is quicker, and loses nothing."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise WorkerTerminate(0)


def _retry_until_reachable(database: WorkerDatabase, action: Callable[[Connection], None]) -> None:
    said = False
    while True:
        try:
            with database.in_turn() as connection:
                return action(connection)
        except UnavailableError as error:
            if not said:
                log.warning("waiting: %s", error)
            said = True
            time.sleep(database.interval(0.2))
