"""The parser for vkfarm's own JSON, which any harness can print."""

import re
import statistics
from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Field, StrictFloat, ValidationError, model_validator

from vkfarm.errors import InputError
from vkfarm.formats.model import Entry, Hints, Place, Row, timed, untimed
from vkfarm.formats.text import json_objects
from vkfarm.model.record import Record

Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class TimingEntry(Record):
    name: str = Field(min_length=1)
    us: StrictFloat | None = None
    samples_us: tuple[StrictFloat, ...] = ()
    flops: Amount | None = None
    bytes: Amount | None = None
    error: str = ""
    unsupported: str = ""
    skipped: str = ""

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        given = (self.us is not None or self.samples_us, self.error, self.unsupported, self.skipped)
        if sum(map(bool, given)) != 1:
            raise ValueError("give a time (us or samples_us), or else one of error, unsupported and skipped")
        return self

    def row(self) -> Row:
        if self.error:
            return untimed(self.name, "failed", self.error)
        if self.unsupported or self.skipped:
            return untimed(self.name, "skipped" if self.skipped else "unsupported", self.skipped or self.unsupported)
        row = timed(self.name, statistics.median(self.samples_us) if self.us is None else self.us, self.samples_us)
        return row.model_copy(update={"flops": self.flops, "bytes": self.bytes})


class Timings(Record):
    device: str | None = None
    driver: str | None = None
    timings: tuple[TimingEntry, ...]


def recognises(text: str) -> bool:
    return bool(re.search(r'"timings"\s*:', text))


def entries(text: str, hints: Hints) -> Iterator[Entry]:
    for line, document in json_objects(text):
        try:
            found = Timings.model_validate(document)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        place = Place(found.device or "", found.driver or "")
        yield from (Entry(place, timing.row(), line) for timing in found.timings)


def why_empty(text: str) -> str:
    return "`timings` is empty"
