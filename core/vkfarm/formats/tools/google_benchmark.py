"""The parser for Google Benchmark, in all its forms. The time is the real time, never the CPU's."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from vkfarm.errors import InputError
from vkfarm.formats.model import Entry, Hints, Place, Row, merged, timed, untimed
from vkfarm.formats.tables.grid import Header, grid_rows
from vkfarm.formats.tables.reader import COLUMN
from vkfarm.formats.text import MICROSECONDS, json_objects, number
from vkfarm.formats.vendors import vendor
from vkfarm.model.device import UNKNOWN

_TIMES = re.compile(r"(?<=\s)(\S{1,40}) (ns|us|µs|ms|s)\s+\S{1,40} (?:ns|us|µs|ms|s)(?:\s+\d+|\s*$)")
_WHOLE_ROW = re.compile(r"\d [nuµm]?s {1,40}[\d.]{1,40} [nuµm]?s {1,40}\d+(?!\S)")
_CUT = re.compile(r"(?<=\s\s)[\d.]{1,40} (?:ns|us|ms|s)\b")
_FAULT = re.compile(r" (ERROR OCCURRED|SKIPPED): '?(.*)")
_AGGREGATE = re.compile(r"_(mean|median|stddev|cv|BigO|RMS)$")
_COUNTER = re.compile(r"(?<=\s)(\S{1,200} median ns)=([\d.]+)([kMG]?)")
_SIZES = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9}
_DEVICE_KEYS = ("device", "device_name", "gpu", "gpu_name", "vulkan_device")
_DEVICE_LINE = re.compile(rf"^(?:{'|'.join(_DEVICE_KEYS)}): (.+)$")
_JSON = re.compile(r'"(?:real_time|num_cpus|error_occurred|run_type)"\s*:')
_CONSOLE = re.compile(
    r"^Run on \(\d+ X |^Benchmark +Time(?:\(\w+\))? +CPU|^\W?name\W+iterations\W+real_time|Failed to match any",
    re.MULTILINE,
)
_SHADER_TIME = " median ns"

Printed = tuple[int, Mapping[str, Any]]
"""A line's number, and its row in the form that the JSON has."""


def recognises(text: str) -> bool:
    return any(pattern.search(text) for pattern in (_JSON, _CONSOLE, _WHOLE_ROW, _FAULT))


def entries(text: str, hints: Hints) -> Iterator[Entry]:
    if _JSON.search(text):
        return _json(text)
    return _comparison(text) if "Time Old" in text else _console(text)


def _json(text: str) -> Iterator[Entry]:
    for line, document in json_objects(text):
        context, rows = document.get("context") or {}, document.get("benchmarks") or []
        if not (isinstance(rows, list) and all(isinstance(value, dict) for value in (context, *rows))):
            raise InputError("`context` must be an object, and `benchmarks` a list of objects")
        device = next((str(context[key]) for key in _DEVICE_KEYS if context.get(key)), "")
        yield from _invocation([(line, row) for row in rows], device)


def why_empty(text: str) -> str:
    complaint = next((line.strip() for line in text.split("\n") if re.search(r"(?i)\berror\b|failed", line)), "")
    return "Google Benchmark printed no rows" + (f"; it says: {complaint[:300]}" if complaint else "")


def _comparison(text: str) -> Iterator[Entry]:
    """Read the table of compare.py. Its times are rounded and have no unit, so its exact ratio is taken."""
    rows = grid_rows(text, lambda header: "Time Old" in header)
    changes = [row for row in rows if row.is_whole and not row.is_summary and re.fullmatch(r"[-+][\d.]+", row.cells[1])]
    for label, share in (("old", 0), ("new", 1)):
        printed = [(row.line, {"name": row.cells[0], "real_time": 1 + share * number(row.cells[1])}) for row in changes]
        for entry in _invocation(printed, ""):
            yield entry._replace(row=entry.row.as_relative(), labels={COLUMN: label})


def _is_table(header: Header) -> bool:
    return "real_time" in header or (header[0] == "Benchmark" and header[1].startswith("Time("))


def _tabulated(text: str) -> dict[int, Mapping[str, Any]]:
    """Return the rows of the CSV, or of an old console whose header has the unit, by line."""
    found: dict[int, Mapping[str, Any]] = {}
    for row in grid_rows(text, _is_table):
        if "real_time" in row.header and not row.is_summary:
            found[row.line] = {key: cell for key, cell in row.fields.items() if cell.lower() not in ("", "false")}
        elif "real_time" not in row.header:
            found[row.line] = {"name": row.cells[0], "real_time": row.cells[1], "time_unit": row.header[1][5:-1]}
    return found


