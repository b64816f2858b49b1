"""What a table's header says of each column: whether it holds figures, in which unit, and of what."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from vkfarm.formats.tables.grid import Header
from vkfarm.formats.text import MICROSECONDS
from vkfarm.formats.words import side_of

_TIME = "|".join(sorted(MICROSECONDS, key=len, reverse=True))
_RATE = r"[a-z]{1,20}(?: ?/ ?| per )s(?:ec(?:ond)?)?|[kmgt]?flops|[gt]ops|fps|x real[ -]?time"
_UNIT = re.compile(rf"(?<![^\s(\[_])(?:({_RATE})|({_TIME})(?:(?:/| per )[a-z]{{2,12}})?)(?![^\s)\]_])", re.IGNORECASE)
_PREFERENCE = ("gpu", "median", "real", "mean", "avg", "average", "", "min", "best", "cpu", "max")
"""Of several columns for one thing, the first of these is read."""
_DIRECTION = re.compile(r"\b(?:(higher|more|bigger)|lower|less|smaller) is better", re.IGNORECASE)
_TIME_WORDS = {"time", "latency", "duration", "elapsed", "runtime"}
_RATE_WORDS = {"throughput", "speed", "bandwidth", "ops"}
_FIGURE_WORDS = {"score", "result", "value", "perf", "performance", "median", "mean", "avg", "average", "min", "max"}
_STATISTIC = re.compile(
    r"[%Δ±]|\b(?:speed ?up|diff|difference|delta|change|ratio|gain|improvement|noise|std ?dev|std|sd|iqr|outliers"
    r"|rounds|iterations|iters|samples|runs|calls|status|notes?|comments?|date)\b(?! ?/ ?s| per s)|^#?$",
    re.IGNORECASE,
)
_TOOLS = {
    "n_kv": {"s_pp t/s": ("pp", "t/s"), "s_tg t/s": ("tg", "t/s")},
    "enc.": {"enc.": ("encode", "ms"), "dec.": ("decode", "ms"), "bch5": ("batch5", "ms"), "pp": ("prompt", "ms")},
}
"""llama-batched-bench and whisper-bench, each known by one column, have these benchmarks and units as columns."""
_ALIASES = {
    **{"microbatch_size": "n_ubatch", "batch_size": "n_batch", "gpu_layers": "ngl", "flashattention": "fa"},
    **{"k_type": "type_k", "v_type": "type_v", "th": "threads", "split_mode": "sm", "commit": "build"},
}

Better = Literal["higher", "lower"]


class Unit(NamedTuple):
    """A figure's unit. `better` is None where nothing says which way is good."""

    name: str = ""
    better: Better | None = None


class Figures(NamedTuple):
    """A column of times or rates."""

    position: int
    unit: Unit
    label: str = ""
    """What sets it apart from the table's other figures, such as `master`."""
    kernel: str = ""


class Columns(NamedTuple):
    figures: list[Figures]
    keys: dict[int, str]
    """The other columns that say what was run, by position."""


def unit_in(text: str) -> Unit | None:
    found = _UNIT.search(text)
    if found and found[1]:
        return Unit(re.sub(r"(?: ?/ ?| per )s\w*", "/s", found[1].lower()), "higher")
    return Unit(found[2].lower(), "lower") if found else None


@lru_cache(maxsize=256)
def columns_of(header: Header) -> Columns:
    """Return the meaning of a header. It has no figures if it is not that of a table of timings."""
    names = [name.lower() for name in header]
    tool = next((columns for sign, columns in _TOOLS.items() if sign in names), {})
    shared = unit_in(header[0]) if "time in" in names[0] else None
    described = {
        at: found
        for at, name in enumerate(header)
        if (at or (unit_in(name) and not shared))
        and not _STATISTIC.search(name)
        and (found := _figures(at, name, shared))
    }
    if tool:
        own = {at: tool[name] for at, name in enumerate(names) if name in tool}
        figures = [Figures(at, unit_in(unit) or Unit(), kernel=kernel) for at, (kernel, unit) in own.items()]
    else:
        best = {column.label.lower(): column for _, column in sorted(described.values(), key=_rank, reverse=True)}
        figures = sorted(best.values()) or _sides(header)
        sided = [at for at, name in enumerate(header) if at and side_of(name) and not _STATISTIC.search(name)]
        if len(figures) == 1 and len(sided) == 2 and figures[0].position in (0, *sided):  # The unit is given once.
            figures = [
                Figures(at, figures[0].unit, described[at][1].label if at in described else header[at]) for at in sided
            ]
            described.pop(0, None)
    taken = {*described, *(column.position for column in figures)}
    keys = {at: _key(name) for at, name in enumerate(names) if at not in taken and not _STATISTIC.search(name)}
    return Columns(figures, keys if keys or header[0] else {0: "name"})


def _rank(ranked: tuple[int, Figures]) -> tuple[bool, int, int]:
    return ranked[1].unit.better == "higher", ranked[0], ranked[1].position


def _figures(position: int, name: str, shared: Unit | None) -> tuple[int, Figures] | None:
    """Return a column of figures with its place in the order of preference, or None if it holds something else."""
    unit = unit_in(name) if len(name) > 1 else None  # A column called S is a size.
    if not unit and (direction := _DIRECTION.search(name)):
        unit = Unit("", "higher" if direction[1] else "lower")
    words = re.findall(r"[^\s()\[\]_,]+", _UNIT.sub(" ", _DIRECTION.sub(" ", name)))
    lower = {word.lower() for word in words}
    if not unit and (not lower & (_TIME_WORDS | _RATE_WORDS | _FIGURE_WORDS) or lower & {"unit", "dim", "size", "len"}):
        return None
    better: Better | None = "lower" if lower & _TIME_WORDS else "higher" if lower & _RATE_WORDS else None
    known = {*_TIME_WORDS, *_RATE_WORDS, *_FIGURE_WORDS, *_PREFERENCE, "in"}
    rank = next((rank for rank, word in enumerate(_PREFERENCE) if word in lower), _PREFERENCE.index(""))
    label = " ".join(word for word in words if word.lower() not in known)
    if label and not (unit or better or side_of(label)):
        return None
    return rank, Figures(position, unit or shared or Unit("", better), label)


def _sides(header: Header) -> list[Figures]:
    """Return the columns of a table such as `test | master | topic`, from the first that names a side."""
    first = next((at for at, name in enumerate(header) if at and side_of(name)), len(header))
    named = [
        (at, name)
        for at, name in enumerate(header)
        if at >= first and not _STATISTIC.search(name) and name.lower() != "unit"
    ]
    return [Figures(at, Unit(), name) for at, name in named] if len(named) > 1 else []


def _key(name: str) -> str:
    key = re.sub(r"\W+", "_", re.sub(r"\(time in .*", "", name)).strip("_")
    return _ALIASES.get(key, key)
