"""NVIDIA's sensors."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

import pynvml

from vkfarm_worker.sensors.reading import BUSY, IDLE_CLOCK, Reading

THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
AWAKE = 0.9
"""Of the highest clock seen. A card is at full speed just after it is opened, and may never reach its rated maximum."""


class NvmlSensor:
    """Raises `pynvml.NVMLError` where there is no NVIDIA driver or no such card."""

    def __init__(self, slot: str) -> None:
        pynvml.nvmlInit()
        only = pynvml.nvmlDeviceGetCount() == 1  # In a container, Vulkan may not know the card's real address.
        self._card = pynvml.nvmlDeviceGetHandleByIndex(0) if only else pynvml.nvmlDeviceGetHandleByPciBusId(slot)
        self._since = time.time_ns() // 1000
        self._others: int | None = None
        self._highest = 0.0

    def __call__(self) -> Reading:
        card = self._card
        sources: dict[str, Callable[[], float]] = {
            "clock_mhz": lambda: pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM),
            "memory_clock_mhz": lambda: pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_MEM),
            "temperature_c": lambda: pynvml.nvmlDeviceGetTemperatureV(card, pynvml.NVML_TEMPERATURE_GPU),
            "power_w": lambda: pynvml.nvmlDeviceGetPowerUsage(card) / 1000,
        }
        values: dict[str, float] = {}
        disturbances: set[str] = set()
        for name, source in sources.items():
            with suppress(pynvml.NVMLError):
                values[name] = source()
        with suppress(pynvml.NVMLError):
            reasons = pynvml.nvmlDeviceGetCurrentClocksEventReasons(card)
            disturbances |= {cause for bit, cause in THROTTLES.items() if reasons & bit}
        clock = values.get("clock_mhz", self._highest)
        self._highest = max(self._highest, clock)
        if clock < AWAKE * self._highest and not disturbances:
            disturbances.add(IDLE_CLOCK)
        with suppress(pynvml.NVMLError):
            values["other_processes"], busy = self._other_users()
            disturbances |= {"another program"} if busy else set()
        return Reading(values=values, disturbances=tuple(sorted(disturbances)))

    def _other_users(self) -> tuple[int, bool]:
        """How many other processes have the card open, and whether one has worked since the last reading."""
        listings = pynvml.nvmlDeviceGetComputeRunningProcesses, pynvml.nvmlDeviceGetGraphicsRunningProcesses
        processes = {process.pid for listing in listings for process in listing(self._card)}
        before, self._others = self._others, max(len(processes) - 1, 0)
        since, self._since = self._since, time.time_ns() // 1000
        if self._others and os.getpid() in processes:
            with suppress(pynvml.NVMLError):
                shares = pynvml.nvmlDeviceGetProcessUtilization(self._card, since)
                return self._others, any(each.pid != os.getpid() and each.smUtil >= 100 * BUSY for each in shares)
        # NVML gives the host's process ids, so in a container our own work cannot be told apart. A newcomer can.
        return self._others, before is not None and self._others > before
