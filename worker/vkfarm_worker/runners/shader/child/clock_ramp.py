"""This module raises the clock of a card whose driver has mistaken the measuring for idling."""

import time
from collections.abc import Callable
from contextlib import closing

from vkfarm_worker.engines.interface import LoadedPlan
from vkfarm_worker.runners.shader.progress import ChildProgress
from vkfarm_worker.sensors.base import Sensor

LONGEST = 1.0
"""A ramp lasts at most this many seconds. NVIDIA's driver looks at the load five times a second."""
REPEATS = 64
"""One submission repeats the load this often, for some milliseconds, so that the gaps between them do not count."""


class ClockRamp:
    """This loads a card until its clock is up.

    Replicates are mostly host work, so the driver lowers the clock and times grow severalfold.

    The load is not the kernel under test, which may be too short or its engine too slow to keep the card busy.
    """

    def __init__(self, sensor: Sensor, steady_load: Callable[[], LoadedPlan], progress: ChildProgress) -> None:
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
