"""This is the runner for shader jobs."""

from collections.abc import Generator

from vkfarm.model.device import Device
from vkfarm.model.job import ShaderJob
from vkfarm.model.result import Result
from vkfarm_worker.runners.base import JobContext, Runner
from vkfarm_worker.runners.shader.parent.measurer import Measurer


class ShaderRunner(Runner[ShaderJob]):
    def __init__(self, device: Device) -> None:
        self._measurer = Measurer(device)

    def farm_job_kinds(self) -> tuple[str, ...]:
        """Every worker takes shader jobs, since nothing in them runs on the host."""
        return ("shader",)

    def run(self, job: ShaderJob, context: JobContext) -> Generator[Result, None, None]:
        return self._measurer.measure(job, context.fetch_modules(job.modules))

    def warm_up(self) -> None:
        self._measurer.warm_up()

    def close(self) -> None:
        self._measurer.close()
