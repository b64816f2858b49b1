"""This module gives the name that a `llama-bench` command would give to a row that was printed in its other form.

The Markdown table names a row by every setting that it shows. JSON, CSV and SQL name it only by those that vary.
"""

import re

from vkfarm.formats.matching import DEFAULTS
from vkfarm.formats.names import parameters
from vkfarm.model.benchmark import BenchmarkName

_RECORDS = re.compile(r"(?<!\S)(?:-o|--output)\s+(?:jsonl?|csv|sql)\b")
_OPTIONS = {
    "n_batch": "-b|--batch-size",
    "n_ubatch": "-ub|--ubatch-size",
    "threads": "-t|--threads",
    "type_k": "-ctk|--cache-type-k",
    "type_v": "-ctv|--cache-type-v",
    "ngl": "-ngl|--n-gpu-layers",
    "sm": "-sm|--split-mode",
    "main_gpu": "-mg|--main-gpu",
    "nkvo": "-nkvo|--no-kv-offload",
    "fa": "-fa|--flash-attn",
    "mmap": "-mmp|--mmap",
    "embd": "-embd|--embeddings",
}
"""The options that give each setting, in the order in which a record has the settings."""
_DEFAULTS = {**DEFAULTS, "ngl": "99"}
_TABLE_ORDER = (
    *("ngl", "threads", "n_batch", "n_ubatch", "type_k", "type_v"),
    *("main_gpu", "sm", "nkvo", "fa", "mmap", "embd"),
)


def as_printed_by(command: str, benchmark: BenchmarkName) -> BenchmarkName:
    """Return the command's name for a row, or the row's own if it has a setting that the command does not run."""
    shown = parameters(benchmark)
    prints_records = bool(_RECORDS.search(command))
    is_from_table = "ngl" in shown
    is_other_form = prints_records if is_from_table else not prints_records and "llama-bench" in command
    if not is_other_form or not {"model"} <= shown.keys() <= {"model", *_OPTIONS}:
        return benchmark
    named = {"model": shown["model"]}
    for key in _OPTIONS if prints_records else _TABLE_ORDER:
        default = _DEFAULTS.get(key, "")
        given = re.findall(rf"(?<!\S)(?:{_OPTIONS[key]})\s+['\"]?([^\s'\";]+)", command)
        values = {value for listed in given for value in listed.split(",")} or {default}
        value = shown.get(key, default)
        is_newer_default = not given and (key, value) == ("ngl", "-1")
        if value not in values and not is_newer_default:
            return benchmark
        if len(values) > 1 or (not prints_records and key == "ngl"):
            named[key] = value
    return BenchmarkName.of(benchmark.kernel, case=",".join(f"{key}={value}" for key, value in named.items()))
