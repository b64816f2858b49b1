"""The parser for llama.cpp's `llama-bench`, as Markdown, CSV, JSON or SQL. A row's time is that of its whole test."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from vkfarm.errors import InputError
from vkfarm.formats.ggml import listed_device
from vkfarm.formats.model import Place, Row, timed, untimed
from vkfarm.formats.text import json_objects, number, sql_rows

_HEADER = re.compile(r"[|\t] {0,40}t/s {0,40}(?:[|\t]|$)", re.MULTILINE)
_TEST = re.compile(r"(?:pp ?(\d{1,9}))?\+?(?:tg ?(\d{1,9}))?(?: ?@ ?d(\d{1,9}))?")
_RATE = re.compile(r"[\w.,'-]*")
_SHORT = {
    **{"model_type": "model", "backends": "backend", "n_gpu_layers": "ngl", "flash_attn": "fa", "split_mode": "sm"},
    **{"n_threads": "threads", "no_kv_offload": "nkvo", "use_mmap": "mmap", "embeddings": "embd", "devices": "dev"},
    **{"tensor_split": "ts", "tensor_buft_overrides": "ot", "no_op_offload": "nopo", "use_direct_io": "dio"},
    **{"build_commit": "build", "model_filename": "file", "model_size": "size"},
}
_TIE_BREAKERS = ("backend", "size")
_NOT_SETTINGS = {
    *("", "build_number", "cpu_info", "gpu_info", "model_n_params", "n_prompt", "n_gen", "n_depth", "test_time"),
    *("avg_ns", "stddev_ns", "avg_ts", "stddev_ts", "samples_ns", "samples_ts", "params", "test", "t/s"),
}


def recognises(text: str) -> bool:
    return bool(_HEADER.search(text)) or "avg_ts" in text.lower() or any(map(_headless, text.split("\n")))


def rows(text: str) -> Iterator[tuple[Place, Row]]:
    if "INSERT INTO" in text:
        return _records(sql_rows(text, "llama_bench" if "INTO llama_bench" in text else "test"))
    if re.search(r'"avg_ts"\s*:', text):
        return _records(record for record in json_objects(text) if record.keys() & {"avg_ts", "model_type"})
    return _records(_csv(text)) if "avg_ts" in text.lower() else _markdown(text)


def why_empty(text: str) -> str:
    return "llama-bench printed its header but no rows, so it stopped before its first result"


def _cells(line: str) -> list[str]:
    """A table that was copied from a rendered page has tabs for bars."""
    cells = line.strip().strip("|").split("|") if "|" in line else line.strip().split("\t")
    return [cell.strip().strip("*`") for cell in cells]


def _headless(line: str) -> list[str]:
    """Return the columns of a row whose header was not pasted: only the outer ones have fixed places."""
    cells = _cells(line)
    if len(cells) < 6 or not cells[-2] or not _TEST.fullmatch(cells[-2]):
        return []
    return ["model", "size", "params", "backend", *(f"column{at}" for at in range(5, len(cells) - 1)), "test", "t/s"]


def _markdown(text: str) -> Iterator[tuple[Place, Row]]:
    """Backend and size are part of a name only where nothing else tells two rows apart."""
    found = [
        (place, entry, _markdown_row(entry) if isinstance(entry, dict) else entry) for place, entry in _tables(text)
    ]
    values: dict[tuple[Place, str, str], set[str]] = defaultdict(set)
    for place, fields, row in found:
        if isinstance(fields, dict):
            for key in _TIE_BREAKERS:
                values[place, row.name, key].add(fields.get(key, ""))
    for place, fields, row in found:
        tie_breakers = [key for key in _TIE_BREAKERS if len(values[place, row.name, key]) > 1]
        yield place, _markdown_row(fields, tie_breakers) if tie_breakers and isinstance(fields, dict) else row


def _tables(text: str) -> Iterator[tuple[Place, dict[str, str] | Row]]:
    """Yield each row's cells by column, or an `unreadable` row where it cannot be split."""
    listed: dict[str, Place] = {}
    header: list[str] = []
    for line_number, line in enumerate(text.split("\n"), 1):
        cells = _cells(line)
        if place := listed_device(line):
            listed = {**({} if re.fullmatch(r"\D+0", place.slot) else listed), place.slot: place}
        elif "t/s" in cells:
            header = cells
        elif columns := header if len(header) == len(cells) else _headless(line):
            if set("".join(cells)) - set("-: "):
                fields = dict(zip(columns, cells, strict=True))
                yield _place(fields, listed), fields
        elif line.lstrip().startswith("|") and len(cells) > 1 and set(line) - set("-:| "):
            reason = f"line {line_number} does not have its table's columns"
            yield _place({}, listed), untimed(f"unnamed/line {line_number}", "unreadable", reason)


