"""Pairs the rows and dispatches of two recordings, and makes a benchmark of each pair."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from vkfarm.formats import match_rows
from vkfarm.model.record import digest
from vkfarm.recording.changes import work_of
from vkfarm.recording.counts import unlike_loops
from vkfarm.recording.data_flow import describe_transfers
from vkfarm.recording.file import RecordingFile
from vkfarm.recording.model import MAX_STEPS, LoopEntry, RecordedRow, Step
from vkfarm.recording.plans import Excerpt, Replay

TOTAL = "total"
PART_MARK = " > "
"""It stands between the name of a row and that of one of its dispatches."""
_MODEL_DISPATCHES = 4
"""In a comparison, the dispatches of a loop get verdicts of their own if they have so many pipelines and grids."""

Group = tuple[list[int], list[int]]
"""Steps of base and steps of head that stand for each other."""


class LocatedRow(NamedTuple):
    file: RecordingFile
    row: RecordedRow


@dataclass(frozen=True)
class RecordedBenchmark:
    """A row, a dispatch, or the total of the work that belongs to no row."""

    row: str
    part: str
    """It is empty for the row itself."""
    base: Excerpt | None
    head: Excerpt | None
    note: str = ""
    count: int = 1
    """How often head ran it."""
    is_loop: bool = False
    """The program itself repeated these steps with nothing in between."""
    holds_all_changes: bool = True
    """No other dispatch of the row changed, so the layout of what it reads and writes is likely the same."""
    has_parts: bool = False
    """Each of its dispatches that changed is a benchmark too, whose output is checked by itself, and their order
    and the buffers that they share are base's."""
    escapes_row: bool = False
    """Only head makes this dispatch, and outside the loop, so that the row's time leaves it out."""
    rearranged: tuple[str, ...] = ()
    """How the sides differ in the data that reaches their steps, which the work of those does not show."""
    amounts: Mapping[str, float | None] = field(default_factory=dict)
    """The `flops` and `bytes` of one repeat, where the program prints them."""

    @cached_property
    def digests(self) -> dict[str, str | None]:
        """Return the digest of each side's work, under the names that a result gives them."""
        sides = {"base_plan": self.base, "head_plan": self.head}
        return {name: side and digest(repr(work_of(side)).encode()) for name, side in sides.items()}

    @property
    def is_unchanged(self) -> bool:
        """Return whether nothing differs. A step that was not recorded whole may differ in what was missed."""
        steps = self.head.dispatches if self.head else ()
        is_equal = self.digests["base_plan"] == self.digests["head_plan"] and not self.rearranged
        return is_equal and not any(step.fault for step in steps)

    @property
    def sides(self) -> list[Excerpt]:
        return [side for side in (self.base, self.head) if side]

    @property
    def identity(self) -> Hashable:
        """Return a value that is equal for benchmarks that one replay can answer: equal work on equal contents."""

        def replayed(side: Excerpt) -> Hashable:
            saved = tuple(step.saved for step in side.dispatches)
            return side.file, side.chained, saved, side.fault or Replay(side).plan().digest

        traits = self.note, self.is_loop, self.holds_all_changes, self.has_parts, self.escapes_row, self.rearranged
        return *traits, *self.digests.values(), *map(replayed, self.sides)


class RowPair(NamedTuple):
    base: LocatedRow | None
    head: LocatedRow | None
    note: str = ""

    @property
    def names(self) -> list[str]:
        return [side.row.name for side in (self.head, self.base) if side]

    @property
    def own_part(self) -> str:
        """Return the part that stands for the whole pair. It is empty for a printed row."""
        return "" if self.names[0] else TOTAL


def located_rows(file: RecordingFile) -> list[LocatedRow]:
    return [LocatedRow(file, row) for row in file.recording.rows]


def pair_rows(base: Sequence[LocatedRow], head: Sequence[LocatedRow]) -> list[RowPair]:
    before, after = ({side.row.name: side for side in rows} for rows in (base, head))
    printed = ([side.row.printed for side in rows if side.row.printed] for rows in (base, head))
    pairs = [
        RowPair(before[old.name] if old else None, after[new.name] if new else None, note)
        for old, new, note in match_rows(*printed)
    ]
    return [*pairs, RowPair(before.get(""), after.get(""))] if "" in before or "" in after else pairs


