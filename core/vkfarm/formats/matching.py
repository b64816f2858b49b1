"""The pairing of rows before with rows after, when parameters come and go between two builds."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

from vkfarm.formats.model import Row
from vkfarm.formats.names import parameters

_RUN_LENGTH = re.compile(r"/(?:iterations|repeats|min_time|min_warmup_time):[^/]*")
DEFAULTS = {
    **{"fa": "0", "mmap": "1", "nkvo": "0", "embd": "0", "sm": "layer", "main_gpu": "0"},
    **{"type_k": "f16", "type_v": "f16", "n_batch": "2048", "n_ubatch": "512"},
}
"""llama-bench prints no column for a setting that has its default."""
_TUNABLE = {*DEFAULTS, "ngl", "threads", "dio"}
"""These say how a problem is run and not what it is, and builds differ in their defaults."""

Pairs = list[tuple[Row, Row]]
Values = Callable[[Row], dict[str, str]]


class Match(NamedTuple):
    """A row before and its partner after. One of them is None if the other has no partner."""

    before: Row | None
    after: Row | None
    note: str = ""


def match_rows(before: Sequence[Row], after: Sequence[Row]) -> list[Match]:
    """Put every row in exactly one match: those after in their order, and then what is left of those before."""
    left = {row.benchmark: row for row in before}
    partners = {row.benchmark: left.pop(row.benchmark) for row in after if row.benchmark in left}
    changed = _changed_defaults(before, after)
    stages: list[Callable[[list[Row], list[Row]], Pairs]] = [
        _by_problem,
        lambda old, new: _by_shared_parameters(old, new, _values),
        lambda old, new: _by_shared_parameters(old, new, _with_defaults),
        lambda old, new: _by_shared_parameters(old, new, _with_defaults, changed),
        lambda old, new: _by_shared_parameters(old, new, _values, changed),
    ]
    for stage in stages:
        for old, new in stage(list(left.values()), [row for row in after if row.benchmark not in partners]):
            partners[new.benchmark] = left.pop(old.benchmark)
    return [_match(partners.get(row.benchmark), row) for row in after] + [Match(row, None) for row in left.values()]


def _match(before: Row | None, after: Row) -> Match:
    return Match(before, after, _note(before, after) if before else "")


def _values(row: Row) -> dict[str, str]:
    return {**row.settings, **parameters(row.benchmark)}


def _with_defaults(row: Row) -> dict[str, str]:
    return {**(DEFAULTS if "model" in row.settings else {}), **_values(row)}


def _changed_defaults(*sides: Sequence[Row]) -> frozenset[str]:
    """Return the settings that have one value in all rows before, and one in all rows after."""
    return frozenset(
        key for key in _TUNABLE if all(len({row.settings.get(key) for row in rows}) == 1 for rows in sides)
    ) & {key for rows in sides for row in rows for key in row.settings}


def _by_problem(before: list[Row], after: list[Row]) -> Pairs:
    """Pair the rows whose names differ only in how long Google Benchmark ran them."""
    old, new = (_unique(rows, lambda row: _RUN_LENGTH.sub("", row.benchmark)) for rows in (before, after))
    return [(old[key], row) for key, row in new.items() if key in old]


def _by_shared_parameters(
    before: list[Row], after: list[Row], values: Values, ignored: frozenset[str] = frozenset()
) -> Pairs:
    """Pair the rows of one operation that agree on the parameters which both sides know, where no other row does."""
    kernels: dict[str, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, rows in enumerate((before, after)):
        for row in rows:
            if parameters(row.benchmark):
                kernels[row.benchmark.kernel][side].append(row)
    pairs = []
    for sides in kernels.values():
        named = {key for rows in sides for row in rows for key in parameters(row.benchmark)}
        known = [{key for row in rows for key in values(row)} for rows in sides]
        if shared := sorted(named.intersection(*known) - ignored):
            old, new = (_unique(rows, partial(_chosen, values, shared)) for rows in sides)
            pairs += [(old[key], row) for key, row in new.items() if key in old]
    return pairs


def _chosen(values: Values, keys: Sequence[str], row: Row) -> Hashable:
    return tuple(map(values(row).get, keys))


def _unique(rows: list[Row], identity: Callable[[Row], Hashable]) -> dict[Hashable, Row]:
    keyed = [(identity(row), row) for row in rows]
    counts = Counter(key for key, _ in keyed)
    return {key: row for key, row in keyed if counts[key] == 1}


def _note(before: Row, after: Row) -> str:
    old, new = _values(before), _values(after)
    notes = [
        f"{key} was {old[key]} and is {new[key]}"
        for key in new
        if key != "build" and old.get(key, new[key]) != new[key]
    ]
    for side, row, other in (("before", before, new), ("after", after, old)):
        if extra := [f"{key}={value}" for key, value in parameters(row.benchmark).items() if key not in other]:
            notes.append(f"only {side} has {','.join(extra)}")
    return "; ".join(notes)
