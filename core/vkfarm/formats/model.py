"""The rows of one tool's output, by device."""

import re
import statistics
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from vkfarm.formats.names import benchmark_name
from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.record import Record

RowStatus = Literal["timed", "unsupported", "failed", "skipped", "unreadable"]
SHORTEST_US, LONGEST_US = 1e-9, 1e15
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


class Row(Record):
    """One benchmark in a tool's output."""

    name: str
    state: RowStatus = "timed"
    us: float | None = None
    """The time in microseconds, which is positive and finite if the row is `timed`, and None otherwise."""
    samples: tuple[float, ...] = ()
    reason: str = ""
    """Why there is no time."""
    flops: float | None = None
    bytes: float | None = None
    settings: dict[str, str] = {}
    """What the tool says of the run besides the name."""

    @property
    def benchmark(self) -> BenchmarkName:
        return benchmark_name(self.name)


class Place(NamedTuple):
    """Where the text says that a row was measured."""

    device: str = ""
    driver: str = ""
    slot: str = ""


class Section(Record):
    """One device's rows, no two of which have the same benchmark."""

    device: str = ""
    """The device's name is empty where the text gives none."""
    driver: str = ""
    slot: str = ""
    """The tool's own name for the device, such as Vulkan1, which tells two of one model apart."""
    rows: tuple[Row, ...]


class Reading(Record):
    """The parsed output of one tool."""

    format: str
    sections: tuple[Section, ...]

    @property
    def rows(self) -> list[Row]:
        return [row for section in self.sections for row in section.rows]


def timed(name: str, us: float, samples: Sequence[float] = ()) -> Row:
    """Return a row with this time, or an `unreadable` one if the number cannot be a time."""
    for value in (us, *samples):
        if not SHORTEST_US <= value <= LONGEST_US:
            return untimed(name, "unreadable", f"{value:g} µs is not a usable time")
    return Row(name=name, us=us, samples=tuple(samples))


def untimed(name: str, state: RowStatus, reason: str) -> Row:
    return Row(name=name, state=state, reason=_tidy(reason)[:300])


def gather(found: Iterable[tuple[Place, Row]]) -> tuple[Section, ...]:
    """Group the rows by device, and merge those with the same benchmark."""
    places: dict[Place, dict[str, list[Row]]] = {}
    for place, row in found:
        tidy = row.model_copy(update={"name": _tidy(row.name)})
        places.setdefault(Place(*map(_tidy, place)), {}).setdefault(tidy.benchmark, []).append(tidy)
    return tuple(
        Section(**place._asdict(), rows=tuple(map(_merged, repeats.values()))) for place, repeats in places.items()
    )


def _tidy(text: str) -> str:
    """Return one printable line, whatever a JSON string's escapes held."""
    return " ".join(_CONTROL.sub(" ", unicodedata.normalize("NFC", text)).split())


def _merged(repeats: list[Row]) -> Row:
    """Merge repeats into one row, with their median as its time. One failure fails them all."""
    times = [row for row in repeats if row.us is not None]
    faults = [row for row in repeats if row.state in ("failed", "unreadable")]
    if faults or len(times) < 2:
        return (faults or times or repeats)[0]
    samples = tuple(sample for row in times for sample in row.samples or (row.us,))
    return times[0].model_copy(update={"us": statistics.median(row.us or 0 for row in times), "samples": samples})
