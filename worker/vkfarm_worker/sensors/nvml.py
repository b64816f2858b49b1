"""This module reads NVIDIA's sensors through NVML."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

import pynvml

from vkfarm_worker.sensors.base import BUSY, FULL_CLOCK, Sensor, SensorReading

POWER_CAP = "power cap"
"""Some cards report this at idle too, so it does not keep a card from being woken."""
THROTTLES = {0x4: POWER_CAP, 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
IDLE_CLOCK = "clock lowered for want of work"
UNDISTURBED = 0.9
"""A clock above this share of the highest seen is no disturbance. A card loses some percents as it warms up."""
ASKING_PERIOD_US = 100_000
"""Others' use is asked for at most this often. It takes 2 ms, and the driver samples it only a few times a second."""


class NvmlSensor(Sensor):
    """Making this sensor raises `pynvml.NVMLError` where there is no NVIDIA driver or no such card."""

    def __init__(self, slot: str) -> None:
        pynvml.nvmlInit()
        self._slot = slot
        only = pynvml.nvmlDeviceGetCount() == 1  # In a container, Vulkan may not know the card's real address.
        self._card = pynvml.nvmlDeviceGetHandleByIndex(0) if only else pynvml.nvmlDeviceGetHandleByPciBusId(slot)
        self._since = time.time_ns() // 1000
        self._others: int | None = None
        self._highest = self._expected = 0.0
        with suppress(pynvml.NVMLError):
            self._expected = pynvml.nvmlDeviceGetMaxClockInfo(self._card, pynvml.NVML_CLOCK_SM)

    def __call__(self) -> SensorReading:
        card, glanced = self._card, self.glance()
        sources: dict[str, Callable[[], float]] = {
            "memory_clock_mhz": lambda: pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_MEM),
            "temperature_c": lambda: pynvml.nvmlDeviceGetTemperatureV(card, pynvml.NVML_TEMPERATURE_GPU),
            "power_w": lambda: pynvml.nvmlDeviceGetPowerUsage(card) / 1000,
        }
        values, disturbances = dict(glanced.values), set(glanced.disturbances)
        for name, source in sources.items():
            with suppress(pynvml.NVMLError):
                values[name] = source()
        with suppress(pynvml.NVMLError):
            values["other_processes"], busy = self._other_users()
            disturbances |= {"another program"} if busy else set()
        return SensorReading(values=values, disturbances=tuple(sorted(disturbances)))

    def glance(self) -> SensorReading:
        values = {}
        with suppress(pynvml.NVMLError):
            values["clock_mhz"] = self._clock()
        disturbances = self._throttles()
        if values.get("clock_mhz", self._highest) < UNDISTURBED * self._highest and not disturbances:
            disturbances.add(IDLE_CLOCK)
        return SensorReading(values=values, disturbances=tuple(sorted(disturbances)))

    def follows_clock(self) -> bool:
        with suppress(pynvml.NVMLError):
            return self._expected > 0 and self._clock() > 0
        return False

    def how_to_hold_clock(self) -> str:
        return f"sudo nvidia-smi --id={self._slot} --lock-gpu-clocks=MHZ,MHZ (a clock that it sustains under load)"

    def is_downclocked(self) -> bool:
        with suppress(pynvml.NVMLError):
            return self._clock() < FULL_CLOCK * self._expected and not self._throttles() - {POWER_CAP}
        return False

    def note_full_load(self) -> None:
        with suppress(pynvml.NVMLError):
            self._expected = self._clock()

    def _clock(self) -> float:
        clock: float = pynvml.nvmlDeviceGetClockInfo(self._card, pynvml.NVML_CLOCK_SM)
        self._highest, self._expected = max(self._highest, clock), max(self._expected, clock)
        return clock

    def _throttles(self) -> set[str]:
        with suppress(pynvml.NVMLError):
            reasons = pynvml.nvmlDeviceGetCurrentClocksEventReasons(self._card)
            return {cause for bit, cause in THROTTLES.items() if reasons & bit}
        return set()

    def _other_users(self) -> tuple[int, bool]:
        """Return how many other processes have the card open, and whether one has worked since the last reading."""
        listings = pynvml.nvmlDeviceGetComputeRunningProcesses, pynvml.nvmlDeviceGetGraphicsRunningProcesses
        processes = {process.pid for listing in listings for process in listing(self._card)}
        before, self._others = self._others, max(len(processes) - 1, 0)
        since, now = self._since, time.time_ns() // 1000
        can_tell = self._others and os.getpid() in processes
        if can_tell and since <= now < since + ASKING_PERIOD_US:
            return self._others, False
        self._since = now
        if can_tell:
            with suppress(pynvml.NVMLError):
                shares = pynvml.nvmlDeviceGetProcessUtilization(self._card, since)
                return self._others, any(share.pid != os.getpid() and share.smUtil >= 100 * BUSY for share in shares)
        # NVML gives the host's process ids, so in a container our own work cannot be told apart. A newcomer can.
        return self._others, before is not None and self._others > before
