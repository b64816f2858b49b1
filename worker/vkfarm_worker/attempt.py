"""An attempt claims a job, runs what is still unanswered, and delivers the results to the database."""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Concatenate, ParamSpec, TypeVar

from pydantic import ValidationError

from vkfarm.errors import UnavailableError, VkfarmError
from vkfarm.model.device import Device
from vkfarm.model.job import Job
from vkfarm.model.result import Result
from vkfarm.sources.jobs import read_job
from vkfarm.store import jobs, results
from vkfarm.store.database import AccessDeniedError, Connection
from vkfarm.store.fleet import inventory
from vkfarm.store.fleet.worker_database import WorkerDatabase
from vkfarm_worker.devices.locks import device_lock
from vkfarm_worker.runners.base import Runner

log = logging.getLogger(__name__)
T = TypeVar("T")
P = ParamSpec("P")

MAX_SUSPECTS = 5
"""The device gets a health check once this many results that may be its fault have been held back."""
AVAILABILITY_POLL = 1.0
CANCELLATION_POLL = 2.0
CANCELLATION_PATIENCE = 0.1
"""A runner waits this many seconds to hear whether its job is still wanted, and gets a later answer at a later call."""


class _DeviceFaultError(VkfarmError):
    """The device failed its health check."""


class _JobLostError(VkfarmError):
    """The job was cancelled, or has passed to another attempt."""


@dataclass(frozen=True)
class _RetryingStore:
    """This calls the store's functions, and waits for an unreachable database for as long as a lease lasts."""

    database: WorkerDatabase
    lease: timedelta

    def __call__(self, action: Callable[Concatenate[Connection, P], T], *arguments: P.args, **named: P.kwargs) -> T:
        deadline = None
        while True:
            try:
                with self.database.in_turn() as connection:
                    return action(connection, *arguments, **named)
            except UnavailableError:
                deadline = deadline or time.monotonic() + self.lease.total_seconds()
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)


class _FarmContext:
    """This is the `JobContext` of a claimed job. `modules` holds those of an earlier job, which often suffice."""

    def __init__(self, store: _RetryingStore, claim: jobs.Claim, modules: dict[str, bytes]) -> None:
        self._store, self._claim, self._modules = store, claim, modules
        self._polled, self._is_lost = time.monotonic(), False
        self._progress = self._stored_progress = ""

    def fetch_modules(self, digests: Collection[str]) -> Mapping[str, bytes]:
        if not self._modules.keys() >= set(digests):
            self._modules.clear()
            self._modules.update(self._store(jobs.claimed_modules, self._claim))
        return self._modules

    def fetch_archive(self, digest: str) -> bytes:
        return self._store(jobs.claimed_archive, self._claim, digest)

    def report(self, text: str) -> None:
        """Log the text. The next poll stores it, so a report costs no connection and no wait."""
        log.info("%s", text)
        self._progress = text

    def raise_if_cancelled(self) -> None:
        """Ask in the background: the caller enforces a program's limits, and a permit may be long in coming."""
        if time.monotonic() - self._polled > self._store.database.interval(CANCELLATION_POLL):
            self._polled = math.inf
            poll = threading.Thread(target=self._poll, name="cancellation", daemon=True)
            poll.start()
            poll.join(CANCELLATION_PATIENCE)
        if self._is_lost:
            raise _JobLostError

    def _poll(self) -> None:
        with suppress(VkfarmError):  # The heartbeat reports an outage, and ends a worker that is refused.
            self._is_lost = not self._store(jobs.renew, self._claim, self._store.lease)
            if (text := self._progress) != self._stored_progress:
                self._store(jobs.set_progress, self._claim, text)
                self._stored_progress = text
        self._polled = time.monotonic()


