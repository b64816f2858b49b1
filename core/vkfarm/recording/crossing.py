"""Finds out whether head's steps can run on base's inputs, and which of base's outputs they should then give."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from vkfarm.model.plan import Expectation, Extent, Plan
from vkfarm.recording.model import ResourceUse, SavedRange
from vkfarm.recording.plans import Excerpt, Place, Region, Replay
from vkfarm.recording.reflection import BoundVariable

_Ranges = dict[Place, SavedRange]
_Order = Callable[[Excerpt, _Ranges], _Ranges]


@dataclass(frozen=True)
class Crossing:
    """Head's replay on base's inputs, with base's outputs to expect of it."""

    base: Excerpt
    head: Excerpt
    inputs: dict[Place, Place]
    """This holds each of base's inputs with head's."""
    outputs: dict[Place, Place]
    """This holds each of base's outputs with head's."""
    is_guess: bool
    """Ranges of one size pair in another order than that of their use, or head keeps its own inputs."""

    @cached_property
    def replay(self) -> Replay:
        return self.head_replay()

    def head_replay(self, others: Mapping[Place, list[Extent]] | None = None, shared: Sequence[str] = ()) -> Replay:
        """Return head's replay on base's inputs, or on the `others` that take the place of some."""
        inputs = {
            ours: (others or {}).get(theirs) or self.base.file.extents(_saved(self.base, theirs).before)
            for theirs, ours in self.inputs.items()
        }
        return Replay(self.head, inputs, shared)

    @cached_property
    def expectations(self) -> list[Expectation]:
        return self._expected_of(self.replay, self.outputs.values())

    @cached_property
    def base_expectations(self) -> list[Expectation]:
        """Return the same outputs as `expectations`, where they lie in base's own replay."""
        return self._expected_of(Replay(self.base), self.outputs)

    @cached_property
    def zeros(self) -> dict[Place, tuple[str, int]]:
        """Return the type and size of base's buffers that start with only zeros, if both sides see one type there."""
        found = {}
        for theirs, ours in self.inputs.items():
            if (saved := _saved(self.base, theirs)).was_zero and not self.base.steps[theirs[0]].uses[theirs[1]].extent:
                variables = [*_variables(self.base, theirs), *_variables(self.head, ours)]
                if len({seen.scalar for seen in variables}) == 1 and not any(seen.is_mixed for seen in variables):
                    found[theirs] = variables[0].scalar, saved.before.size
        return found

    @property
    def compares_intermediates(self) -> bool:
        """Return whether an output may only pass from one changed dispatch to another, in the next repeat."""
        known = {step.work for step in self.head.dispatches}
        changed = {index: step for index in self.base.distinct if (step := self.base.steps[index]).work not in known}
        return any(
            any(map(changed[writer].uses[output].overlaps, step.uses))
            for writer, output in self.outputs
            for reader, step in changed.items()
            if writer in changed and reader != writer and step.is_dispatch
        )

    def plans(self, *, keeps_state: bool, restored: bool) -> tuple[Plan, Plan]:
        """Return base's plan and head's for timing, once head is known to give base's outputs.

        Time depends on the data, on where it lies, and on what the other side left in the cache. So the sides use the
        very same inputs and outputs. What a side passes between its own steps, or to its next repeat, stays its own.
        """

        def likeness(region: Region, writes: Iterable[Place | None]) -> Hashable:
            return region.end - region.start, tuple(region.initial), frozenset(writes)

        offered: dict[Hashable, list[str]] = defaultdict(list)
        for region in Replay(self.base).regions:
            if not region.first.extent and not (keeps_state and region.writes):
                offered[likeness(region, map(self.outputs.get, region.writes))].append(region.name)
        theirs, ours = [], []
        for region in self.replay.regions:
            if not region.first.extent and (twins := offered[likeness(region, region.writes)]):
                theirs.append(twins.pop(0))
                ours.append(region.name)
        base, head = Replay(self.base, shared=theirs), self.head_replay(shared=ours)
        return base.plan(restored=restored), head.plan(restored=restored)

    def _expected_of(self, replay: Replay, places: Iterable[Place]) -> list[Expectation]:
        found = []
        for theirs, place in zip(self.outputs, places, strict=True):
            after = _saved(self.base, theirs).after
            assert after
            scalar = max(_variables(self.base, theirs), default=BoundVariable(False, "")).scalar
            found.append(replay.expectation(place, self.base.file.extents(after), scalar))
        return found


