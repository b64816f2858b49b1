"""This module lists the runner for each kind of job. A new kind needs one entry in `RUNNERS`."""

from collections.abc import Callable, Generator
from typing import Any

from vkfarm.model.device import Device
from vkfarm.model.job import Job
from vkfarm.model.result import Result
from vkfarm_worker.runners.base import JobContext, Runner
from vkfarm_worker.runners.harness.runner import HarnessRunner
from vkfarm_worker.runners.shader.runner import ShaderRunner

RUNNERS: dict[str, Callable[[Device], Runner[Any]]] = {"shader": ShaderRunner, "harness": HarnessRunner}


class Runners(Runner[Job]):
    """This runner takes any job, and passes it to the device's runner for the job's kind."""

    def __init__(self, device: Device) -> None:
        self._by_kind = {kind: make(device) for kind, make in RUNNERS.items()}

    def farm_job_kinds(self) -> tuple[str, ...]:
        return tuple(kind for runner in self._by_kind.values() for kind in runner.farm_job_kinds())

    def run(self, job: Job, context: JobContext) -> Generator[Result, None, None]:
        return self._by_kind[job.kind].run(job, context)

    def is_suspect(self, job: Job, result: Result) -> bool:
        return self._by_kind[job.kind].is_suspect(job, result)

    def warm_up(self) -> None:
        for runner in self._by_kind.values():
            runner.warm_up()

    def close(self) -> None:
        for runner in self._by_kind.values():
            runner.close()
