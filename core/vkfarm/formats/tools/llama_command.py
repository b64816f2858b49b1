"""This module gives the name that a `llama-bench` command would give to a row that was printed in its other form.

The Markdown table names a row by every setting that it shows. JSON, CSV and SQL name it only by those that vary.
"""

import re
from typing import NamedTuple

from vkfarm.formats.matching import DEFAULTS
from vkfarm.formats.names import parameters
from vkfarm.model.benchmark import BenchmarkName


class _Setting(NamedTuple):
    options: str
    """This pattern matches the options that give the setting."""
    column: int
    """This is its place in the Markdown table."""


_RECORDS = re.compile(r"(?<!\S)(?:-o|--output)\s+(?:jsonl?|csv|sql)\b")
_SETTINGS = {
    "n_batch": _Setting("-b|--batch-size", column=2),
    "n_ubatch": _Setting("-ub|--ubatch-size", column=3),
    "threads": _Setting("-t|--threads", column=1),
    "type_k": _Setting("-ctk|--cache-type-k", column=4),
    "type_v": _Setting("-ctv|--cache-type-v", column=5),
    "ngl": _Setting("-ngl|--n-gpu-layers", column=0),
    "sm": _Setting("-sm|--split-mode", column=7),
    "main_gpu": _Setting("-mg|--main-gpu", column=6),
    "nkvo": _Setting("-nkvo|--no-kv-offload", column=8),
    "fa": _Setting("-fa|--flash-attn", column=9),
    "mmap": _Setting("-mmp|--mmap", column=10),
    "embd": _Setting("-embd|--embeddings", column=11),
}
"""The settings stand in the order in which a record has them."""
_DEFAULTS = {**DEFAULTS, "ngl": "99"}


def as_printed_by(command: str, benchmark: BenchmarkName) -> BenchmarkName:
    """Return the command's name for a row, or the row's own if it has a setting that the command does not run."""
    shown = parameters(benchmark)
    prints_records = bool(_RECORDS.search(command))
    is_from_table = "ngl" in shown
    is_other_form = prints_records if is_from_table else not prints_records and "llama-bench" in command
    if not is_other_form or not {"model"} <= shown.keys() <= {"model", *_SETTINGS}:
        return benchmark
    named = {"model": shown["model"]}
    for key in _SETTINGS if prints_records else sorted(_SETTINGS, key=lambda name: _SETTINGS[name].column):
        default = _DEFAULTS.get(key, "")
        given = re.findall(rf"(?<!\S)(?:{_SETTINGS[key].options})\s+['\"]?([^\s'\";]+)", command)
        values = {value for listed in given for value in listed.split(",")} or {default}
        value = shown.get(key, default)
        is_newer_default = not given and (key, value) == ("ngl", "-1")
        if value not in values and not is_newer_default:
            return benchmark
        if len(values) > 1 or (not prints_records and key == "ngl"):
            named[key] = value
    return BenchmarkName.of(benchmark.kernel, case=",".join(f"{key}={value}" for key, value in named.items()))
