"""The pairing of rows before with rows after, when parameters come and go between two builds."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from vkfarm.formats.model import Row
from vkfarm.formats.names import parameters


class Match(NamedTuple):
    """A row before and its partner after. One of them is None if the other has no partner."""

    before: Row | None
    after: Row | None
    note: str = ""


def match_rows(before: Sequence[Row], after: Sequence[Row]) -> list[Match]:
    """Put every row in exactly one match: those after in their order, and then what is left of those before."""
    left = {row.benchmark: row for row in before}
    partners = {row.benchmark: left.pop(row.benchmark) for row in after if row.benchmark in left}
    for old, new in _by_shared_parameters(list(left.values()), [row for row in after if row.benchmark not in partners]):
        partners[new.benchmark] = left.pop(old.benchmark)
    return [_match(partners.get(row.benchmark), row) for row in after] + [Match(row, None) for row in left.values()]


def _match(before: Row | None, after: Row) -> Match:
    return Match(before, after, _note(before, after) if before else "")


def _values(row: Row) -> dict[str, str]:
    return {**row.settings, **parameters(row.benchmark)}


def _by_shared_parameters(before: list[Row], after: list[Row]) -> list[tuple[Row, Row]]:
    """Pair the rows of one operation that agree on the parameters which both sides know, where no other row does."""
    kernels: dict[str, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, rows in enumerate((before, after)):
        for row in rows:
            if parameters(row.benchmark):
                kernels[row.benchmark.kernel][side].append(row)
    pairs = []
    for sides in kernels.values():
        named = {key for rows in sides for row in rows for key in parameters(row.benchmark)}
        known = [{key for row in rows for key in _values(row)} for rows in sides]
        if shared := sorted(named.intersection(*known)):
            old, new = (_unique(rows, set(shared)) for rows in sides)
            pairs += [(old[key], row) for key, row in new.items() if key in old]
    return pairs


def _unique(rows: list[Row], keys: set[str]) -> dict[frozenset[tuple[str, str]], Row]:
    keyed = [(frozenset(item for item in _values(row).items() if item[0] in keys), row) for row in rows]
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
