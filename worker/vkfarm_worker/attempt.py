"""One attempt at one job: claim it, measure what is still unanswered, and store each result as it comes."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from datetime import timedelta
from typing import Any, Concatenate, ParamSpec, TypeVar

from pydantic import ValidationError

from vkfarm.errors import UnavailableError, VkfarmError
from vkfarm.model.device import Device
from vkfarm.model.result import Result
from vkfarm.sources.harness.task import HarnessJob
from vkfarm.sources.jobs import AnyJob, read_job
from vkfarm.store import jobs, results
from vkfarm.store.database import AccessDeniedError, Connection, Database
from vkfarm.store.fleet import inventory
from vkfarm_worker.devices.health_check import Measure, is_suspect
from vkfarm_worker.devices.locks import device_lock
from vkfarm_worker.runners.harness import runner

log = logging.getLogger(__name__)
T = TypeVar("T")
P = ParamSpec("P")

SUSPECTS = 5
"""So many results that may be the device's fault are held back before it gets a check-up."""
RESTING_POLL = 1.0


class _DeviceFaultError(VkfarmError):
    pass


class Attempts:
    """Takes one device's jobs, one at a time. `health_check` says what is wrong with the device, if anything."""

    def __init__(
        self,
        database: Database,
        device: Device,
        measure: Measure,
        lease: timedelta,
        health_check: Callable[[], str] = str,
    ) -> None:
        self._database, self._device, self._measure, self._lease = database, device, measure, lease
        self._health_check = health_check
        self._modules: dict[str, bytes] = {}
        self.claim: jobs.Claim | None = None
        """The job in hand, whose lease the heartbeat renews."""

    def take(self, job: int) -> bool:
        """False if the job was not to be had, or failed."""
        with device_lock(self._device):
            claimed = self._store(jobs.claim, job, self._device, self._lease)
            if claimed is None:
                return False
            claim, payload = claimed
            self.claim = claim
            try:
                self._work(claim, payload)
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

    def rest(self) -> None:
        """Wait while the device is drained or out of service. It returns to service by passing a check-up."""
        next_health_check = time.monotonic() + self._lease.total_seconds()
        while True:
            with suppress(UnavailableError):
                standing = self._store(inventory.availability, self._device)
                if not (standing.drained or standing.fault):
                    return
                if not standing.drained and time.monotonic() > next_health_check:
                    with device_lock(self._device):
                        fault = self._health_check()
                    self._store(inventory.set_fault, self._device, fault)
                    log.info("check-up: %s", fault or "the device is back in service")
                    next_health_check = time.monotonic() + 2 * self._lease.total_seconds()
            time.sleep(RESTING_POLL)

    def _work(self, claim: jobs.Claim, payload: dict[str, Any]) -> None:
        log.info("run=%d job=%d attempt %d starts", claim.run, claim.id, claim.attempt)
        job = _read(payload)
        if isinstance(job, HarnessJob):
            runner.answer(self._device, job, claim, self._store, self._lease)
            return
        if claim.attempt > 1:
            job = job.without(self._store(jobs.answered, claim))
        if not job.modules <= self._modules.keys():
            self._modules = self._store(jobs.claimed_modules, claim)
        owed, last = set(job.benchmarks), False
        with closing(self._measure(job, self._modules)) as measured:
            for result in self._vouched(measured):
                last = owed == {result.benchmark}
                if not self._store(results.deliver, claim, result, last=last):
                    log.info("run=%d job=%d was cancelled or passed on", claim.run, claim.id)
                    return
                owed.discard(result.benchmark)
        if not last:
            self._store(jobs.finish, claim)
        log.info("run=%d job=%d done", claim.run, claim.id)

    def _vouched(self, measured: Iterator[Result]) -> Iterator[Result]:
        """A kernel is blamed only once the device has shown that it can still run a sound one."""
        suspects: list[Result] = []
        for result in measured:
            if not is_suspect(result):
                yield result
                continue
            suspects.append(result)
            if len(suspects) == SUSPECTS:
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
            log.error("the device is out of service until it passes a check-up")
            self._store(inventory.set_fault, self._device, fault)
        self._store(jobs.fail, claim, cause)

    def _store(self, action: Callable[Concatenate[Connection, P], T], *arguments: P.args, **named: P.kwargs) -> T:
        """Wait out a database that is away, for as long as a lease lasts."""
        deadline = time.monotonic() + self._lease.total_seconds()
        while True:
            try:
                with self._database.statements() as connection:
                    return action(connection, *arguments, **named)
            except UnavailableError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)


def _read(payload: dict[str, Any]) -> AnyJob:
    try:
        return read_job(payload)
    except ValidationError:
        raise VkfarmError("this worker cannot read the job: give it the coordinator's version of vkfarm") from None
