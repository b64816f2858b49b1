"""The heartbeat keeps a device online and its job's lease fresh."""

import logging
import os
import signal
import threading
from contextlib import suppress
from datetime import timedelta

from redis import RedisError

from vkfarm.errors import VkfarmError
from vkfarm.model.device import Device
from vkfarm.net.broker import redis_client
from vkfarm.settings import Settings
from vkfarm.store import jobs
from vkfarm.store.database import AccessDeniedError
from vkfarm.store.fleet import inventory
from vkfarm.store.fleet.worker_database import WorkerDatabase
from vkfarm_worker.attempt import Attempts
from vkfarm_worker.devices import calibrations

log = logging.getLogger(__name__)

BEATS = 6
FEWEST_BEATS = 3
"""A lease holds so many beats. There are fewer where each must open a connection, unless the last one failed."""


class Heartbeat(threading.Thread):
    def __init__(self, database: WorkerDatabase, device: Device, attempts: Attempts, lease: timedelta) -> None:
        super().__init__(name="heartbeat", daemon=True)
        self._database, self._device, self._attempts, self._lease = database, device, attempts, lease
        settings = Settings.read()
        self._home = settings.home
        self._redis = redis_client(settings.required("redis_url"), timeout=lease.total_seconds() / 6)
        self._stopping = threading.Event()
        self._calibration: object = None
        self.refusal: AccessDeniedError | None = None

    def run(self) -> None:
        complaint = ""
        while True:
            try:
                self._beat()
                complaint = ""
            except AccessDeniedError as error:
                return self.refuse(error)
            except Exception as error:
                if complaint != (complaint := str(error)):
                    log.warning("no heartbeat: %s", error)
            beats = FEWEST_BEATS if self._database.is_crowded and not complaint else BEATS
            if self._stopping.wait(self._lease.total_seconds() / beats):
                return None

    def refuse(self, error: AccessDeniedError) -> None:
        """End the worker, from any thread."""
        self.refusal = error
        os.kill(os.getpid(), signal.SIGTERM)

    def stop(self) -> None:
        self._stopping.set()
        if self.is_alive():
            self.join()
            with suppress(VkfarmError), self._database.statements() as connection:
                inventory.report_in(connection, self._device, timedelta())

    def _beat(self) -> None:
        reachable = self._attempts.claim is not None or self._reaches_redis()
        calibration = calibrations.load(self._home, self._device)
        with self._database.statements() as connection:
            if claim := self._attempts.claim:
                jobs.renew(connection, claim, self._lease)
            inventory.report_in(connection, self._device, self._lease, reachable)
            if calibration and calibration != self._calibration:
                inventory.store_calibration(connection, self._device, calibration)
                self._calibration = calibration

    def _reaches_redis(self) -> bool:
        try:
            return bool(self._redis.ping())
        except RedisError:
            return False
