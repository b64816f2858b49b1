"""Harnesses in the farm: whether this worker takes them, and one attempt at such a job."""

import logging
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from vkfarm.errors import VkfarmError
from vkfarm.model.device import Device
from vkfarm.sources.harness.schema import ENGINE
from vkfarm.sources.harness.task import HarnessJob
from vkfarm.store import harnesses, jobs
from vkfarm_worker.runners.harness.gpu import with_device
from vkfarm_worker.runners.harness.sandbox import Sandbox, SandboxError
from vkfarm_worker.runners.harness.settings import HarnessSettings

log = logging.getLogger(__name__)

ASK_EVERY = 2.0
Store = Callable[..., Any]
"""Calls a function of the store, given the arguments that follow its connection."""


class _LostError(VkfarmError):
    """The job is no longer this attempt's."""


def offered(device: Device) -> Device:
    """The device as the farm is to know it: with the engine of harnesses, if they are allowed and can be confined."""
    settings = HarnessSettings.read()
    if not settings.allow_harnesses:
        return device
    try:
        with_device(Sandbox(settings), device)
    except SandboxError as error:
        log.error("this worker refuses harnesses: %s", error)
        return device
    return device.model_copy(update={"engines": (*device.engines, ENGINE)})


def answer(device: Device, job: HarnessJob, claim: jobs.Claim, store: Store, lease: timedelta) -> None:
    """Run the job's harness and finish the job, or stop as soon as the job is cancelled or passed on."""
    from vkfarm_worker.runners.harness.running import run_task  # It loads SciPy, which other workers do without.

    if not HarnessSettings.read().allow_harnesses:
        raise VkfarmError(f"{device.host} does not run harnesses")
    asked = time.monotonic()

    def tick() -> None:
        nonlocal asked
        if time.monotonic() - asked > ASK_EVERY:
            asked = time.monotonic()
            if not store(jobs.renew, claim, lease):
                raise _LostError

    try:
        found = run_task(device, job.task, job.comparisons, partial(store, harnesses.archive, claim), tick)
        if not store(harnesses.answer, claim, found):
            raise _LostError
        log.info("run=%d job=%d done", claim.run, claim.id)
    except _LostError:
        log.info("run=%d job=%d was cancelled or passed on", claim.run, claim.id)
