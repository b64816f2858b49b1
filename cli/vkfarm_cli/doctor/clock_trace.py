"""This module watches a device wake up under a steady load. As a program, it does so for the device on its input."""

import sys
import time
from contextlib import closing

from vkfarm.errors import UnavailableError
from vkfarm.model.device import Device
from vkfarm.model.record import Record
from vkfarm.settings import Settings
from vkfarm_worker.devices.environment import measuring_environment
from vkfarm_worker.devices.locks import device_lock
from vkfarm_worker.devices.probing import describe_exit, run_child
from vkfarm_worker.sensors.base import SensorReading
from vkfarm_worker.sensors.detection import sensor_of

IDLE_SECONDS = 3.0
LOAD_SECONDS = 2.0
POINT_SECONDS = 0.1
BATCH_US = 5000


class ClockPoint(Record):
    seconds: float
    pace_us: float
    """This is the load's time by the device's own clock. It falls as the GPU's clock rises."""
    device_share: float
    """This is the device's time over the host's. It is near 1 if timestamps are right."""
    reading: SensorReading


class ClockTrace(Record):
    idle: SensorReading
    points: tuple[ClockPoint, ...]

    @property
    def slowdown(self) -> float:
        """Return how many times longer the load took after idling than at its quickest."""
        paces = [point.pace_us for point in self.points if point.pace_us > 0]
        return paces[0] / min(paces) if paces else 1.0

    @property
    def device_share(self) -> float:
        return max(point.device_share for point in self.points)


def clock_trace(device: Device) -> ClockTrace:
    """Return the device's pace and sensors over a few seconds of load that follow a few of idling."""
    time_limit = Settings.read().time_limit + IDLE_SECONDS + LOAD_SECONDS
    with device_lock(device):
        child = run_child(__name__, measuring_environment(device), time_limit, device.model_dump_json())
    answers = [line for line in child.stdout.splitlines() if line.startswith('{"idle":')]  # Drivers print too.
    if not answers:
        raise UnavailableError(describe_exit(child.returncode, child.stderr))
    return ClockTrace.model_validate_json(answers[-1])


def _watch(device: Device) -> ClockTrace:
    from vkfarm_worker.engines.overlap import slow_counter
    from vkfarm_worker.engines.selection import Engines

    sensor, points = sensor_of(device), list[ClockPoint]()
    with closing(Engines(device)) as engines, closing(slow_counter(engines.vulkan.load)) as load:
        repeats = max(1, min(128, int(BATCH_US / max(load.time(1), 1))))
        load.time(repeats)
        time.sleep(0 if device.pool.software else IDLE_SECONDS)
        idle, start = sensor(), time.perf_counter()
        while (seconds := time.perf_counter() - start) < LOAD_SECONDS:
            pace_us = load.time(repeats)
            host_us = (time.perf_counter() - start - seconds) * 1e6 / repeats
            if seconds >= len(points) * POINT_SECONDS:
                share = pace_us / host_us
                points.append(ClockPoint(seconds=seconds, pace_us=pace_us, device_share=share, reading=sensor()))
    return ClockTrace(idle=idle, points=tuple(points))


if __name__ == "__main__":
    print(f"\n{_watch(Device.model_validate_json(sys.stdin.buffer.read())).model_dump_json()}")
