"""This module reads the sensors of Linux's amdgpu, i915 and xe drivers."""

import os
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from vkfarm_worker.sensors.base import BUSY, Sensor, SensorReading

# Globs under the card's PCI folder, each with the divisor that gives our unit. The first that can be read counts.
VALUES: dict[str, dict[str, float]] = {
    "clock_mhz": {"hwmon/hwmon*/freq1_input": 1e6, "drm/card*/gt_act_freq_mhz": 1, "tile0/gt0/freq0/act_freq": 1},
    "memory_clock_mhz": {"hwmon/hwmon*/freq2_input": 1e6},
    "temperature_c": {"hwmon/hwmon*/temp1_input": 1e3, "hwmon/hwmon*/temp2_input": 1e3},
    "power_w": {"hwmon/hwmon*/power1_average": 1e6, "hwmon/hwmon*/power1_input": 1e6},
    "busy_percent": {"gpu_busy_percent": 1},
}
THROTTLED = {"drm/card*/gt/gt0/throttle_reason_status": 1.0, "tile0/gt0/freq0/throttle/status": 1.0}
AMD_METRICS = struct.Struct("<2xBB2xH60xI")
"""This unpacks the revisions, the hotspot's temperature and `throttle_status` of gpu_metrics_v1_1 to v1_3.

Other revisions are laid out differently, and the status bits mean something else on each chip.
"""
AMD_COMMON_STATUS = struct.Struct("<112xQ")
"""This unpacks `indep_throttle_status` of v1_3, whose bits are the same on every chip."""
AMD_CAUSES = {0xFFFF: "power cap", 0xFFFF << 16: "current limit", 0xFFFF << 32: "heat", 0xFFFF << 48: "throttling"}
HOTSPOT = 1 << 36
"""RDNA 3 and 4 set this bit even at idle, so it counts only within `HOTSPOT_MARGIN` degrees of the hotspot's limit."""
HOTSPOT_MARGIN = 10
USUAL_HOTSPOT_LIMIT = 110
CLOCK_RANGES = {"drm/card*/gt_min_freq_mhz": "gt_max_freq_mhz", "tile0/gt0/freq0/min_freq": "max_freq"}
"""This gives the file of the lowest clock on i915 and on xe, with the name of the highest's beside it."""
SEARCH_EVERY = 5.0
"""/proc is searched for the card's other users once in this many seconds."""


class SysfsSensor(Sensor):
    def __init__(self, slot: str, root: Path = Path("/"), clock: Callable[[], float] = time.monotonic) -> None:
        self._card = root / "sys/bus/pci/devices" / slot
        self._users = _Users(slot, root / "proc", clock)

    def __call__(self) -> SensorReading:
        values = {name: value for name, files in VALUES.items() if (value := self._first(files)) is not None}
        if values.get("clock_mhz") == 0:  # The card was asleep at this instant.
            del values["clock_mhz"]
        disturbances = ["throttling"] if self._first(THROTTLED) else self._amd_throttles()
        values["other_processes"], busy = self._users.read()
        return SensorReading(values=values, disturbances=(*(["another program"] if busy else []), *disturbances))

    def how_to_hold_clock(self) -> str:
        with suppress(OSError):
            level = self._card / "power_dpm_force_performance_level"
            is_held = level.read_text().strip() not in ("auto", "manual")
            return "" if is_held else f"echo profile_standard | sudo tee {level}"
        for pattern, name in CLOCK_RANGES.items():
            with suppress(OSError, StopIteration):
                lowest = next(self._card.glob(pattern))
                highest = lowest.with_name(name).read_text().strip()
                return "" if lowest.read_text().strip() == highest else f"echo {highest} | sudo tee {lowest}"
        return ""

    def _first(self, files: dict[str, float]) -> float | None:
        for pattern, divisor in files.items():
            with suppress(OSError, ValueError, StopIteration):
                return int(next(self._card.glob(pattern)).read_bytes()) / divisor
        return None

    def _amd_throttles(self) -> list[str]:
        with suppress(OSError, struct.error):
            table = (self._card / "gpu_metrics").read_bytes()
            layout, revision, hotspot, status = AMD_METRICS.unpack_from(table)
            if layout != 1 or not 1 <= revision <= 3:
                return []
            if revision < 3 or (common := AMD_COMMON_STATUS.unpack_from(table)[0]) == 2**64 - 1:  # All ones: not given.
                return ["throttling"] if status not in (0, 2**32 - 1) else []
            limit = self._first({"hwmon/hwmon*/temp2_crit": 1e3}) or USUAL_HOTSPOT_LIMIT
            if hotspot < limit - HOTSPOT_MARGIN:
                common &= ~HOTSPOT
            return [cause for bits, cause in AMD_CAUSES.items() if common & bits]
        return []


class _Users:
    """This finds the card's other clients in the DRM usage statistics of the processes that this user may see."""

    def __init__(self, slot: str, proc: Path, clock: Callable[[], float]) -> None:
        self._slot, self._proc, self._clock = slot, proc, clock
        self._files: list[Path] = []
        self._searched = -SEARCH_EVERY
        self._counters: dict[tuple[str, str], tuple[float, float]] = {}

    def read(self) -> tuple[int, bool]:
        """Return how many processes there are, and whether one has kept an engine busy since the last reading."""
        now = self._clock()
        if now - self._searched >= SEARCH_EVERY:
            self._files, self._searched = list(self._search()), now
        before, self._counters = self._counters, {}
        processes = set()
        for file in self._files:
            with suppress(OSError, ValueError, LookupError):
                lines = (line.partition(":") for line in file.read_text().splitlines())
                fields = {key: value.strip() for key, _, value in lines}
                if fields["drm-pdev"] == self._slot:
                    processes.add(file.parent)
                    self._counters |= {(fields["drm-client-id"], key): pair for key, pair in _counters(fields, now)}
        return len(processes), any(
            used - before[key][0] > BUSY * (total - before[key][1])
            for key, (used, total) in self._counters.items()
            if key in before
        )

    def _search(self) -> Iterator[Path]:
        for process in self._proc.glob("[0-9]*"):
            with suppress(OSError):
                for descriptor in (process / "fd").iterdir() if process.name != str(os.getpid()) else ():
                    if descriptor.readlink().is_relative_to("/dev/dri"):
                        yield process / "fdinfo" / descriptor.name


def _counters(fields: dict[str, str], now: float) -> Iterator[tuple[str, tuple[float, float]]]:
    """Yield, for each engine, how much the client has used and how much there was to use."""
    for key, value in fields.items():
        if key.startswith("drm-engine-") and value.endswith("ns"):
            yield key, (int(value.removesuffix("ns")), now * 1e9)
        elif key.startswith("drm-total-cycles-"):
            yield key, (int(fields[key.replace("total-", "")]), int(value))
