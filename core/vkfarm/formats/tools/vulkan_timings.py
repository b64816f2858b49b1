"""The parser for the log that ggml prints under GGML_VK_PERF_LOGGER. The time is the mean of one call."""

import re
from collections.abc import Iterator

from vkfarm.formats.ggml import Listings, device_used
from vkfarm.formats.model import Entry, Hints, measured

_ROW = re.compile(r"^ {0,8}([A-Z][^:\n]{0,500}): \d{1,20} x (\S{1,40}) us\b", re.MULTILINE)


def recognises(text: str) -> bool:
    return "Vulkan Timings:" in text or bool(_ROW.search(text))


def entries(text: str, hints: Hints) -> Iterator[Entry]:
    rows = {number: row for number, line in enumerate(text.split("\n"), 1) if (row := _ROW.match(line))}
    listings = Listings(text, list(rows))
    for number, row in rows.items():
        place, modes = device_used(listings.at(number), {"backend": "Vulkan"})
        name = row[1].replace(", ", ",").replace(" ", "/", 1)
        yield Entry(place, measured(name, row[2]).with_settings(modes), number)


def why_empty(text: str) -> str:
    return "the log of Vulkan timings has no rows"
