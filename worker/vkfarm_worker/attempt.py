"""One attempt at one job: claim it, measure what is still unanswered, and store each result as it comes."""

import logging
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from datetime import timedelta
from typing import Any, TypeVar

from pydantic import ValidationError

from vkfarm.device import Device
from vkfarm.errors import UnavailableError, VkfarmError
from vkfarm.measurement import Job
from vkfarm.result import Result
from vkfarm.store import jobs, results
from vkfarm.store.database import Connection, Database
from vkfarm_worker.locks import device_lock

log = logging.getLogger(__name__)
T = TypeVar("T")
Measure = Callable[[Job, Mapping[str, bytes]], Generator[Result, None, None]]


class Attempts:
    """Takes one device's jobs, one at a time."""

    def __init__(self, database: Database, device: Device, measure: Measure, lease: timedelta) -> None:
        self._database, self._device, self._measure, self._lease = database, device, measure, lease
        self.claim: jobs.Claim | None = None
        """The job in hand, whose lease the heartbeat renews."""

    def take(self, job: int) -> None:
        with device_lock(self._device):
            claimed = self._store(lambda connection: jobs.claim(connection, job, self._device, self._lease))
            if claimed is None:
                return
            claim, payload = claimed
            self.claim = claim
            try:
                self._work(claim, payload)
            except Exception as error:
                cause = str(error) if isinstance(error, VkfarmError) else f"{type(error).__name__}: {error}"
                log.error(
                    "run=%d job=%d failed: %s", claim.run, job, cause, exc_info=not isinstance(error, VkfarmError)
                )
                self._store(lambda connection: jobs.fail(connection, claim, cause))
            except BaseException:
                with self._database.transaction() as connection:
                    jobs.give_back(connection, claim)
                raise
            finally:
                self.claim = None

    def _work(self, claim: jobs.Claim, payload: dict[str, Any]) -> None:
        log.info("run=%d job=%d attempt %d starts", claim.run, claim.id, claim.attempt)
        job, modules = self._store(lambda connection: _remainder(connection, claim, _read(payload)))
        with closing(self._measure(job, modules)) as measured:
            for result in measured:
                if not self._append(claim, result):
                    log.info("run=%d job=%d was cancelled or passed on", claim.run, claim.id)
                    return
        self._store(lambda connection: jobs.finish(connection, claim))
        log.info("run=%d job=%d done", claim.run, claim.id)

    def _append(self, claim: jobs.Claim, result: Result) -> bool:
        def write(connection: Connection) -> bool:
            held = jobs.renew(connection, claim, self._lease)
            if held:
                results.append(connection, claim.run, claim.pool, result, claim)
            return held

        return self._store(write)

    def _store(self, action: Callable[[Connection], T]) -> T:
        """Wait out a database that is away, for as long as a lease lasts."""
        deadline = time.monotonic() + self._lease.total_seconds()
        while True:
            try:
                with self._database.transaction() as connection:
                    return action(connection)
            except UnavailableError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)


def _read(payload: dict[str, Any]) -> Job:
    try:
        return Job.model_validate(payload)
    except ValidationError:
        raise VkfarmError(f"this worker cannot read jobs of version {payload['version']}: upgrade it") from None


def _remainder(connection: Connection, claim: jobs.Claim, job: Job) -> tuple[Job, dict[str, bytes]]:
    if claim.attempt > 1:
        job = job.without(results.answered(connection, claim.run, claim.pool, job.benchmarks))
    return job, jobs.modules(connection, job.modules)
