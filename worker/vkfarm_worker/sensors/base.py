"""This module has the interface of a sensor, its readings, and their summary."""

from collections.abc import Sequence
from statistics import median

from vkfarm.model.record import Record

BUSY = 0.05
"""Another program disturbs when it takes this share of the GPU's time. An idle desktop takes less."""
FULL_CLOCK = 0.98
"""A card counts as downclocked below this share of the clock that it reaches under load."""


class SensorReading(Record):
    values: dict[str, float] = {}
    """The keys are among clock_mhz, memory_clock_mhz, temperature_c, power_w, busy_percent and other_processes."""
    disturbances: tuple[str, ...] = ()


class Sensor:
    """This base class serves a device that has no sensors, and gives empty readings."""

    def __call__(self) -> SensorReading:
        return SensorReading()

    def glance(self) -> SensorReading:
        """Return a reading that may leave out, if that is quicker, whatever the next full one will still show."""
        return self()

    def follows_clock(self) -> bool:
        """Return whether `is_downclocked` can tell. A card that sleeps between submissions has no clock to read."""
        return False

    def how_to_hold_clock(self) -> str:
        """Return a command with which the card's owner can fix its clock, or nothing if it is fixed or unknown."""
        return ""

    def is_downclocked(self) -> bool:
        """Return whether load would raise the clock. This is quick, and is no part of any reading."""
        return False

    def note_full_load(self) -> None:
        """Note that the card has been kept busy, so that its present clock is all that can be expected of it."""


def summary(readings: Sequence[SensorReading]) -> dict[str, float | str]:
    """Return the median of each sensor, the clock's range, and every disturbance."""
    series: dict[str, list[float]] = {}
    for reading in readings:
        for name, value in reading.values.items():
            series.setdefault(name, []).append(value)
    conditions: dict[str, float | str] = {name: round(median(values), 1) for name, values in series.items()}
    if (clocks := series.get("clock_mhz")) and min(clocks) < max(clocks):
        conditions |= {"lowest_clock_mhz": min(clocks), "highest_clock_mhz": max(clocks)}
    if causes := sorted({cause for reading in readings for cause in reading.disturbances}):
        conditions["disturbances"] = ", ".join(causes)
    return conditions
