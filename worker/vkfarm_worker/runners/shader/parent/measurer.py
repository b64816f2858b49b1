"""A job's measurements in order, and the sharing of its time among them."""

import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from typing import Self

from vkfarm.model.device import Device
from vkfarm.model.job import ShaderJob
from vkfarm.model.result import Result
from vkfarm_worker.runners.shader.messages import Done, FaultError, Release
from vkfarm_worker.runners.shader.parent.children import Children
from vkfarm_worker.runners.shader.parent.outcome import results_of
from vkfarm_worker.runners.shader.parent.trial import MeasurementTask

ALLOWANCE = 1.0
"""Seconds of sampling for each plan. What a quick verdict leaves goes to the job's undecided comparisons."""
SPARE = 15.0
"""Seconds that a job has besides, once for finding changes and once for confirming them."""


class Measurer:
    """Measures jobs on one device, in a child process that it keeps from one job to the next."""

    def __init__(self, device: Device) -> None:
        self._children = Children(device)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._children.retire()

    def measure(self, job: ShaderJob, modules: Mapping[str, bytes]) -> Generator[Result, None, None]:
        """One result for each benchmark, as it is decided. Hold `device_lock` meanwhile.

        The device works only while a result is awaited, so closing the generator stops the job.
        """
        self._children.forgive()
        try:
            changed: list[MeasurementTask] = []
            trials = (MeasurementTask(each, job, modules, self._children) for each in job.measurements)
            for trial in self._settled(trials):
                if trial.wants == "confirmation":
                    changed.append(trial)
                else:
                    yield from results_of(trial)
            if changed:
                self._children.retire()
                for trial in self._settled(iter(changed)):
                    yield from results_of(trial)
        finally:
            if self._children.running:
                with suppress(FaultError):
                    self._children.ask(Release(), Done)

    def _settled(self, trials: Iterator[MeasurementTask]) -> Iterator[MeasurementTask]:
        """Give each its allowance, and then share what is left among the undecided."""
        undecided, left = [], SPARE
        for trial in trials:
            self._children.retire_if_old()
            allowance, start = ALLOWANCE * len(trial.plans), time.monotonic()
            if trial.wants == "confirmation":
                trial.start_confirming()
                trial.sample(allowance)
            else:
                trial.begin(allowance)
            left += max(0.0, allowance - (time.monotonic() - start))
            if trial.wants == "time":
                undecided.append(trial)
            else:
                yield trial
        while undecided:
            trial, start = undecided.pop(0), time.monotonic()
            if left > 0:
                trial.sample(max(ALLOWANCE, left / (len(undecided) + 1)))
                left -= time.monotonic() - start
            if trial.wants == "time" and left > 0:
                undecided.append(trial)
            else:
                yield trial
