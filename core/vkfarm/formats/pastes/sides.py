"""The division of one paste into the rows before and the rows after."""

from collections import Counter
from collections.abc import Mapping, Sequence

from vkfarm.errors import InputError
from vkfarm.formats.model import Entry
from vkfarm.formats.names import parameters
from vkfarm.formats.pastes.layout import CAPTION, HEADING, SIDE
from vkfarm.formats.tables.reader import COLUMN
from vkfarm.formats.words import Side, side_of, sides_in, without_side
from vkfarm.util.text import listed

Sides = tuple[list[Entry], list[Entry]]
_REVISIONS = (COLUMN, CAPTION, "build", "branch", "version", "backend")
"""These tell builds apart, so if one of two values names a side, the other value is the other side."""
_ORDERS = ("first", "last")


def split(entries: Sequence[Entry], before: str = "", after: str = "") -> Sides:
    """Return the two sides. `before` and `after` are the user's words for them, where the paste's own are unclear."""
    if {before, after} & set(_ORDERS):
        return _in_order(entries, before == "first" or after == "last")
    traits = [_traits(entry) for entry in entries]
    values = {
        key: list(dict.fromkeys(own.get(key, "") for own in traits))
        for key in dict.fromkeys([COLUMN, SIDE, *(key for own in traits for key in own)])
    }
    for key, labels in values.items():
        meaning = _chosen(labels, before, after) if before or after else _understood(key, labels)
        if set(meaning.values()) == {"before", "after"}:
            sided = [(meaning.get(own.get(key, "")), entry) for own, entry in zip(traits, entries, strict=True)]
            rests = {label: without_side(label) for label in meaning} if len(meaning) > 2 else {}
            old, new = (
                [_without(entry, key, rests) for side, entry in sided if side == wanted]
                for wanted in ("before", "after")
            )
            return old, new
    raise InputError(_question(entries, values, before or after))


def has_both_sides(entries: Sequence[Entry]) -> bool:
    return any(
        {"before", "after"} <= {side_of(entry.labels.get(key, "")) for entry in entries} for key in (COLUMN, SIDE)
    )


def stated_side(entries: Sequence[Entry]) -> Side | None:
    """Return the side that the headings give to all the entries, if they give one."""
    stated = {side_of(entry.labels.get(SIDE, "")) for entry in entries}
    return stated.pop() if len(stated) == 1 else None


def _traits(entry: Entry) -> dict[str, str]:
    return {**entry.row.settings, **parameters(entry.row.benchmark), **entry.labels}


def _understood(key: str, labels: list[str]) -> dict[str, Side]:
    known = {label: side for label in labels if (side := side_of(label))}
    if any(len(sides_in(label)) > 1 for label in labels):
        return {}
    if len(labels) == 2 and len(known) == 1 and all(labels) and key in _REVISIONS:
        other: Side = "after" if "before" in known.values() else "before"
        return {label: known.get(label, other) for label in labels}
    rests = [{without_side(label) for label in known if known[label] == side} for side in ("before", "after")]
    has_a_third = key == COLUMN and len(labels) > 2 and rests[0] != rests[1]
    return known if len(known) == len(labels) and not has_a_third else {}


def _chosen(labels: list[str], before: str, after: str) -> dict[str, Side]:
    def matching(words: str) -> list[str]:
        exact = [label for label in labels if label.casefold() == words.casefold()]
        return exact or [label for label in labels if words.casefold() in label.casefold()]

    old, new = matching(before) if before else [], matching(after) if after else []
    if not (before and after):
        others = [label for label in labels if label not in old + new]
        if len(others) != 1:
            return {}
        old, new = (old, others) if before else (others, new)
    meaning: dict[str, Side] = dict.fromkeys(old, "before")
    return {} if set(old) & set(new) else meaning | dict.fromkeys(new, "after")


def _without(entry: Entry, key: str, rests: Mapping[str, str]) -> Entry:
    """Return the entry without the trait that gave its side, but with whatever else that trait said."""
    label = _traits(entry).get(key, "")
    labels = {name: value for name, value in entry.labels.items() if name != key}
    if key == CAPTION or key.startswith(HEADING):
        labels = {name: value for name, value in labels.items() if not name.startswith(HEADING) or value != label}
    settings = {name: value for name, value in entry.row.settings.items() if name != key}
    if key != SIDE and (rest := rests.get(label)):
        (labels if key in entry.labels else settings)[key] = rest
    row = entry.row.model_copy(update={"settings": settings})
    return entry._replace(row=row, labels=labels).renamed({}, without=key).renamed({}, without="build")


def _in_order(entries: Sequence[Entry], before_first: bool) -> Sides:
    """Take the first of each row's two occurrences for one side, and the second for the other."""
    sides: Sides = ([], [])
    seen: Counter[tuple[object, ...]] = Counter()
    for entry in entries:
        plain = entry.renamed({}, without="build")._replace(labels={})
        seen[identity := (entry.place, plain.row.benchmark)] += 1
        if seen[identity] > 2:
            raise InputError(f"line {entry.line}: {entry.row.name} comes a third time, so order cannot tell the sides")
        sides[seen[identity] - 1].append(plain)
    if lone := next((identity[1] for identity, times in seen.items() if times == 1), None):
        raise InputError(
            f"{lone} comes only once, so order cannot tell its side: write Before and After above the rows"
        )
    return sides if before_first else (sides[1], sides[0])


def _question(entries: Sequence[Entry], values: Mapping[str, list[str]], given: str) -> str:
    labels = next((values[key] for key in (*_REVISIONS, SIDE) if len(values.get(key, ())) > 1), [])
    names = {(entry.place, entry.renamed({}, without="build").row.benchmark) for entry in entries}
    if len(names) == len(entries) and not given:
        return "it holds only one side: give two files, BEFORE and AFTER, or one paste that has both"
    start = (
        f"{given!r} does not pick out one side" if given else "it is not clear which rows are before and which after"
    )
    if all(labels) and labels:
        options = "--before LABEL" + " --after LABEL" * (len(labels) > 2)
        return f"{start}: give {options}, choosing among {listed([repr(label) for label in labels], 8)}"
    return f"{start}: give --before first or --before last, or write Before and After above the rows"
