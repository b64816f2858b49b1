"""These simulated devices measure nothing. Each runs in a fork."""

import logging
import os
import random
import time
from contextlib import contextmanager, suppress
from multiprocessing import get_context

import psutil

from vkfarm.model.device import Capabilities, Device, Pool
from vkfarm.model.result import Result, Samples, Verdict
from vkfarm_worker.runners.base import Runner
from vkfarm_worker.service import serve

FORKS = get_context("forkserver")
FORKS.set_forkserver_preload([__name__, "celery.apps.worker", "celery.worker.consumer", "kombu.transport.redis"])


def simulated(name: str, count: int) -> list[Device]:
    pool = Pool(
        vendor="None",
        name=f"Simulated {name}",
        driver="none",
        os="Linux",
        software=True,
        capabilities=Capabilities(subgroup_size=32),
    )
    return [Device(pool=pool, host="simulated", slot=f"{name}-{number}", index=0) for number in range(count)]


@contextmanager
def forked(target, arguments):
    processes = [FORKS.Process(target=target, args=args, daemon=True) for args in arguments]
    try:
        for process in processes:
            process.start()
        yield processes
    finally:
        for process in processes:
            if process.pid:
                process.terminate()
        for process in processes:
            if process.pid:
                process.join()


def cpu_seconds(pid: int) -> float:
    """Return the processor time of this process and all its children."""
    process, seconds = psutil.Process(pid), 0.0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(member.cpu_times()[:4])
    return seconds


class SimulatedRunner(Runner):
    """This waits `seconds` for each measurement. Unless that is 0, its results carry 20 replicates of 10 pairs."""

    def __init__(self, seconds: float) -> None:
        times = [tuple(random.random() for _ in range(10)) for _ in range(21)]
        self._samples = tuple(Samples(base=times[at], head=times[at + 1]) for at in range(20 if seconds else 0))
        self._seconds = seconds

    def farm_job_kinds(self):
        return ("shader",)

    def run(self, job, context):
        context.fetch_modules(job.modules)
        for measurement in job.measurements:
            if self._seconds:
                time.sleep(self._seconds)
            for benchmark in measurement.benchmarks:
                yield Result(benchmark=benchmark, verdict=Verdict.SAME, base_us=1.0, head_us=1.0, samples=self._samples)


def serve_simulated(device: Device, variables: dict[str, str], seconds: float) -> None:
    os.environ.update(variables)
    logging.disable(logging.WARNING)
    serve(device, SimulatedRunner(seconds))
