"""The parser for ncnn's `benchncnn`. The time is the average."""

import re
from collections.abc import Iterator

from vkfarm.formats.model import Entry, Hints, Place, Row, measured, untimed

_ROW = re.compile(r"(?<!\S)(\S{1,200}(?: [cg]pu)?)\s+min\s*=")
_AVERAGE = re.compile(r"avg\s*=\s*(\S+)")
_DEVICE = re.compile(r"\s*\[(\d+) ([^\]]{1,200})\]\s+[\w/-]+=")
_CHOICE = re.compile(r"\s*gpu_device\s*=\s*(-?\d+)")
_SETTING = re.compile(r"\s*(num_threads|powersave)\s*=\s*(\d+)")


def recognises(text: str) -> bool:
    return "loop_count = " in text or bool(_AVERAGE.search(text) and _ROW.search(text))


def entries(text: str, hints: Hints) -> Iterator[Entry]:
    listed: dict[str, str] = {}
    chosen = ""
    settings: dict[str, str] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if found := _DEVICE.match(line):
            listed[found[1]] = found[2]
        elif found := _CHOICE.match(line):
            chosen = found[1]
        elif found := _SETTING.match(line):
            settings[found[1]] = found[2]
        elif found := _ROW.search(line):
            name, _, processor = found[1].partition(" ")
            place = Place("CPU") if processor == "cpu" else _place(listed, chosen)
            yield Entry(place, _row(name, line).with_settings(settings), number)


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
    return measured(name, average[1], 1e3)