def _console(text: str) -> Iterator[Entry]:
    """Read each invocation apart. One ends at a header, a code fence or the name of a device."""
    tabulated = _tabulated(text)
    printed: list[Printed] = []
    device = ""
    for at, line in enumerate(text.split("\n"), 1):
        if (named := _DEVICE_LINE.match(line)) or _CONSOLE.match(line) or line.startswith("```"):
            yield from _invocation(printed, device)
            printed, device = [], named[1].strip() if named else device
        elif row := tabulated.get(at) or _console_row(line):
            printed.append((at, row))
    yield from _invocation(printed, device)


def _console_row(line: str) -> Mapping[str, Any] | None:
    if fault := _FAULT.search(line):
        flag = "skipped" if fault[1] == "SKIPPED" else "error_occurred"
        return {"name": line[: fault.start()].strip(), flag: True, "error_message": fault[2].rstrip("' ")}
    if times := _TIMES.search(line):
        counters = {name: number(size) * _SIZES[unit] for name, size, unit in _COUNTER.findall(line)}
        return {"name": line[: times.start()].strip(), "real_time": times[1], "time_unit": times[2], **counters}
    return {"name": line[: cut.start()].strip()} if (cut := _CUT.search(line)) else None


def _benchmarks(printed: Iterable[Printed]) -> list[tuple[str, dict[str, list[Printed]]]]:
    """Group the rows by benchmark and aggregate. A name that comes again after its aggregates starts afresh."""
    groups: list[tuple[str, dict[str, list[Printed]]]] = []
    latest: dict[str, dict[str, list[Printed]]] = {}
    for line, row in printed:
        name, aggregate = _identity(row)
        kinds = latest.get(name)
        if kinds is None or (aggregate in kinds if aggregate else any(kinds)):
            kinds = latest[name] = {}
            groups.append((name, kinds))
        kinds.setdefault(aggregate, []).append((line, row))
    return groups


def _invocation(printed: Iterable[Printed], device: str) -> Iterator[Entry]:
    """Yield the median of each benchmark's repetitions, or else the median or the mean that stands for them."""
    for name, kinds in _benchmarks(printed):
        lone, ((line, first_row), *_) = next(iter(kinds.items()))
        if len(kinds) == 1 and lone and "run_type" not in first_row:
            name, kinds = f"{name}_{lone}", {"": kinds[lone]}  # a benchmark that is only named like an aggregate
        first, _, rest = name.partition("/")
        place, name = (Place(first), rest) if rest and _is_device(first) else (Place(device), name)
        chosen = kinds.get("") or kinds.get("median") or kinds.get("mean") or []
        are_repetitions = len(kinds) > 1 or "repetition_index" in first_row
        repeats: dict[tuple[str, int], list[Row]] = {}
        for at, fields in chosen:
            for row in _entry_rows(name, fields):
                repeats.setdefault((row.name, line if are_repetitions else at), []).append(row)
        yield from (Entry(place, merged(rows), at) for (_, at), rows in repeats.items())
        if not chosen:
            reason = f"only statistics that are not times: {', '.join(kinds)}"
            yield Entry(place, untimed(name, "skipped", reason), line)


def _is_device(part: str) -> bool:
    """uVkCompute starts each name with the device's."""
    return vendor(part) != UNKNOWN and bool(re.search(r"[ -]", part)) and "<" not in part


def _identity(entry: Mapping[str, Any]) -> tuple[str, str]:
    name = str(entry.get("name") or "unnamed")
    if entry.get("run_type") == "aggregate":
        aggregate = str(entry.get("aggregate_name") or name.rpartition("_")[2])
        return name.removesuffix(f"_{aggregate}"), aggregate
    suffix = None if "run_type" in entry else _AGGREGATE.search(name)
    return (name[: suffix.start()], suffix[1]) if suffix else (name, "")


def _entry_rows(name: str, entry: Mapping[str, Any]) -> list[Row]:
    """ExecuTorch keeps each shader's GPU time in a counter, which becomes a row too."""
    if entry.get("error_occurred"):
        return [untimed(name, "failed", str(entry.get("error_message") or "error"))]
    if entry.get("skipped"):
        return [untimed(name, "skipped", str(entry.get("skip_message") or entry.get("error_message") or "skipped"))]
    unit = str(entry.get("time_unit", "ns"))
    if "real_time" not in entry or unit not in MICROSECONDS:
        return [untimed(name, "unreadable", "the row lacks a real time in a known unit")]
    shaders = {key.removesuffix(_SHADER_TIME): value for key, value in entry.items() if key.endswith(_SHADER_TIME)}
    try:
        own = timed(name, number(entry["real_time"]) * MICROSECONDS[unit])
        return [own, *(timed(f"{name}/shader:{shader}", number(ns) / 1e3) for shader, ns in shaders.items())]
    except ValueError as error:
        return [untimed(name, "unreadable", str(error))]
