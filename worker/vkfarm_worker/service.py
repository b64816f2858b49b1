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
from vkfarm.settings import Settings, Variables
from vkfarm.store import schema
from vkfarm.store.database import AccessDeniedError, Connection, Database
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


def serve(device: Device, runner: Runner[Job]) -> None:
    device, settings = device.model_copy(update={"job_kinds": runner.farm_job_kinds()}), Settings.read()
    lease = timedelta(seconds=WorkerSettings.read().lease)
    celery = celery_app(settings.required("redis_url"))
    with WorkerDatabase(settings.required("database_url")) as database:
        _retry_until_reachable(database, schema.require_current)
        attempts = Attempts(database, device, runner, lease, partial(device_fault, runner))
        heartbeat = Heartbeat(database, device, attempts, lease)

        @celery.task(name=MEASURE_TASK)  # type: ignore[untyped-decorator]
        def measure_job(job: int) -> None:
            try:
                if not attempts.take(job):
                    attempts.wait_until_available()
            except UnavailableError as error:
                log.warning("job=%d is left for another attempt: %s", job, error)
            except AccessDeniedError as error:
                heartbeat.refuse(error)

        def ready(**_: object) -> None:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, _stop_at_once)
            try:
                _retry_until_reachable(database, partial(inventory.register, device=device, lease=lease))
                heartbeat.start()
                log.info("serving %s, %s", device.pool.label, device.pool.driver)
                attempts.wait_until_available()
            except AccessDeniedError as error:
                heartbeat.refuse(error)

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
        if heartbeat.refusal:
            raise heartbeat.refusal


def _stop_at_once(*_: object) -> None:
    """Stop without finishing the job, as Celery would. Giving it back is quicker, and loses nothing."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise WorkerTerminate(0)


def _retry_until_reachable(database: Database, action: Callable[[Connection], None]) -> None:
    said = False
    while True:
        try:
            with database.statements() as connection:
                return action(connection)
        except UnavailableError as error:
            if not said:
                log.warning("waiting: %s", error)
            said = True
            time.sleep(0.2)
