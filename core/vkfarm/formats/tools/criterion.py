"""The parser for the console of Rust's criterion. The time is its estimate, the middle one of three."""

import re
from collections.abc import Iterator

from vkfarm.formats.model import Entry, Hints, Place, measured
from vkfarm.formats.text import MICROSECONDS

_UNIT = "|".join(MICROSECONDS)
_TIME = re.compile(rf"time:\s{{1,9}}\[\S{{1,40}} (?:{_UNIT}) (\S{{1,40}}) ({_UNIT}) \S{{1,40}} (?:{_UNIT})\]")


def recognises(text: str) -> bool:
    return bool(_TIME.search(text))


def entries(text: str, hints: Hints) -> Iterator[Entry]:
    """A long name has a line of its own, above its time."""
    above = (0, "unnamed")
    for number, line in enumerate(text.split("\n"), 1):
        if time := _TIME.search(line):
            at, name = (number, own) if (own := line[: time.start()].strip()) else above
            yield Entry(Place(), measured(name, time[1], MICROSECONDS[time[2]]), at)
        elif line.strip():
            above = (number, line.strip())


def why_empty(text: str) -> str:
    return "criterion printed no rows"