def benchmarks_of(pair: RowPair, asked: Collection[str] = ()) -> list[RecordedBenchmark]:
    """Return the row's own benchmark, and those of its dispatches that it does not stand for well enough.

    A dispatch that is `asked` for by name, as a bisection does, is always among them.
    """
    base, head = pair.base if pair.base and pair.base.row.steps else None, pair.head
    assert head and head.row.steps
    parts = list(_parts(base, head))
    changed = [part for part in parts if not part.is_unchanged]
    parts = [replace(part, holds_all_changes=len(changed) == 1) for part in parts]
    if not head.row.printed:
        total = _total(base, head)
        total = replace(total, has_parts=_keeps_order(total, parts))
        is_telling = len(parts) > 1 or not total.has_parts or (parts[0].is_unchanged and not total.is_unchanged)
        return [total, *parts] if is_telling or TOTAL in asked else parts
    looped = {entry.step for entry in head.row.loop}
    base_looped = {entry.step for entry in base.row.loop} if base else set()

    def is_looped(part: RecordedBenchmark) -> bool:
        if part.head:
            return looped.issuperset(part.head.distinct)
        return not part.base or base_looped.issuperset(part.base.distinct)

    parts = [replace(part, escapes_row=bool(base and not part.base and not is_looped(part))) for part in parts]
    outside = [part for part in parts if not is_looped(part)]
    whole = RecordedBenchmark(
        head.row.name,
        "",
        _loop(base) if base else None,
        _loop(head),
        "; ".join(filter(None, [pair.note, _repeats_note(base, head)])),
        head.row.repeats,
        is_loop=all(side.row.repeats > 1 for side in (base, head) if side),
        holds_all_changes=all(part.is_unchanged for part in outside)
        and not (base and unlike_loops(base.row, head.row)),
        amounts=head.row.printed.model_dump(include={"flops", "bytes"}) if len(looped) == len(head.row.loop) else {},
    )
    if base and (rearranged := _rearranged(base.row, head.row, whole, outside)):
        whole = replace(whole, rearranged=rearranged, holds_all_changes=False)
    if base is None and pair.base is None and len(parts) > 1:
        return [whole, *parts]
    is_chained = all(side.chained for side in whole.sides)  # Otherwise only its parts can be checked against base.
    kinds = {_kind(part) if is_chained else part.part for part in parts if is_looped(part)}
    is_model = len(kinds) >= _MODEL_DISPATCHES
    telling = {part.part for part in (parts if is_model else outside) if base and not part.is_unchanged}
    keeps_flow = _keeps_order(whole, parts) and (not base or _shares_alike(base.row, head.row))
    whole = replace(whole, has_parts=is_model and keeps_flow)
    return [whole, *(part for part in parts if part.part in telling.union(asked))]


def _rearranged(
    base: RecordedRow, head: RecordedRow, whole: RecordedBenchmark, outside: Sequence[RecordedBenchmark]
) -> tuple[str, ...]:
    """Return what differs about the loop. Where its work differs too, its outputs tell if its sharing is right."""

    def order(row: RecordedRow, sides: Sequence[Excerpt | None]) -> list[int]:
        looped = [entry.step for entry in row.loop]
        firsts = [min(looped), max(looped), *(side.order[0].step for side in sides if side)]
        return sorted(range(len(firsts)), key=firsts.__getitem__)

    found, kept = [], [part for part in outside if part.is_unchanged]
    if order(base, [part.base for part in kept]) != order(head, [part.head for part in kept]):
        found.append("the order of the dispatches outside the loop")
    if whole.is_unchanged and not _shares_alike(base, head):
        found.append("the buffers that its steps share")
    return tuple(dict.fromkeys([*found, *describe_transfers(base, head)]))


def _shares_alike(base: RecordedRow, head: RecordedRow) -> bool:
    return not (base.flow and head.flow) or base.flow.sharing == head.flow.sharing


def _kind(part: RecordedBenchmark) -> Hashable:
    """Return what the dispatches share that one operation makes for each of its tokens or tiles."""
    side = part.head or part.base
    return side and tuple((step.pipeline, step.groups) for step in side.dispatches)


def _keeps_order(whole: RecordedBenchmark, parts: Sequence[RecordedBenchmark]) -> bool:
    """Return whether both sides run their paired dispatches, and the same transfers, in one order and equally often."""

    def order(excerpt: Excerpt, groups: Sequence[Excerpt | None]) -> list[object]:
        leaders = {group.order[0].step: number for number, group in enumerate(groups) if group}
        steps = [(entry.step, excerpt.steps[entry.step]) for entry in excerpt.order]
        return [leaders.get(index, step.work) for index, step in steps if index in leaders or not step.is_dispatch]

    if not whole.base or not whole.head:
        return True
    return order(whole.base, [part.base for part in parts]) == order(whole.head, [part.head for part in parts])


def _repeats_note(base: LocatedRow | None, head: LocatedRow) -> str:
    if base is None or base.row.repeats == head.row.repeats:
        return ""
    return f"this is one of {base.row.repeats:,} repeats in base, and of {head.row.repeats:,} in head"


