"""The name that a `llama-bench` command which prints records would give to a row of the Markdown table.

The table names a row by every setting that it shows. JSON, CSV and SQL name it only by those that vary.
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


def as_printed_by(command: str, benchmark: BenchmarkName) -> BenchmarkName:
    """Return the command's name for a row, or the row's own if it has a setting that the command does not run."""
    shown = parameters(benchmark)
    if not _RECORDS.search(command) or not {"model", "ngl"} <= shown.keys() <= {"model", *_OPTIONS}:
        return benchmark
    named = {"model": shown["model"]}
    for key, options in _OPTIONS.items():
        given = re.findall(rf"(?<!\S)(?:{options})\s+['\"]?([^\s'\";]+)", command)
        values = {value for listed in given for value in listed.split(",")} or {_DEFAULTS.get(key, "")}
        if (value := shown.get(key, _DEFAULTS.get(key, ""))) not in values:
            return benchmark
        if len(values) > 1:
            named[key] = value
    return BenchmarkName.of(benchmark.kernel, case=",".join(f"{key}={value}" for key, value in named.items()))
