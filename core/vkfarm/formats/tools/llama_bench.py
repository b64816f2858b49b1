"""The parser for llama.cpp's `llama-bench`, as Markdown, CSV, JSON or SQL. A row's time is that of its whole test."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from vkfarm.errors import InputError
from vkfarm.formats.ggml import indices_used
from vkfarm.formats.model import Entry, Hints, Place, Row, timed, untimed
from vkfarm.formats.tables import reader
from vkfarm.formats.tables.grid import cells_of, grid_rows
from vkfarm.formats.text import decimal_mark, json_objects, number, sql_rows, table_number

_HEADER = re.compile(r"[|\t] {0,40}test {0,40}[|\t] {0,40}t/s\b", re.IGNORECASE)
_SHORT = {
    **{"model_type": "model", "backends": "backend", "n_gpu_layers": "ngl", "flash_attn": "fa", "split_mode": "sm"},
    **{"n_threads": "threads", "no_kv_offload": "nkvo", "use_mmap": "mmap", "embeddings": "embd", "devices": "dev"},
    **{"tensor_split": "ts", "tensor_buft_overrides": "ot", "no_op_offload": "nopo", "use_direct_io": "dio"},
    **{"build_commit": "build", "model_filename": "file", "model_size": "size"},
}
_NOT_SETTINGS = {
    *("", "build_number", "cpu_info", "gpu_info", "model_n_params", "n_prompt", "n_gen", "n_depth", "test_time"),
    *("avg_ns", "stddev_ns", "avg_ts", "stddev_ts", "samples_ns", "samples_ts", "params", "test", "t/s"),
}


def recognises(text: str) -> bool:
    rows = (
        cells_of(line, mark)
        for line in text.split("\n")
        for mark in "|\t"
        if line.count(mark) >= 5 and len(line) < 2000
    )
    return bool(_HEADER.search(text)) or "avg_ts" in text.lower() or any(map(reader.implied_header, rows))


def entries(text: str, hints: Hints) -> Iterator[Entry]:
    if "INSERT INTO" in text:
        return _records(sql_rows(text, "llama_bench" if "INTO llama_bench" in text else "test"))
    if re.search(r'"avg_ts"\s*:', text):
        return _records(found for found in json_objects(text) if found[1].keys() & {"avg_ts", "model_type"})
    return _records(_csv(text, hints)) if "avg_ts" in text.lower() else reader.entries(text, hints)


def why_empty(text: str) -> str:
    return "llama-bench printed its header but no rows, so it stopped before its first result"


def _csv(text: str, hints: Hints) -> Iterator[tuple[int, Mapping[str, Any]]]:
    rows = [row for row in grid_rows(text, lambda header: "avg_ts" in map(str.lower, header)) if not row.is_summary]
    decimal = hints.decimal or decimal_mark(row.fields.get("avg_ts", "") for row in rows)
    for row in rows:
        if not row.is_whole:
            raise InputError(f"line {row.line} has {len(row.cells)} columns, and its header {len(row.header)}")
        try:
            yield row.line, {**row.fields, "avg_ts": table_number(row.fields["avg_ts"], decimal, row.line)}
        except ValueError:
            yield row.line, row.fields


def _device(record: Mapping[str, Any], settings: Mapping[str, str]) -> str:
    if record.get("backends") == "CPU":
        return "CPU"
    devices = re.split(r", (?![^()]*\))", str(record.get("gpu_info") or "")[:2000])
    return ", ".join(devices[index] for index in indices_used(len(devices), settings))


def _records(records: Iterable[tuple[int, Mapping[str, Any]]]) -> Iterator[Entry]:
    """Like the Markdown table, a name holds the model and those settings that vary."""
    devices: dict[str, list[tuple[int, Mapping[str, Any], dict[str, str]]]] = defaultdict(list)
    for line, record in records:
        settings = _settings(record)
        devices[_device(record, settings)].append((line, record, settings))
    for device, found in devices.items():
        values: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for _, _, settings in found:
            for key, value in settings.items():
                values[key][settings.get("model", "") if key in ("file", "size") else ""].add(value)
        varying = {key for key, groups in values.items() if any(len(group) > 1 for group in groups.values())}
        for line, record, settings in found:
            named = {key: value for key, value in settings.items() if key in varying}
            row = _record_row(record, {"model": settings.get("model", ""), **named}, settings)
            yield Entry(Place(device), row, line)


def _settings(record: Mapping[str, Any]) -> dict[str, str]:
    settings = {
        _SHORT.get(key, key): str(int(value) if isinstance(value, bool) else value)
        for key, value in record.items()
        if key not in _NOT_SETTINGS
    }
    if "file" in settings:
        settings["file"] = re.split(r"[/\\]", settings["file"])[-1]
    return settings


def _record_row(record: Mapping[str, Any], named: dict[str, str], settings: dict[str, str]) -> Row:
    name = _name(0, 0, 0, named)
    try:
        prompt, generated, depth = (int(number(record.get(key) or 0)) for key in ("n_prompt", "n_gen", "n_depth"))
        name = _name(prompt, generated, depth, named)
        samples = [number(ns) / 1e3 for ns in record.get("samples_ns") or ()]
        return _timed(name, prompt + generated, record.get("avg_ts", ""), samples, settings)
    except (ValueError, TypeError, OverflowError) as error:
        return untimed(name, "unreadable", str(error))


def _name(prompt: int, generated: int, depth: int, named: Mapping[str, str]) -> str:
    case = ",".join(f"{key}={value}" for key, value in named.items())
    return f"{reader.llama_test_name(prompt, generated, depth)}({case})"


def _timed(name: str, tokens: int, rate: object, samples: Iterable[float], settings: dict[str, str]) -> Row:
    if not (per_second := number(rate)) > 0:
        raise ValueError(f"{rate} tokens a second is not a usable rate")
    return timed(name, tokens * 1e6 / per_second, list(samples)).with_settings(settings)
