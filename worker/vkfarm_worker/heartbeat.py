"""The heartbeat keeps a device online and its job's lease fresh."""

import logging
import os
import signal
import threading
import time
from contextlib import suppress
from datetime import timedelta

from redis import RedisError

from vkfarm.errors import VkfarmError
from vkfarm.model.device import Device
from vkfarm.model.heartbeat import Beat
from vkfarm.net import heartbeats
from vkfarm.net.broker import redis_client
from vkfarm.settings import Settings
from vkfarm.store import jobs, schema
from vkfarm.store.database import AccessDeniedError
from vkfarm.store.fleet import inventory
from vkfarm.store.fleet.worker_database import WorkerDatabase
from vkfarm_worker.attempt import Attempts
from vkfarm_worker.devices import calibrations

log = logging.getLogger(__name__)

BEATS = 6
"""A lease holds this many heartbeats."""
REDIS_PATIENCE = 0.4
"""A crowded worker that cannot reach Redis turns to Postgres once it has been silent for this share of its lease."""
RECOUNT_EVERY = 10
"""A crowded worker stores a heartbeat itself, and looks for room, after this many of its database's intervals."""


class Heartbeat(threading.Thread):
    """The heartbeats go to Postgres on a kept connection, and through Redis from a crowded worker."""

    def __init__(
        self, database: WorkerDatabase, redis_url: str, device: Device, attempts: Attempts, lease: timedelta
    ) -> None:
        super().__init__(name="heartbeat", daemon=True)
        self._database, self._device, self._attempts, self._lease = database, device, attempts, lease
        self._home = Settings.read().home
        self._redis = redis_client(redis_url, timeout=lease.total_seconds() / BEATS)
        self._stopping = threading.Event()
        self._last_sent = time.monotonic()
        self._next_recount = time.monotonic() + RECOUNT_EVERY * database.interval(0)
        self._reaches_postgres = True
        self._calibration: object = None
        self.refusal: AccessDeniedError | None = None

    def run(self) -> None:
        complaint = ""
        while not self._stopping.wait(self._lease.total_seconds() / BEATS):
            try:
                self._beat()
                complaint = ""
            except AccessDeniedError as error:
                self.refuse(error)
                return
            except Exception as error:
                if complaint != (complaint := str(error)):
                    log.warning("no heartbeat: %s", error)

    def refuse(self, error: AccessDeniedError) -> None:
        """End the worker, from any thread."""
        self.refusal = error
        os.kill(os.getpid(), signal.SIGTERM)

    def stop(self) -> None:
        self._stopping.set()
        if self.is_alive():
            self.join()
            if not (self._database.is_crowded and self._post(timedelta())):
                with suppress(VkfarmError), self._database.statements() as connection:
                    inventory.report_in(connection, self._device, timedelta())

    def _beat(self) -> None:
        if not self._database.is_crowded:
            self._store(self._reaches_redis())
            return
        # An idle device that could claim no job falls silent, so that no run waits for it.
        if self._attempts.claim or self._reaches_postgres:
            self._relay()
        if time.monotonic() >= self._next_recount:
            self._recount()

    def _relay(self) -> None:
        if not self._post(self._lease):
            if time.monotonic() - self._last_sent < REDIS_PATIENCE * self._lease.total_seconds():
                return
            self._store(reaches_redis=False)
        self._last_sent = time.monotonic()

    def _recount(self) -> None:
        """Store a heartbeat, and look for room. A failure waits an interval, so that no fleet rushes in together."""
        interval = self._database.interval(0)
        self._reaches_postgres, self._next_recount = False, time.monotonic() + interval
        self._database.recount()
        self._store(self._reaches_redis())
        self._reaches_postgres, self._next_recount = True, time.monotonic() + RECOUNT_EVERY * interval

    def _store(self, reaches_redis: bool) -> None:
        calibration = calibrations.load(self._home, self._device)
        with self._database.statements() as connection:
            if claim := self._attempts.claim:
                jobs.renew(connection, claim, self._lease)
            inventory.report_in(connection, self._device, self._lease, reaches_redis)
            if calibration and calibration != self._calibration:
                inventory.store_calibration(connection, self._device, calibration)
                self._calibration = calibration

    def _post(self, lease: timedelta) -> bool:
        """Leave a heartbeat in Redis, and return whether that worked."""
        claim = self._attempts.claim
        job, attempt = (claim.id, claim.attempt) if claim else (None, None)
        beat = Beat(device=self._device.key, lease=lease, migration=schema.newest(), job=job, attempt=attempt)
        try:
            heartbeats.post(self._redis, self._database.role, beat)
        except RedisError:
            return False
        return True

    def _reaches_redis(self) -> bool:
        """Return whether Redis answers, which a device that has a job need not ask."""
        try:
            return self._attempts.claim is not None or bool(self._redis.ping())
        except RedisError:
            return False
