"""The parser for pytest-benchmark's JSON. The time is the median. Its console is an ordinary table."""

import re
from collections.abc import Iterator

from vkfarm.errors import InputError
from vkfarm.formats.model import Entry, Hints, Place, measured
from vkfarm.formats.text import json_objects


def recognises(text: str) -> bool:
    return bool(re.search(r'"machine_info"\s*:', text))


def entries(text: str, hints: Hints) -> Iterator[Entry]:
    for line, document in json_objects(text):
        try:
            rows = [measured(str(test["name"]), test["stats"]["median"], 1e6) for test in document["benchmarks"]]
        except (KeyError, TypeError):
            raise InputError("each of pytest-benchmark's `benchmarks` must have a `name` and a median") from None
        yield from (Entry(Place(), row, line) for row in rows)


def why_empty(text: str) -> str:
    return "`benchmarks` is empty"