def _place(fields: Mapping[str, str], listed: Mapping[str, Place]) -> Place:
    if fields.get("backend") == "CPU":
        return Place("CPU")
    used = [listed[slot] for slot in fields.get("dev", "").split("/") if slot in listed] or list(listed.values())
    return used[0] if len(used) == 1 else Place(", ".join(place.device for place in used))


def _markdown_row(fields: dict[str, str], tie_breakers: Iterable[str] = ()) -> Row:
    settings = {key: value for key, value in fields.items() if key not in _NOT_SETTINGS and key != "size"}
    named = {key: value for key, value in settings.items() if key != "backend"}
    named |= {key: fields.get(key, "") for key in tie_breakers}
    test = _TEST.fullmatch(fields.get("test", ""))
    prompt, generated, depth = (int(group or 0) for group in test.groups()) if test else (0, 0, 0)
    name = _name(prompt, generated, depth, named)
    if not prompt + generated:
        return untimed(name, "unreadable", f"{fields.get('test', '')!r} is not a test of llama-bench")
    try:
        return _timed(name, prompt + generated, _RATE.findall(fields["t/s"])[0], (), settings)
    except ValueError as error:
        return untimed(name, "unreadable", str(error))


def _csv(text: str) -> Iterator[dict[str, str]]:
    """Parse line by line, since logs come between the rows and each invocation prints a header."""
    header: list[str] = []
    delimiter = ","
    for line_number, line in enumerate(text.split("\n"), 1):
        if "avg_ts" in line.lower():
            delimiter = max(",;\t|", key=line.count)
            header = [cell.strip().lower() for cell in next(csv.reader([line], delimiter=delimiter))]
        elif header and (line.count(delimiter) >= len(header) / 2 or line.startswith(('"', delimiter))):
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
            if any(cells[len(header) :]) or len(cells) <= max(at for at, name in enumerate(header) if name):
                if sum(map(bool, cells)) > 1:
                    raise InputError(f"line {line_number} has {len(cells)} columns, and its header {len(header)}")
            elif any(cells):
                yield dict(zip(header, cells, strict=False))


def _records(records: Iterable[Mapping[str, Any]]) -> Iterator[tuple[Place, Row]]:
    """Like the Markdown table, a name holds the model and those settings that vary."""
    devices: dict[str, list[tuple[Mapping[str, Any], dict[str, str]]]] = defaultdict(list)
    for record in records:
        on_cpu = record.get("backends") == "CPU"
        devices["CPU" if on_cpu else str(record.get("gpu_info") or "")].append((record, _settings(record)))
    for device, found in devices.items():
        values: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for _, settings in found:
            for key, value in settings.items():
                values[key][settings.get("model", "") if key in ("file", "size") else ""].add(value)
        varying = {key for key, groups in values.items() if any(len(group) > 1 for group in groups.values())}
        for record, settings in found:
            named = {key: value for key, value in settings.items() if key in varying}
            yield Place(device), _record_row(record, {"model": settings.get("model", ""), **named}, settings)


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
    test = "+".join(f"{kind}{tokens}" for kind, tokens in (("pp", prompt), ("tg", generated)) if tokens)
    case = ",".join(f"{key}={value}" for key, value in named.items())
    return f"{test or 'unnamed'}{f'@d{depth}' if depth else ''}({case})"


def _timed(name: str, tokens: int, rate: object, samples: Iterable[float], settings: dict[str, str]) -> Row:
    if not (per_second := number(rate)) > 0:
        raise ValueError(f"{rate} tokens a second is not a usable rate")
    return timed(name, tokens * 1e6 / per_second, list(samples)).model_copy(update={"settings": settings})
