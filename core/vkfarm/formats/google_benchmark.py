"""The parser for Google Benchmark, as JSON and on the console. The time is the real time, never the CPU's."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from vkfarm.errors import InputError
from vkfarm.formats.model import Place, Row, timed, untimed
from vkfarm.formats.text import json_objects, number
from vkfarm.formats.vendors import vendor
from vkfarm.model.device import UNKNOWN

_UNITS = {"ns": 1e-3, "us": 1.0, "µs": 1.0, "ms": 1e3, "s": 1e6}
_TIMES = re.compile(r"(?<=\s)(\S{1,40}) (ns|us|µs|ms|s)\s+\S{1,40} (?:ns|us|µs|ms|s)(?:\s+\d+|\s*$)")
_CUT = re.compile(r"(?<=\s\s)[\d.]{1,40} (?:ns|us|ms|s)\b")
_FAULT = re.compile(r" (ERROR OCCURRED|SKIPPED): '?(.*)")
_AGGREGATE = re.compile(r"_(mean|median|stddev|cv|BigO|RMS)$")
_COUNTER = re.compile(r"(?<=\s)(\S{1,200} median ns)=([\d.]+)([kMG]?)")
_SIZES = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9}
_DEVICE_KEYS = ("device", "device_name", "gpu", "gpu_name", "vulkan_device")
_DEVICE_LINE = re.compile(rf"^(?:{'|'.join(_DEVICE_KEYS)}): (.+)$", re.MULTILINE)
_JSON = re.compile(r'"benchmarks"\s*:|"num_cpus"\s*:')
_CONSOLE = re.compile(r"^Run on \(\d+ X |^Benchmark +Time +CPU|Failed to match any benchmarks", re.MULTILINE)
_SHADER_TIME = " median ns"


def recognises(text: str) -> bool:
    return any(pattern.search(text) for pattern in (_JSON, _CONSOLE, _TIMES, _FAULT))


def rows(text: str) -> Iterator[tuple[Place, Row]]:
    if not _JSON.search(text):
        named = _DEVICE_LINE.search(text)
        yield from _rows(_console(text), named[1].strip() if named else "")
        return
    for document in json_objects(text):
        context, entries = document.get("context") or {}, document.get("benchmarks") or []
        if not (isinstance(entries, list) and all(isinstance(value, dict) for value in (context, *entries))):
            raise InputError("`context` must be an object, and `benchmarks` a list of objects")
        yield from _rows(entries, next((str(context[key]) for key in _DEVICE_KEYS if context.get(key)), ""))


def why_empty(text: str) -> str:
    complaint = next((line.strip() for line in text.split("\n") if re.search(r"(?i)\berror\b|failed", line)), "")
    return "Google Benchmark printed no rows" + (f"; it says: {complaint[:300]}" if complaint else "")


def _console(text: str) -> Iterator[dict[str, Any]]:
    """Yield each row of the console's table in the form that the JSON has."""
    for line in text.split("\n"):
        if fault := _FAULT.search(line):
            flag = "skipped" if fault[1] == "SKIPPED" else "error_occurred"
            yield {"name": line[: fault.start()].strip(), flag: True, "error_message": fault[2].rstrip("' ")}
        elif times := _TIMES.search(line):
            counters = {name: number(size) * _SIZES[unit] for name, size, unit in _COUNTER.findall(line)}
            yield {"name": line[: times.start()].strip(), "real_time": times[1], "time_unit": times[2], **counters}
        elif cut := _CUT.search(line):
            yield {"name": line[: cut.start()].strip()}


def _rows(entries: Iterable[Mapping[str, Any]], device: str) -> Iterator[tuple[Place, Row]]:
    """Yield each benchmark's repetitions, or else the median or the mean that stands for them."""
    runs: dict[str, dict[str, list[Mapping[str, Any]]]] = {}
    for entry in entries:
        name, aggregate = _identity(entry)
        runs.setdefault(name, {}).setdefault(aggregate, []).append(entry)
    for name, kinds in runs.items():
        if len(kinds) == 1 and (lone := next(iter(kinds))) and "run_type" not in kinds[lone][0]:
            name, kinds = f"{name}_{lone}", {"": kinds[lone]}  # a benchmark that is only named like an aggregate
        first, _, rest = name.partition("/")
        place, name = (Place(first), rest) if rest and _is_device(first) else (Place(device), name)
        chosen = kinds.get("") or kinds.get("median") or kinds.get("mean") or []
        for entry in chosen:
            yield from ((place, row) for row in _entry_rows(name, entry))
        if not chosen:
            yield place, untimed(name, "skipped", f"only statistics that are not times: {', '.join(kinds)}")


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
    if "real_time" not in entry or unit not in _UNITS:
        return [untimed(name, "unreadable", "the row lacks a real time in a known unit")]
    shaders = {key.removesuffix(_SHADER_TIME): value for key, value in entry.items() if key.endswith(_SHADER_TIME)}
    try:
        own = timed(name, number(entry["real_time"]) * _UNITS[unit])
        return [own, *(timed(f"{name}/shader:{shader}", number(ns) / 1e3) for shader, ns in shaders.items())]
    except ValueError as error:
        return [untimed(name, "unreadable", str(error))]
