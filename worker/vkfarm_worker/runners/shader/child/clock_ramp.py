"""This module raises the clock of a card whose driver has mistaken the measuring for idling.

Replicates are mostly host work, so the driver lowers the clock and times grow severalfold. The load that raises it is
not the kernel under test, which may be too short or its engine too slow to keep the card busy.
"""

import math
import time
from collections.abc import Callable
from contextlib import closing
from typing import Protocol

from vkfarm.model.device import Device
from vkfarm_worker.engines.interface import LoadedPlan
from vkfarm_worker.runners.shader.progress import ChildProgress
from vkfarm_worker.sensors.base import FULL_CLOCK, Sensor

LONGEST = 1.0
"""A ramp lasts at most this many seconds. NVIDIA's driver looks at the load five times a second."""
REPEATS = 64
"""One submission repeats the load at most this often, so that the gaps between submissions do not count."""
BATCH_US = 4000
"""A submission of `TimedRamp` lasts about this long."""

SteadyLoad = Callable[[], LoadedPlan]


class ClockRamp(Protocol):
    def ramp_up(self) -> None:
        """Load the card until its clock is up."""


def clock_ramp_for(device: Device, sensor: Sensor, steady_load: SteadyLoad, progress: ChildProgress) -> ClockRamp:
    if device.pool.software or sensor.follows_clock():
        return SensedRamp(sensor, steady_load, progress)
    return TimedRamp(steady_load, progress)


class SensedRamp:
    """This ramp loads a card for as long as its sensor says that the clock is down."""

    def __init__(self, sensor: Sensor, steady_load: SteadyLoad, progress: ChildProgress) -> None:
        self._sensor, self._steady_load, self._progress = sensor, steady_load, progress

    def ramp_up(self) -> None:
        if not self._sensor.is_downclocked():
            return
        self._progress.on_device("waking the card")
        with closing(self._steady_load()) as load:
            deadline = time.monotonic() + LONGEST
            while self._sensor.is_downclocked():
                load.time(REPEATS)
                if time.monotonic() > deadline:
                    self._sensor.note_full_load()
                    return


class TimedRamp:
    """This ramp needs no sensor. The load is a chain of arithmetic, so its own time follows the clock.

    The first ramp takes its full length, and learns the load's time at the full clock.
    """

    def __init__(self, steady_load: SteadyLoad, progress: ChildProgress) -> None:
        self._steady_load, self._progress = steady_load, progress
        self._expected_us = 0.0

    def ramp_up(self) -> None:
        self._progress.on_device("waking the card")
        with closing(self._steady_load()) as load:
            deadline, times = time.monotonic() + LONGEST, list[float]()
            while time.monotonic() < deadline:
                pace_us = times[-1] if times else self._expected_us
                times.append(load.time(min(REPEATS, math.ceil(BATCH_US / pace_us)) if pace_us > 0 else 1))
                if FULL_CLOCK * times[-1] <= self._expected_us:
                    return
            # The card goes no faster. The median of the end is a pace that it can reach again, which the best is not.
            ending = sorted(times[len(times) // 2 :])
            self._expected_us = ending[len(ending) // 2] if ending else self._expected_us
