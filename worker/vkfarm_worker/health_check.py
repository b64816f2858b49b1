"""A health check runs a kernel that is known to be right, to tell a broken device from a broken commit."""

import time

from vkfarm.model.job import Arm, Job, Measurement, ShaderJob
from vkfarm.model.plan import Binding, Buffer, Check, Pass, Plan
from vkfarm.model.record import digest
from vkfarm_worker.engines.shaders import spirv
from vkfarm_worker.runners.base import LocalContext, Runner

TRIES = 2
PAUSE = 2.0
"""A driver gets this many seconds between tries to recover from a hang."""


def device_fault(runner: Runner[Job]) -> str:
    """Return why the device cannot be trusted, or an empty string if it can. The caller holds `device_lock`."""
    fault = ""
    for earlier in range(TRIES):
        time.sleep(PAUSE if earlier else 0)
        if not (fault := _try(runner)):
            break
    return fault


def _try(runner: Runner[Job]) -> str:
    module = spirv("health_check")
    plan = Plan(
        buffers=(Buffer(name="x", dtype="f32", shape=(64,)), Buffer(name="y", dtype="f32", shape=(64,), role="output")),
        passes=(
            Pass(
                spirv=digest(module),
                bindings=(Binding(binding=0, buffer="x"), Binding(binding=1, buffer="y")),
                groups=(1, 1, 1),
            ),
        ),
        check=Check(references={"y": "2 * x"}),
    )
    measurement = Measurement(arms=(Arm(benchmarks=("health_check/default/",), plan=plan),), threshold=1.0)
    job = ShaderJob(measurements=(measurement,), comparisons=1)
    try:
        (result,) = runner.run(job, LocalContext({digest(module): module}))
    except OSError as error:
        return str(error)
    return (result.detail or result.verdict) if runner.is_suspect(job, result) else ""
