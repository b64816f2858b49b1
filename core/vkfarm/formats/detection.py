"""Detection of the format that a text is in, and the entry point for parsing it."""

import csv
from collections.abc import Iterator
from typing import Protocol

from vkfarm.errors import InputError
from vkfarm.formats import backend_ops, google_benchmark, llama_bench, ncnn, timings
from vkfarm.formats.model import Place, Reading, Row, gather
from vkfarm.formats.text import clean

LONGEST_TEXT = 16 * 2**20
LONGEST_NAME = 1000


class OutputParser(Protocol):
    """The functions that a format's module provides."""

    def recognises(self, text: str) -> bool: ...
    def rows(self, text: str) -> Iterator[tuple[Place, Row]]: ...
    def why_empty(self, text: str) -> str: ...


_FORMATS: dict[str, OutputParser] = {
    "vkfarm": timings,
    "llama-bench": llama_bench,
    "test-backend-ops": backend_ops,
    "google-benchmark": google_benchmark,
    "benchncnn": ncnn,
}
FORMATS = tuple(_FORMATS)


def read(text: str, format: str | None = None) -> Reading:
    """Return at least one row, though perhaps none with a time, or raise an InputError that says why not."""
    if format is not None and format not in _FORMATS:
        raise InputError(f"unknown format {format!r}: choose among {', '.join(FORMATS)}")
    if len(text) > LONGEST_TEXT:
        raise InputError(f"the text is longer than {LONGEST_TEXT // 2**20} MiB")
    text = clean(text.encode(errors="replace").decode())
    if not text.strip():
        raise InputError("no timings: the text is empty")
    candidates = [name for name, parser in _FORMATS.items() if format in (None, name) and parser.recognises(text)]
    if not candidates:
        raise InputError(f"no timings: this is not the output of {format or 'any of ' + ', '.join(FORMATS)}")
    readings = [reading for name in candidates if (reading := _read(text, name)).rows]
    readings = [reading for reading in readings if any(row.us for row in reading.rows)] or readings[:1]
    if not readings:
        raise InputError(f"no timings: {_FORMATS[candidates[0]].why_empty(text)}")
    if len(readings) > 1:
        formats = " and of ".join(reading.format for reading in readings)
        raise InputError(f"it holds rows of {formats}: choose with --format")
    return readings[0]


def _read(text: str, format: str) -> Reading:
    try:
        reading = Reading(format=format, sections=gather(_FORMATS[format].rows(text)))
    except (csv.Error, ValueError) as error:
        raise InputError(f"it cannot be read as {format}: {str(error).partition(chr(10))[0]}") from None
    for row in reading.rows:
        if len(row.name) > LONGEST_NAME:
            raise InputError(f"the name that starts {row.name[:40]!r} has more than {LONGEST_NAME} characters")
    return reading
