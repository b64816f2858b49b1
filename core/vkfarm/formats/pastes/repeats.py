"""Rows of one name on one device are kept apart by whatever sets them apart, and are never merged silently."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from vkfarm.errors import InputError
from vkfarm.formats.model import Entry, Place
from vkfarm.formats.pastes.layout import HEADING
from vkfarm.formats.pastes.sides import Sides
from vkfarm.formats.tables.reader import COLUMN
from vkfarm.util.text import count, listed

Repeats = Literal["median", "apart"]
AGREEMENT = 0.02
"""Repeats that are this close to each other can hide no change, and are merged with a note."""


def told_apart(sides: Sides, repeats: Repeats | None) -> tuple[Sides, list[str]]:
    """Return the sides with longer names for the rows that need them, and notes on those that will be merged."""
    for traits in (_column, _settings, _headings):
        sides = _named_by(sides, traits)
    groups = [group for side in sides for group in _groups(side) if len(group) > 1]
    if not groups:
        return sides, []
    if repeats == "apart":
        repeated = {group[0].row.benchmark for group in groups}
        old, new = (
            [
                entry.renamed({"repeat": str(turn)}) if entry.row.benchmark in repeated else entry
                for group in _groups(side)
                for turn, entry in enumerate(group, 1)
            ]
            for side in sides
        )
        return (old, new), ["Rows that are repeated are paired in the order in which they come."]
    if not repeats and (group := next((group for group in groups if not _agree(group)), None)):
        lines = listed([str(entry.line) for entry in group])
        raise InputError(
            f"{group[0].row.name} comes {len(group)} times {'before' if group[0] in sides[0] else 'after'}, at lines "
            f"{lines}, and nothing says why its times differ. Write each device or setting above its rows, or give "
            "--repeats median for reruns, or --repeats apart to pair them in order"
        )
    names = {group[0].row.benchmark for group in groups}
    return sides, [f"The median is taken of the repeats of {count(len(names), 'row')}."]


def _groups(side: Iterable[Entry]) -> list[list[Entry]]:
    groups: dict[tuple[Place, str], list[Entry]] = defaultdict(list)
    for entry in side:
        groups[entry.place, entry.row.benchmark].append(entry)
    return list(groups.values())


def _agree(group: Sequence[Entry]) -> bool:
    times = [entry.row.us for entry in group if entry.row.us]
    return len({entry.row.state for entry in group}) == 1 and (not times or max(times) <= min(times) * (1 + AGREEMENT))


def _column(entry: Entry) -> dict[str, str]:
    return {key: label for key, label in entry.labels.items() if key == COLUMN}


def _settings(entry: Entry) -> dict[str, str]:
    return entry.row.settings


def _headings(entry: Entry) -> dict[str, str]:
    return {key: label for key, label in entry.labels.items() if key.startswith(HEADING)}


def _named_by(sides: Sides, traits: Callable[[Entry], dict[str, str]]) -> Sides:
    """Add to each name the traits in which rows of that name differ on either side."""
    varying: dict[str, set[str]] = defaultdict(set)
    for group in (group for side in sides for group in _groups(side) if len(group) > 1):
        own = [traits(entry) for entry in group]
        keys = {key for found in own for key in found}
        varying[group[0].row.benchmark] |= {key for key in keys if len({found.get(key) for found in own}) > 1}

    def named(entry: Entry) -> Entry:
        own = {key: value for key, value in traits(entry).items() if key in varying.get(entry.row.benchmark, ())}
        return entry.renamed({"under": " > ".join(own.values())} if own and traits is _headings else own)

    old, new = ([named(entry) for entry in side] for side in sides)
    return old, new
