"""The parser for ncnn's `benchncnn`. The time is the average."""

import re
from collections.abc import Iterator

from vkfarm.formats.model import Place, Row, timed, untimed
from vkfarm.formats.text import number

_ROW = re.compile(r"(?<!\S)(\S{1,200})\s+min\s*=")
_AVERAGE = re.compile(r"avg\s*=\s*(\S+)")
_DEVICE = re.compile(r"\s*\[(\d+) ([^\]]{1,200})\]\s+[\w/-]+=")
_CHOICE = re.compile(r"\s*gpu_device\s*=\s*(-?\d+)")


def recognises(text: str) -> bool:
    return "loop_count = " in text or bool(_AVERAGE.search(text) and _ROW.search(text))


def rows(text: str) -> Iterator[tuple[Place, Row]]:
    listed: dict[str, str] = {}
    chosen = ""
    for line in text.split("\n"):
        if found := _DEVICE.match(line):
            listed[found[1]] = found[2]
        elif found := _CHOICE.match(line):
            chosen = found[1]
        elif found := _ROW.search(line):
            yield _place(listed, chosen), _row(found[1], line)


def why_empty(text: str) -> str:
    return "benchncnn printed its settings but no rows"


def _place(listed: dict[str, str], chosen: str) -> Place:
    if chosen.startswith("-"):
        return Place("CPU")
    if not chosen and len(models := set(listed.values())) == 1:
        return Place(models.pop())
    return Place(listed.get(chosen, ""), slot=chosen and f"gpu_device {chosen}")


def _row(name: str, line: str) -> Row:
    if not (average := _AVERAGE.search(line)):
        return untimed(name, "unreadable", "the row ends before its average")
    try:
        return timed(name, number(average[1]) * 1e3)
    except ValueError as error:
        return untimed(name, "unreadable", str(error))
