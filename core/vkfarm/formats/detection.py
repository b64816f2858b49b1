"""Detection of the format that a text is in, and the entry point for parsing it."""

import csv
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from vkfarm.errors import InputError
from vkfarm.formats.model import Entry, Hints, Reading, gather
from vkfarm.formats.pastes.layout import CRASH, labelled
from vkfarm.formats.tables import reader
from vkfarm.formats.text import clean, quoted_lines
from vkfarm.formats.tools import (
    backend_ops,
    criterion,
    google_benchmark,
    llama_bench,
    ncnn,
    pytest_benchmark,
    timings,
    vulkan_timings,
)

LONGEST_TEXT = 16 * 2**20
LONGEST_NAME = 1000


class OutputParser(Protocol):
    """The functions that a format's module provides."""

    def recognises(self, text: str) -> bool: ...
    def entries(self, text: str, hints: Hints) -> Iterator[Entry]: ...
    def why_empty(self, text: str) -> str: ...


_FORMATS: dict[str, OutputParser] = {
    "vkfarm": timings,
    "llama-bench": llama_bench,
    "test-backend-ops": backend_ops,
    "google-benchmark": google_benchmark,
    "benchncnn": ncnn,
    "vulkan-timings": vulkan_timings,
    "criterion": criterion,
    "pytest-benchmark": pytest_benchmark,
    "table": reader,
}
FORMATS = tuple(_FORMATS)


class UnknownOutputError(InputError):
    """No parser recognises the text."""


class Paste(NamedTuple):
    """The rows of a text that a person put together, with nothing merged yet."""

    format: str
    entries: list[Entry]


def read(text: str, format: str | None = None) -> Reading:
    """Read what one invocation of a program printed. Just any table is taken for timings only if `format` says so.

    Return at least one row, though perhaps none with a time, or raise an InputError that says why not.
    """
    found = _detect(_cleaned(text, format), [format] if format else FORMATS[:-1], Hints())
    return Reading(format=found.format, sections=gather(found.entries))


def read_paste(text: str, format: str | None = None, hints: Hints | None = None) -> Paste:
    """Read a text that may hold several invocations, and a person's words between them."""
    cleaned = _cleaned(text, format)
    found = _detect(cleaned, [format] if format else FORMATS, hints or Hints())
    return Paste(found.format, [entry.tidied() for entry in labelled(cleaned, found.entries, quoted_lines(text))])


def _cleaned(text: str, format: str | None) -> str:
    if format is not None and format not in _FORMATS:
        raise InputError(f"unknown format {format!r}: choose among {', '.join(FORMATS)}")
    if len(text) > LONGEST_TEXT:
        raise InputError(f"the text is longer than {LONGEST_TEXT // 2**20} MiB")
    text = clean(text.encode(errors="replace").decode())
    if not text.strip():
        raise InputError("no timings: the text is empty")
    return text


def _detect(text: str, formats: Sequence[str], hints: Hints) -> Paste:
    """Return the rows of the one tool that the text has, or failing that those of any table."""
    candidates = [name for name in formats if name != "table" and _FORMATS[name].recognises(text)]
    found = [paste for name in candidates if (paste := _parse(text, name, hints)).entries]
    if not found and "table" in formats and reader.recognises(text):
        found = [paste for paste in [_parse(text, "table", hints)] if paste.entries]
    found = [paste for paste in found if any(entry.row.us for entry in paste.entries)] or found[:1]
    if len(found) > 1:
        raise InputError(f"it holds rows of {' and of '.join(paste.format for paste in found)}: choose with --format")
    if found:
        return found[0]
    if not candidates:
        raise UnknownOutputError(
            f"no timings: this is not the output of {'any of ' * (len(formats) > 1)}{', '.join(formats)}"
        )
    crash = next((f"; it crashed with: {line.strip()[:300]}" for line in text.split("\n") if CRASH.search(line)), "")
    raise InputError(f"no timings: {_FORMATS[candidates[0]].why_empty(text)}{crash}")


def _parse(text: str, format: str, hints: Hints) -> Paste:
    try:
        entries = list(_FORMATS[format].entries(text, hints))
    except (csv.Error, ValueError) as error:
        raise InputError(f"it cannot be read as {format}: {str(error).partition(chr(10))[0]}") from None
    for entry in entries:
        if len(entry.row.name) > LONGEST_NAME:
            raise InputError(f"the name that starts {entry.row.name[:40]!r} has more than {LONGEST_NAME} characters")
    return Paste(format, entries)
