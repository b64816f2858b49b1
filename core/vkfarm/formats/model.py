"""The rows of one tool's output, by device."""

import re
import statistics
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Self

from vkfarm.formats.names import benchmark_name, with_parameters
from vkfarm.formats.text import DecimalMark, number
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
    relative: bool = False
    """The text gave a rate, or no unit, so `us` is only in proportion to the time."""

    @property
    def benchmark(self) -> BenchmarkName:
        return benchmark_name(self.name)

    def with_settings(self, settings: Mapping[str, str]) -> Self:
        return self.model_copy(update={"settings": {key: _tidy(value) for key, value in settings.items()}})

    def as_relative(self) -> Self:
        return self.model_copy(update={"relative": True})


class Place(NamedTuple):
    """Where the text says that a row was measured."""

    device: str = ""
    driver: str = ""
    slot: str = ""


class Entry(NamedTuple):
    """A row as it stands in a text, before any repeats are merged."""

    place: Place
    row: Row
    line: int
    labels: Mapping[str, str] = {}
    """The headings of its column and of its part of the text."""
    crash: str = ""
    """The line after it which says that the program crashed."""

    def renamed(self, added: Mapping[str, str], without: str = "") -> Self:
        name = with_parameters(self.row.name, added, without)
        return self if name == self.row.name else self._replace(row=self.row.model_copy(update={"name": name}))

    def tidied(self) -> Self:
        row = self.row.model_copy(update={"name": _tidy(self.row.name)})
        return self._replace(place=Place(*map(_tidy, self.place)), row=row)


class Hints(NamedTuple):
    """What the user says of a table that could be read in two ways."""

    better: Literal["higher", "lower"] | None = None
    decimal: DecimalMark | None = None


class Section(Record):
    """One device's rows, no two of which have the same benchmark."""

    device: str = ""
    """The device's name is empty where the text gives none."""
    driver: str = ""
    slot: str = ""
    """The tool's own name for the device, such as Vulkan1, which tells two of one model apart."""
    rows: tuple[Row, ...]
    crash: str = ""
    """The line which says that the program crashed, and so may have left rows out."""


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


def measured(name: str, figure: object, microseconds: float = 1) -> Row:
    """Return a row with this figure in a unit of that many microseconds, or an `unreadable` one."""
    try:
        return timed(name, number(figure) * microseconds)
    except ValueError as error:
        return untimed(name, "unreadable", str(error))


def untimed(name: str, state: RowStatus, reason: str) -> Row:
    return Row(name=name, state=state, reason=_tidy(reason)[:300])


def gather(entries: Iterable[Entry]) -> tuple[Section, ...]:
    """Group the rows by device, and merge those with the same benchmark."""
    places: dict[Place, dict[str, list[Row]]] = {}
    crashes: dict[Place, str] = {}
    for entry in map(Entry.tidied, entries):
        places.setdefault(entry.place, {}).setdefault(entry.row.benchmark, []).append(entry.row)
        crashes[entry.place] = crashes.get(entry.place) or _tidy(entry.crash)
    return tuple(
        Section(**place._asdict(), rows=tuple(map(merged, repeats.values())), crash=crashes[place])
        for place, repeats in places.items()
    )


def _tidy(text: str) -> str:
    """Return one printable line, whatever a JSON string's escapes held."""
    return " ".join(_CONTROL.sub(" ", unicodedata.normalize("NFC", text)).split())


def merged(repeats: list[Row]) -> Row:
    """Merge repeats into one row, with their median as its time. One failure fails them all."""
    times = [row for row in repeats if row.us is not None]
    faults = [row for row in repeats if row.state in ("failed", "unreadable")]
    if faults or len(times) < 2:
        return (faults or times or repeats)[0]
    samples = tuple(sample for row in times for sample in row.samples or (row.us,))
    return times[0].model_copy(update={"us": statistics.median(row.us or 0 for row in times), "samples": samples})
