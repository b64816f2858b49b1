"""This module lists the runner for each kind of job. A new kind needs one entry in `RUNNERS`."""

from collections.abc import Callable, Generator
from typing import Any

from vkfarm.model.device import Device
from vkfarm.model.job import Job
from vkfarm.model.result import Result
from vkfarm_worker.runners.base import JobContext, Runner
from vkfarm_worker.runners.shader.runner import ShaderRunner


def _harness_runner(device: Device) -> Runner[Any]:
    from vkfarm_worker.runners.harness.runner import HarnessRunner

    return HarnessRunner(device)


RUNNERS: dict[str, Callable[[Device], Runner[Any]]] = {"shader": ShaderRunner, "harness": _harness_runner}


class Runners(Runner[Job]):
    """This runner takes any job, and passes it to the device's runner for its kind, which is made on first use."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._by_kind: dict[str, Runner[Any]] = {}

    def farm_job_kinds(self) -> tuple[str, ...]:
        return tuple(kind for runner in map(self._runner, RUNNERS) for kind in runner.farm_job_kinds())

    def run(self, job: Job, context: JobContext) -> Generator[Result, None, None]:
        return self._runner(job.kind).run(job, context)

    def is_suspect(self, job: Job, result: Result) -> bool:
        return self._runner(job.kind).is_suspect(job, result)

    def warm_up(self) -> None:
        """Warm up for a shader job. Any other kind takes too long to gain from it."""
        self._runner("shader").warm_up()

    def close(self) -> None:
        for runner in self._by_kind.values():
            runner.close()

    def _runner(self, kind: str) -> Runner[Any]:
        if kind not in self._by_kind:
            self._by_kind[kind] = RUNNERS[kind](self._device)
        return self._by_kind[kind]