def _loop(side: LocatedRow) -> Excerpt:
    return Excerpt(side.file, side.row.steps, side.row.loop, side.row.chained)


def _total(base: LocatedRow | None, head: LocatedRow) -> RecordedBenchmark:
    """Replay each dispatch as often as the program ran it, or a like share of that on both sides."""
    sides = [side.row.counts for side in (base, head) if side]
    divisor = max(
        math.gcd(*(count for counts in sides for count in counts)), math.ceil(max(map(sum, sides)) / MAX_STEPS)
    )

    def excerpt(side: LocatedRow) -> Excerpt:
        counts = [max(1, round(count / divisor)) for count in side.row.counts]
        return Excerpt(side.file, side.row.steps, [LoopEntry(step=i) for i, n in enumerate(counts) for _ in range(n)])

    note = f"the time is that of 1/{divisor} of the run" if divisor > 1 else ""
    return RecordedBenchmark("", TOTAL, excerpt(base) if base else None, excerpt(head), note, divisor)


def _parts(base: LocatedRow | None, head: LocatedRow) -> Iterator[RecordedBenchmark]:
    def excerpt(side: LocatedRow | None, indices: list[int]) -> Excerpt | None:
        order = [LoopEntry(step=index) for index in indices]
        return Excerpt(side.file, side.row.steps, order, len(order) > 1) if side and order else None

    old_names, new_names = dispatch_names(base.row) if base else {}, dispatch_names(head.row)
    for old, new in _pair_dispatches(base.row.steps if base else (), head.row.steps):
        name = new_names[new[0]] if new else old_names[old[0]]
        name += " (base)" if not new and name in new_names.values() else ""
        count = head.row.counts[new[0]] if new else 0
        yield RecordedBenchmark(head.row.name, name, excerpt(base, old), excerpt(head, new), count=count)


def dispatch_names(row: RecordedRow) -> dict[int, str]:
    """Name each dispatch by its label, or else by its pipeline's place in the row, and by its grid."""
    pipelines: dict[Hashable, int] = {}
    taken: Counter[str] = Counter()
    names = {}
    for index, step in enumerate(row.steps):
        if step.is_dispatch:
            number = pipelines.setdefault(step.pipeline, len(pipelines) + 1)
            label = " ".join(step.label.replace("/", " ").split())[:100] or f"pipeline {number}"
            grid = "indirect" if any(use.role == "indirect" for use in step.uses) else "x".join(map(str, step.groups))
            taken[name := f"{label}/{grid}"] += 1
            names[index] = name if taken[name] == 1 else f"{name} #{taken[name]}"
    return names


def _sizes(step: Step) -> Hashable:
    return frozenset(use.size or use.extent for use in step.uses)


_LIKENESSES: tuple[Callable[[Step], Hashable], ...] = (
    lambda step: step.work,
    lambda step: step.label and (step.label, _sizes(step)),
    lambda step: (step.pipeline and step.pipeline.module, _sizes(step)),
    _sizes,
    lambda step: step.label,
)
"""From the surest to the weakest. A step whose value is empty takes no part in that round."""


def _pair_dispatches(base: Sequence[Step], head: Sequence[Step]) -> list[Group]:
    """Pair like dispatches in their order. What is left pairs with what is left at the same place in the other side."""
    old, new = ([index for index, step in enumerate(steps) if step.is_dispatch] for steps in (base, head))
    partners: dict[int, int] = {}
    for likeness in _LIKENESSES:
        waiting: dict[Hashable, list[int]] = defaultdict(list)
        for index in sorted(set(old) - set(partners.values()), reverse=True):
            waiting[likeness(base[index])].append(index)
        for index in new:
            if index not in partners and (key := likeness(head[index])) and waiting[key]:
                partners[index] = waiting[key].pop()
    groups: list[Group] = [([theirs], [ours]) for ours, theirs in partners.items()]
    gaps: dict[int, Group] = defaultdict(lambda: ([], []))
    for side, (indices, anchors) in enumerate(((old, {index: index for index in partners.values()}), (new, partners))):
        anchor = -1
        for index in indices:
            anchor = anchors.get(index, anchor)
            if index not in anchors:
                gaps[anchor][side].append(index)
    for theirs, ours in gaps.values():
        if len(theirs) == len(ours):
            groups += [([first], [second]) for first, second in zip(theirs, ours, strict=True)]
        elif theirs and ours:
            groups.append((theirs, ours))
        else:
            groups += [*(([index], []) for index in theirs), *(([], [index]) for index in ours)]
    return sorted(groups, key=lambda group: group[1] or [len(head), *group[0]])
