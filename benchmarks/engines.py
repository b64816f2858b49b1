"""Measure what the engines cost on a device, and whether they agree: `python -m benchmarks.engines [DEVICE]`."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import psutil

from tests.engines.work import MODULES, Work, affine, held, spin, step, work
from vkfarm.model.device import Device
from vkfarm_cli.toolchain.provision import provide
from vkfarm_worker.devices.discovery import select_devices
from vkfarm_worker.engines import overlap
from vkfarm_worker.engines.interface import Engine
from vkfarm_worker.engines.selection import Engines
from vkfarm_worker.runners.shader.child.clock_ramp import clock_ramp_for
from vkfarm_worker.sensors.detection import sensor_of

STREAM = """
layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer X { uvec4 x[]; };
layout(binding = 1) writeonly buffer Y { uint y; };
void main() {
    uvec4 sum = uvec4(0);
    for (uint i = 0; i < 8; i++) sum += x[(gl_WorkGroupID.x * 8 + i) * 256 + gl_LocalInvocationIndex];
    if (sum.x + sum.y + sum.z + sum.w == 1) y = 1;
}"""


def stream(mebibytes: int) -> Work:
    x = np.random.default_rng(0).integers(0, 2**32, mebibytes << 18, "u4")
    dispatch = step(STREAM, "x", "y", groups=(mebibytes * 32, 1, 1))
    return work([held("x", x), held("y", np.zeros(1, "u4"), "output")], dispatch)


def timed(label: str, action: Callable[[], Any]) -> Any:
    start = time.perf_counter()
    result = action()
    spent = (time.perf_counter() - start) * 1000
    print(f"{label}: {spent:.0f} ms; the process holds {psutil.Process().memory_info().rss >> 20} MiB")
    return result


def kernel_us(job: Work, engine: Engine, repeats: int, ramp_up: Callable[[], None]) -> float:
    with job.on(engine) as loaded:
        ramp_up()
        return statistics.median([loaded.time(repeats) for _ in range(9)][2:])


def replicate_ms(job: Work, engine: Engine, count: int) -> float:
    """Return the median time to load a replicate, run it once and close it."""
    times = []
    for _ in range(count):
        start = time.perf_counter()
        with job.on(engine) as loaded:
            loaded.time(1)
        times.append(time.perf_counter() - start)
    return round(statistics.median(times) * 1000, 2)


def agreement(vulkan: Engine, kp: Engine, software: bool, ramp_up: Callable[[], None]) -> None:
    for turns in (10, 300, 3000) if software else (10, 1000, 10_000, 100_000):
        job = spin(turns)
        with mock.patch.dict(vars(kp), batches=False):
            alone = kernel_us(job, kp, 10, ramp_up)
        direct, batched = (kernel_us(job, engine, 10, ramp_up) for engine in (vulkan, kp))
        print(f"vulkan {direct:.2f} µs, kp {batched:.2f}, kp unbatched {alone:.2f}")


def overlapping(vulkan: Engine, kp: Engine) -> None:
    from vkfarm_worker.engines.kp.engine import KpLoadedPlan

    print("overlap check on kp:", overlap.observe(partial(KpLoadedPlan, kp, batched=True)))
    with mock.patch("vkfarm_worker.engines.vulkan.loaded_plan.barrier"):
        print("overlap check on vulkan with its barriers removed:", overlap.observe(vulkan.load))


def cold(vulkan: Engine, software: bool, ramp_up: Callable[[], None]) -> None:
    for size in (1,) if software else (4, 16, 256):
        job = stream(size)
        with job.on(vulkan) as loaded:
            ramp_up()
            warm = statistics.median(loaded.time(1) for _ in range(15))
        emptied = kernel_us(job.but(cache="cold"), vulkan, 3, ramp_up)
        print(f"reading {size} MiB: warm {warm:.1f} µs, cold {emptied:.1f} µs")


def measure(device: Device) -> None:
    print(f"{device.pool.label}, {device.pool.driver}")
    os.environ.update(device.environment)
    small, large = affine(), stream(32)
    engines = timed("loading Vulkan", lambda: Engines(device))
    vulkan = engines.vulkan
    ramp_up = clock_ramp_for(device, sensor_of(device), lambda: overlap.slow_counter(vulkan.load), mock.Mock()).ramp_up
    timed("first load on vulkan", lambda: small.outputs(vulkan))
    kp = engines.choose([], "kp")
    timed("first load on kp, with its overlap check", lambda: small.outputs(kp))
    for engine in (vulkan, kp):
        costs = replicate_ms(small, engine, 20), replicate_ms(large, engine, 5)
        print("a load on {}: {} ms with 8 kB, {} ms with 32 MiB".format(engine.name, *costs))
        timed(f"500 more on {engine.name}", partial(replicate_ms, small, engine, 500))
    agreement(vulkan, kp, device.pool.software, ramp_up)
    overlapping(vulkan, kp)
    timed("a second logical device", lambda: small.but(features=("robustBufferAccess",)).outputs(vulkan))
    if device.pool.capabilities.api_version >= (1, 4):
        timed("a second instance, for Vulkan 1.4", lambda: small.but(api_version=(1, 4)).outputs(vulkan))
    cold(vulkan, device.pool.software, ramp_up)
    print(timed("statistics", lambda: engines.statistics(large.plan, MODULES)))
    timed("closing", engines.close)


if __name__ == "__main__":
    provide("glslc", "vulkan", "lavapipe", "kp")
    measure(select_devices(sys.argv[1:])[0])
