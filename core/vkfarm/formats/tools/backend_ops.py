"""The parser for llama.cpp's `test-backend-ops perf`, on the console and as SQL."""

import re
from bisect import bisect_left
from collections.abc import Iterator

from vkfarm.errors import InputError
from vkfarm.formats.ggml import ListedDevice, Listing, Listings
from vkfarm.formats.model import Entry, Hints, Place, Row, timed, untimed
from vkfarm.formats.text import number, sql_rows

_NAME = r"\b[A-Z][A-Z0-9_]{0,60}\((?:\w{1,60}=[^\s()]{0,2000})?\)"
_START = re.compile(
    rf"(?P<name>{_NAME}):|Backend \d+/\d+(?:: | \()(?P<slot>\w+)|Device description: (?P<device>[^\n]*)"
)
_TIME = re.compile(r"\b\d{1,20} runs\s+[-\u2013]\s+(\S{1,40})\s+[uµμ]s/run")
_WORK = re.compile(r"[-\u2013]\s+(\d{1,20}(?:\.\d+)?)\s+(?:([kMGT]?)FLOP|kB)/run")
_SIZES = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_FAULT = re.compile(r"FAIL|GGML_ASSERT|[Ee]rror|[Ff]ailed|Aborted|Segmentation fault|terminate called")
_CHECKED_ONLY = "checked but not timed: run `test-backend-ops perf`, not `test`"


def recognises(text: str) -> bool:
    return bool(_START.search(text) or _TIME.search(text) or "test_backend_ops" in text or "op_params" in text)


def entries(text: str, hints: Hints) -> Iterator[Entry]:
    if "INSERT INTO test_backend_ops" in text:
        yield from _sql(text)
    elif "op_params" in text and "test_backend_ops" not in text:
        raise InputError("the CSV of test-backend-ops has no timing columns: use its console output, or --output sql")
    else:
        yield from _console(text)


def why_empty(text: str) -> str:
    if re.search(r"\bOK\b", text):
        return "test-backend-ops printed OK but timed nothing, as it does when -o or -p matches no operation"
    return "test-backend-ops printed no rows"


def _console(text: str) -> Iterator[Entry]:
    """A row reaches to the start of the next, since logs and line wrapping come between a name and its time."""
    starts = list(_START.finditer(text))
    ends = [start.start() for start in starts] + [len(text)]
    breaks = [found.start() for found in re.finditer("\n", text)]
    lines = [bisect_left(breaks, start.start()) + 1 for start in starts]
    listings = Listings(text, [line for line, start in zip(lines, starts, strict=True) if start["name"]])
    slot = described = ""
    under: Listing | None = None  # The listing under which the present backend has had rows.
    first = _device(listings.at(lines[0] if lines else len(breaks) + 1), "", "").place
    nameless = [(first, 1, time) for time in _TIME.findall(text, 0, ends[0])]
    for start, end, line in zip(starts, ends[1:], lines, strict=True):
        body, listing = text[start.end() : end], listings.at(line)
        times = _TIME.findall(body)
        if start["slot"]:
            slot, described, under = start["slot"], "", None
        elif start["name"]:
            if listing and under is not None and under is not listing:
                slot = described = ""
            place, modes = _device(under := listing, slot, described)
            yield Entry(place, _row(start["name"], body).with_settings(modes), line)
            times = times[1:] if _TIME.search(_row_text(body)) else times
        else:
            described, under = start["device"].strip(), None
        nameless += [(_device(listing, slot, described).place, line, time) for time in times]
    for count, (place, line, time) in enumerate(nameless, 1):
        reason = f"a time of {time} µs has lost the start of its row"
        yield Entry(place, untimed(f"unnamed/{count}", "unreadable", reason), line)


def _device(listing: Listing, slot: str, described: str) -> ListedDevice:
    """Return a backend's device. A listing that names another card in its slot is that of another invocation."""
    if slot == "CPU":
        return ListedDevice(Place(f"CPU ({described})" if described else "CPU", "", slot))
    listed = next(iter(listing.values())) if len(listing) == 1 and not slot else listing.get(slot)
    if listed and listed.place.device.startswith(described):
        return listed._replace(place=listed.place._replace(device=described or listed.place.device))
    return ListedDevice(Place(described, "", slot))


def _row_text(body: str) -> str:
    """Return the part of the text after a row's name that belongs to the row, which may end on its first line."""
    first = body.partition("\n")[0]
    return first if re.match(r"\s*(not supported|skipping|OK\b|FAIL)", first) else body


def _row(name: str, body: str) -> Row:
    body = _row_text(body)
    if time := _TIME.search(body):
        try:
            row = timed(name, number(time[1]))
        except ValueError as error:
            return untimed(name, "unreadable", str(error))
        if not (work := _WORK.match(body[time.end() :].lstrip())):
            return row
        amount = {"bytes": float(work[1]) * 1024} if work[2] is None else {"flops": float(work[1]) * _SIZES[work[2]]}
        return row.model_copy(update=amount)
    status = body.strip().partition("\n")[0]
    if status.startswith("not supported"):
        return untimed(name, "unsupported", "not supported")
    if status.startswith(("skipping", "OK")):
        return untimed(name, "skipped", _CHECKED_ONLY if status.startswith("OK") else status)
    if fault := next((line for line in body.split("\n") if _FAULT.search(line)), ""):
        return untimed(name, "failed", fault)
    return untimed(name, "unreadable", "the row ends before its time")


def _sql(text: str) -> Iterator[Entry]:
    rows = dict(sql_rows(text, "test_backend_ops"))
    listings = Listings(text, list(rows))
    for line, fields in rows.items():
        place, modes = _device(listings.at(line), fields.get("backend_name", ""), fields.get("device_description", ""))
        yield Entry(place, _sql_row(fields).with_settings(modes), line)


def _sql_row(fields: dict[str, str]) -> Row:
    name = f"{fields.get('op_name') or 'unnamed'}({fields.get('op_params', '')})"
    if fields.get("supported") == "0":
        return untimed(name, "unsupported", "not supported")
    if fields.get("passed") == "0":
        return untimed(name, "failed", fields.get("error_message") or "failed")
    if fields.get("test_mode", "perf") != "perf":
        return untimed(name, "skipped", _CHECKED_ONLY)
    try:
        row, rate = timed(name, number(fields.get("time_us", ""))), number(fields.get("flops") or 0)
    except ValueError as error:
        return untimed(name, "unreadable", str(error))
    return row.model_copy(update={"flops": rate * row.us / 1e6}) if row.us and 0 < rate < 1e30 else row
