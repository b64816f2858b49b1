"""These simulated devices measure nothing. Each runs in a fork."""

import logging
import os
import random
import time
from contextlib import contextmanager
from multiprocessing import get_context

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


def serve_simulated(device: Device, variables: dict[str, str], seconds: float) -> None:
    """Serve a device that waits `seconds` for each measurement.

    Unless that is 0, its results carry 20 replicates of 10 pairs.
    """
    os.environ.update(variables)
    logging.disable(logging.WARNING)
    times = [tuple(random.random() for _ in range(10)) for _ in range(21)]
    samples = tuple(Samples(base=times[at], head=times[at + 1]) for at in range(20 if seconds else 0))

    class SimulatedRunner(Runner):
        def farm_job_kinds(self):
            return ("shader",)

        def run(self, job, context):
            context.fetch_modules(job.modules)
            for measurement in job.measurements:
                if seconds:
                    time.sleep(seconds)
                for benchmark in measurement.benchmarks:
                    yield Result(benchmark=benchmark, verdict=Verdict.SAME, base_us=1.0, head_us=1.0, samples=samples)

    serve(device, SimulatedRunner())