def crossings(base: Excerpt, head: Excerpt) -> Iterator[Crossing]:
    """Yield the ways to run head on base's inputs, the likeliest first.

    There is none unless both sides read ranges of the same sizes, and leave their results in such ranges. Those of one
    size pair in the order of their use, and then of their making, which a new order of bindings leaves alone.
    Last, head keeps its own inputs, which the host may have laid out otherwise.
    """
    if not all(side.dispatches and (side.chained or len(side.distinct) == 1) for side in (base, head)):
        return
    tried = []
    for order in (_by_use, _by_age):
        theirs, ours = (_outputs(side, order) for side in (base, head))
        if not theirs or [saved.before.size for saved in theirs.values()] != [s.before.size for s in ours.values()]:
            return
        outputs = dict(zip(theirs, ours, strict=True))
        for inputs in _matched_inputs(base, head, order):
            if (inputs, outputs) not in tried:
                tried.append((inputs, outputs))
                yield Crossing(base, head, inputs, outputs, order is _by_age)
    if tried:
        yield Crossing(base, head, {}, tried[0][1], True)


def _by_use(excerpt: Excerpt, ranges: _Ranges) -> _Ranges:
    return ranges


def _by_age(excerpt: Excerpt, ranges: _Ranges) -> _Ranges:
    def age(place: Place) -> tuple[int, int, int]:
        use = excerpt.steps[place[0]].uses[place[1]]
        return use.buffer, use.memory, use.offset

    return {place: ranges[place] for place in sorted(ranges, key=age)}


def _saved(excerpt: Excerpt, place: Place) -> SavedRange:
    return next(saved for saved in excerpt.steps[place[0]].saved or () if saved.use == place[1])


def _variables(excerpt: Excerpt, place: Place) -> list[BoundVariable]:
    """Return the variables through which a dispatch sees a range."""
    step = excerpt.steps[place[0]]
    assert step.pipeline
    variables, whole = excerpt.file.reflection(step.pipeline).bindings, step.uses[place[1]]
    return list(filter(None, (variables.get((use.set, use.binding)) for use in step.uses if whole.contains(use))))


def _outputs(excerpt: Excerpt, order: _Order) -> _Ranges:
    """Return each range that a dispatch changed and no later one uses, the smallest first."""
    found: _Ranges = {}
    later: list[ResourceUse] = []
    for index in dict.fromkeys(entry.step for entry in reversed(excerpt.order)):
        step = excerpt.steps[index]
        changed = [saved for saved in step.saved or () if saved.after]
        found |= {(index, saved.use): saved for saved in changed if not any(map(step.uses[saved.use].overlaps, later))}
        later += step.uses if step.is_dispatch else ()
    return dict(sorted(order(excerpt, found).items(), key=lambda output: output[1].before.size))


def _first_uses(excerpt: Excerpt, order: _Order) -> tuple[_Ranges, _Ranges]:
    """Return the ranges whose first contents come from outside the excerpt: wholly, and in part.

    Each side keeps its own parameters.
    """
    whole: _Ranges = {}
    partial: _Ranges = {}
    seen: list[ResourceUse] = []
    for index in excerpt.distinct:
        step = excerpt.steps[index]
        for saved in step.saved or ():
            use = step.uses[saved.use]
            if not use.is_parameter and not any(earlier.contains(use) for earlier in seen):
                (partial if any(map(use.overlaps, seen)) else whole)[index, saved.use] = saved
        seen += step.uses if step.is_dispatch else ()
    return order(excerpt, whole), order(excerpt, partial)


def _matched_inputs(base: Excerpt, head: Excerpt, order: _Order) -> Iterator[dict[Place, Place]]:
    """Pair base's inputs with head's.

    A range that overlaps an earlier use may be an input, or an arena that head lays out otherwise. So both are tried.
    """
    (theirs, their_overlapping), (ours, our_overlapping) = _first_uses(base, order), _first_uses(head, order)
    certain, doubtful = dict(_take_twins(theirs, ours)), dict(_take_twins(their_overlapping, our_overlapping))
    if all(saved.after for saved in (*theirs.values(), *ours.values())):
        yield from [certain | doubtful, certain] if doubtful else [certain]


def _take_twins(theirs: _Ranges, ours: _Ranges) -> Iterator[tuple[Place, Place]]:
    """Take out the pairs of one size: first those that start alike, then the rest in their order."""
    for by_contents in (True, False):
        for place, saved in list(ours.items()):
            if twin := next((twin for twin, other in theirs.items() if _alike(saved, other, by_contents)), None):
                del ours[place], theirs[twin]
                yield twin, place


def _alike(ours: SavedRange, theirs: SavedRange, by_contents: bool) -> bool:
    same_kind = (ours.before.size, ours.after is None) == (theirs.before.size, theirs.after is None)
    starts_alike = ours.after is None and ours.before.fingerprint == theirs.before.fingerprint
    return same_kind and (starts_alike or not by_contents)
