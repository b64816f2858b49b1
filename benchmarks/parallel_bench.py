"""Plans are checked and timed by the code behind `vkfarm bench`, but many are checked at once.

A check is mostly work for the host: compiling, and computing references. Every process is idle while one plan is timed.
"""

import multiprocessing
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from vkfarm.errors import VkfarmError
from vkfarm.model.device import Device
from vkfarm.sources.suite.planner import CompiledPlan
from vkfarm_worker.devices.environment import ONE_THREAD
from vkfarm_worker.runners.shader.messages import (
    Checked,
    CheckRequest,
    ChildFaultError,
    Pace,
    Sampled,
    SampleRequest,
)
from vkfarm_worker.runners.shader.parent.measurer import ALLOWANCE
from vkfarm_worker.runners.shader.progress import ChildProgress

REPLICATES = 3


class ParallelBench(ExitStack):
    """The caller holds `device_lock`."""

    def __init__(self, device: Device, processes: int) -> None:
        super().__init__()
        os.environ.update(ONE_THREAD)
        context = multiprocessing.get_context("spawn")
        self._processes = [self.enter_context(ProcessPoolExecutor(1, context)) for _ in range(processes)]
        for opening in [process.submit(_open, device) for process in self._processes]:
            opening.result()

    def measure(self, plans: Sequence[CompiledPlan]) -> Iterator[Future[Sampled]]:
        """Yield each plan's times, or its error. The device is idle while the caller has an answer."""
        for first in range(0, len(plans), len(self._processes)):
            wave = list(zip(self._processes, plans[first:], strict=False))
            checks = [process.submit(_check, planned) for process, planned in wave]
            wait(checks)
            for (process, planned), check in zip(wave, checks, strict=True):
                # A part of the check compares times, which the other checks may disturb.
                sampling = process.submit(_sample, planned, None if check.exception() else check.result())
                wait([sampling])
                yield sampling


_server: Any = None


def _open(device: Device) -> None:
    """Open the device. The server is imported late, once the device's environment is set."""
    global _server
    os.environ.update(device.environment)
    from vkfarm_worker.runners.shader.child.server import RequestServer

    with tempfile.NamedTemporaryFile() as file:
        _server = RequestServer(device, ChildProgress(Path(file.name)))
    _server.open()


def _check(planned: CompiledPlan) -> Checked:
    with _faults():
        checked: Checked = _server.serve(CheckRequest(plans=(planned.plan,), modules=planned.modules, engine="vulkan"))
    if checked.carried_state:
        raise VkfarmError(checked.carried_state)
    return checked


def _sample(planned: CompiledPlan, checked: Checked | None) -> Sampled:
    """Time a plan, after checking it alone if it failed beside the others."""
    checked = checked or _check(planned)
    us = checked.pace.device_us
    request = SampleRequest(
        plans=(planned.plan,),
        modules=planned.modules,
        engine="vulkan",
        inputs=checked.inputs,
        paces=(Pace(device_us=us, host_us=us),),  # The host's pace included its wait for the other checks.
        fingerprints=(checked.fingerprint,),
        ranking=True,
        threshold=0.01,
        comparisons=1,
        seconds=ALLOWANCE,
        replicates=REPLICATES,
    )
    with _faults():
        sampled: Sampled = _server.serve(request)
    return sampled


@contextmanager
def _faults() -> Iterator[None]:
    try:
        yield
    except ChildFaultError as error:
        raise VkfarmError(f"{error.fault.kind}: {error.fault.text}") from None