class Attempts:
    """This takes one device's jobs, one at a time. `health_check` returns what is wrong with the device, if any."""

    def __init__(
        self,
        database: WorkerDatabase,
        device: Device,
        runner: Runner[Job],
        lease: timedelta,
        health_check: Callable[[], str] = str,
    ) -> None:
        self._database, self._device, self._runner, self._lease = database, device, runner, lease
        self._health_check = health_check
        self._store = _RetryingStore(database, lease)
        self._modules: dict[str, bytes] = {}
        self.claim: jobs.Claim | None = None
        """This is the job in progress, whose lease the heartbeat renews."""

    def take(self, job: int) -> bool:
        """Make one attempt at a job. Return False if it could not be claimed, or failed."""
        with device_lock(self._device):
            claimed = self._store(jobs.claim, job, self._device, self._lease)
            if claimed is None:
                return False
            claim, payload = claimed
            self.claim = claim
            try:
                self._run(claim, payload)
            except _JobLostError:
                log.info("run=%d job=%d was cancelled or passed on", claim.run, claim.id)
            except AccessDeniedError:
                raise
            except Exception as error:
                self._fail(claim, error)
                return False
            except BaseException:
                with suppress(VkfarmError), self._database.statements() as connection:
                    jobs.give_back(connection, claim)
                raise
            finally:
                self.claim = None
        return True

    def wait_until_available(self) -> None:
        """Wait while the device is drained or out of service. It returns to service by passing a health check."""
        next_check = time.monotonic() + self._lease.total_seconds()
        while True:
            with suppress(UnavailableError):
                availability = self._store(inventory.availability, self._device)
                if not (availability.drained or availability.fault):
                    return
                if not availability.drained and time.monotonic() > next_check:
                    with device_lock(self._device):
                        fault = self._health_check()
                    self._store(inventory.set_fault, self._device, fault)
                    log.info("health check: %s", fault or "the device is back in service")
                    next_check = time.monotonic() + 2 * self._lease.total_seconds()
            time.sleep(self._database.interval(AVAILABILITY_POLL))

    def _run(self, claim: jobs.Claim, payload: dict[str, Any]) -> None:
        log.info("run=%d job=%d attempt %d starts", claim.run, claim.id, claim.attempt)
        job = _read(payload)
        if job.kind not in self._device.job_kinds:  # The database checks this too, but consent is the worker's to give.
            raise VkfarmError(f"{self._device.host} does not take {job.kind} jobs")
        if claim.attempt > 1:
            job = job.without(self._store(jobs.answered, claim))
        with closing(self._runner.run(job, _FarmContext(self._store, claim, self._modules))) as measured:
            self._deliver(claim, set(job.benchmarks), self._trusted(job, measured))
        log.info("run=%d job=%d done", claim.run, claim.id)

    def _deliver(self, claim: jobs.Claim, owed: set[str], measured: Iterator[Result]) -> None:
        """Store the results as they come, though an interval apart, so that another attempt can resume the job.

        A job that does not name the benchmarks that it owes cannot be resumed, and delivers all or nothing.
        """

        def deliver(last: bool) -> None:
            if not self._store(results.deliver, claim, *held, last=last):
                raise _JobLostError
            held.clear()

        held: list[Result] = []
        if not owed:
            held += measured
            return deliver(last=True)
        delivered = time.monotonic()
        try:
            for result in measured:
                held.append(result)
                owed.discard(result.benchmark)
                if not owed or time.monotonic() - delivered >= self._database.interval(0):
                    deliver(last=not owed)
                    delivered = time.monotonic()
            if owed:
                deliver(last=True)
        except BaseException as error:
            # What has been measured outlasts a failure or a stop. A worker that is told to stop waits for no permit.
            connected = self._database.in_turn if isinstance(error, Exception) else self._database.statements
            if held and not isinstance(error, UnavailableError):
                with suppress(VkfarmError), connected() as connection:
                    results.deliver(connection, claim, *held, last=not owed)
            raise

    def _trusted(self, job: Job, measured: Iterator[Result]) -> Iterator[Result]:
        """Yield the results, but blame a kernel only once the device has shown that it can run a correct one."""
        suspects: list[Result] = []
        for result in measured:
            if not self._runner.is_suspect(job, result):
                yield result
                continue
            suspects.append(result)
            if len(suspects) == MAX_SUSPECTS:
                yield from self._after_health_check(suspects)
                suspects = []
        yield from self._after_health_check(suspects)

    def _after_health_check(self, suspects: list[Result]) -> list[Result]:
        if suspects and (fault := self._health_check()):
            raise _DeviceFaultError(fault)
        return suspects

    def _fail(self, claim: jobs.Claim, error: Exception) -> None:
        expected = isinstance(error, VkfarmError)
        cause = str(error) if expected else f"{type(error).__name__}: {error}"
        log.error("run=%d job=%d failed: %s", claim.run, claim.id, cause, exc_info=not expected)
        fault = cause if isinstance(error, _DeviceFaultError) else "" if expected else self._health_check()
        if fault:
            log.error("the device is out of service until it passes a health check")
            self._store(inventory.set_fault, self._device, fault)
        self._store(jobs.fail, claim, cause)


def _read(payload: dict[str, Any]) -> Job:
    try:
        return read_job(payload)
    except ValidationError:
        raise VkfarmError("this worker cannot read the job: give it the coordinator's version of vkfarm") from None
