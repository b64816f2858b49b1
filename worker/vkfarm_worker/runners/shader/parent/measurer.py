"""This module takes a job's measurements in order, and shares the job's time among them."""

import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from typing import Self

from vkfarm.model.device import Device
from vkfarm.model.job import ShaderJob
from vkfarm.model.result import Result
from vkfarm_worker.engines.shared_pipelines import SharedPipelines
from vkfarm_worker.runners.shader.messages import ChildFaultError, Done, ReleaseRequest
from vkfarm_worker.runners.shader.parent.measurement_task import MeasurementTask
from vkfarm_worker.runners.shader.parent.process import ChildSupervisor
from vkfarm_worker.runners.shader.parent.results import results_of

ALLOWANCE = 1.0
"""Each plan gets this many seconds of sampling. What a quick verdict leaves goes to the undecided comparisons."""
SPARE = 15.0
"""A job has this many more seconds, once for finding changes and once for confirming them."""


class Measurer:
    """A measurer measures jobs on one device, in a child process that it keeps from one job to the next."""

    def __init__(self, device: Device) -> None:
        self._children = ChildSupervisor(device)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def warm_up(self) -> None:
        """Start the child that will find changes, and the one that will confirm them."""
        self._children.stand_by(2)

    def close(self) -> None:
        self._children.close()

    def measure(self, job: ShaderJob, modules: Mapping[str, bytes]) -> Generator[Result, None, None]:
        """Yield one result for each benchmark, as it is decided. The caller holds `device_lock`.

        The device works only while a result is awaited, so closing the generator stops the job.
        """
        with SharedPipelines(self._children.device).kept():
            yield from self._measured(job, modules)

    def _measured(self, job: ShaderJob, modules: Mapping[str, bytes]) -> Iterator[Result]:
        self._children.retry_device()
        try:
            changed: list[MeasurementTask] = []
            tasks = (MeasurementTask(measurement, job, modules, self._children) for measurement in job.measurements)
            for task in self._sampled_in_turn(tasks):
                if task.wants == "confirmation":
                    changed.append(task)
                else:
                    yield from results_of(task)
            if changed:
                self._children.retire()
                for task in self._sampled_in_turn(iter(changed)):
                    yield from results_of(task)
        finally:
            if self._children.running:
                with suppress(ChildFaultError):
                    self._children.ask(ReleaseRequest(), Done)

    def _sampled_in_turn(self, tasks: Iterator[MeasurementTask]) -> Iterator[MeasurementTask]:
        """Give each task its allowance, share what is left among the undecided, and yield each as it ends."""
        undecided, left = [], SPARE
        for task in tasks:
            self._children.retire_if_old()
            allowance, start = ALLOWANCE * len(task.plans), time.monotonic()
            if task.wants == "confirmation":
                task.start_confirming()
                task.sample(allowance)
            else:
                task.begin(allowance)
            left += max(0.0, allowance - (time.monotonic() - start))
            if task.wants == "time":
                undecided.append(task)
            else:
                yield task
        while undecided:
            task, start = undecided.pop(0), time.monotonic()
            if left > 0:
                task.sample(max(ALLOWANCE, left / (len(undecided) + 1)))
                left -= time.monotonic() - start
            if task.wants == "time" and left > 0:
                undecided.append(task)
            else:
                yield task
