"""This module asks a driver's compiler for plans' statistics, in a child process."""

import subprocess
from collections.abc import Mapping, Sequence
from queue import Empty, SimpleQueue
from tempfile import TemporaryFile
from threading import Thread
from typing import IO

from pydantic import ConfigDict, TypeAdapter

from vkfarm.model.device import Device
from vkfarm.model.plan import Plan
from vkfarm.model.record import Record
from vkfarm.settings import Settings
from vkfarm_worker.devices.environment import probe_environment
from vkfarm_worker.devices.probing import (
    describe_exit,
)
from vkfarm_worker.processes.launching import module_command

PipelineStats = dict[str, float] | str
"""This holds a plan's statistics under the driver's own names, or why there are none."""

ANSWER_MARK = "vkfarm-answer "

_START_SECONDS = 30.0


class StatsRequest(Record):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    device: Device
    plans: tuple[Plan, ...]
    modules: dict[str, bytes]


def pipeline_stats(device: Device, plans: Sequence[Plan], modules: Mapping[str, bytes]) -> list[PipelineStats]:
    """Return each plan's statistics. Nothing is dispatched, and a compiler's crash or hang costs only its own plan."""
    time_limit = Settings.read().time_limit
    answers: list[PipelineStats] = []
    while rest := tuple(plans[len(answers) :]):
        needed = {step.spirv: modules[step.spirv] for plan in rest for step in plan.passes}
        answers += _ask(StatsRequest(device=device, plans=rest, modules=needed), time_limit)
    return answers


def _ask(stats_request: StatsRequest, time_limit: float) -> list[PipelineStats]:
    """Return the statistics up to and including the plan at which the child died."""
    with TemporaryFile() as request, TemporaryFile() as log:
        request.write(stats_request.model_dump_json().encode())
        request.seek(0)
        command = module_command("vkfarm_worker.devices.pipeline_stats_main")
        environment = probe_environment(stats_request.device.environment)
        with subprocess.Popen(command, env=environment, stdin=request, stdout=subprocess.PIPE, stderr=log) as child:
            lines: SimpleQueue[bytes] = SimpleQueue()
            reader = Thread(target=_forward, args=(child.stdout, lines), daemon=True)
            reader.start()
            try:
                return _collect(child, lines, log, len(stats_request.plans), time_limit)
            finally:
                child.kill()
                reader.join()


def _forward(output: IO[bytes], lines: SimpleQueue[bytes]) -> None:
    """Pass on the child's answers, leaving out what drivers print, and then an empty line."""
    for line in output:
        if line.startswith(ANSWER_MARK.encode()) and line.endswith(b"\n"):
            lines.put(line[len(ANSWER_MARK) :])
    lines.put(b"")


def _collect(
    child: subprocess.Popen[bytes], lines: SimpleQueue[bytes], log: IO[bytes], count: int, time_limit: float
) -> list[PipelineStats]:
    adapter = TypeAdapter[PipelineStats](PipelineStats)
    answers: list[PipelineStats] = []
    try:
        # The first line says that the device is open, so that starting up is not held against a plan.
        if not lines.get(timeout=_START_SECONDS + time_limit):
            return [f"the driver {_death(child, log)}"] * count
        while len(answers) < count:
            if not (line := lines.get(timeout=time_limit)):
                return [*answers, f"the driver's compiler {_death(child, log)}"]
            answers.append(adapter.validate_json(line))
    except Empty:
        answers.append(f"the driver's compiler did not finish within {time_limit:g} s")
    return answers


def _death(child: subprocess.Popen[bytes], log: IO[bytes]) -> str:
    status = child.wait()
    log.seek(0)
    return describe_exit(status, log.read().decode(errors="replace"))
