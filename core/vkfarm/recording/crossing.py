"""Finds out whether head's steps can run on base's inputs, and which of base's outputs they should then give."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from vkfarm.model.plan import Expectation, Extent, Plan
from vkfarm.recording.model import ResourceUse, SavedRange
from vkfarm.recording.plans import Excerpt, Place, Region, Replay

_Ranges = dict[Place, SavedRange]


class Crossing(NamedTuple):
    """Head's replay on base's inputs, with base's outputs to expect of it."""

    base: Excerpt
    head: Excerpt
    inputs: dict[Place, list[Extent]]
    outputs: dict[Place, Place]
    """This holds each of base's outputs with head's."""
    replay: Replay
    expectations: list[Expectation]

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

    @property
    def base_expectations(self) -> list[Expectation]:
        """Return the same outputs as `expectations`, where they lie in base's own replay."""
        replay, extents = Replay(self.base), self.base.file.extents
        return [replay.expectation(index, saved, extents(saved.before)) for index, saved in _outputs(self.base)]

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
        base, head = Replay(self.base, shared=theirs), Replay(self.head, self.inputs, ours)
        return base.plan(restored=restored), head.plan(restored=restored)


def crossings(base: Excerpt, head: Excerpt) -> Iterator[Crossing]:
    """Yield the ways to run head on base's inputs, the likeliest first.

    There is none unless both sides read ranges of the same sizes, and leave their results in such ranges.
    """
    if not all(side.dispatches and (side.chained or len(side.distinct) == 1) for side in (base, head)):
        return
    base_outputs, head_outputs = _outputs(base), _outputs(head)
    sizes = [[saved.before.size for _, saved in outputs] for outputs in (base_outputs, head_outputs)]
    if base_outputs and sizes[0] == sizes[1]:
        yield from (_crossing(base, head, inputs) for inputs in _matched_inputs(base, head))


def _crossing(base: Excerpt, head: Excerpt, inputs: dict[Place, list[Extent]]) -> Crossing:
    replay, outputs, expectations = Replay(head, inputs), {}, []
    for (base_index, theirs), (head_index, ours) in zip(_outputs(base), _outputs(head), strict=True):
        outputs[base_index, theirs.use] = head_index, ours.use
        step = base.steps[base_index]
        assert theirs.after and step.pipeline
        variables = base.file.reflection(step.pipeline).bindings
        whole = step.uses[theirs.use]
        bound = [variables.get((use.set, use.binding)) for use in step.uses if whole.contains(use)]
        scalar = max(filter(None, bound), default=(False, ""))[1]
        expectations.append(replay.expectation(head_index, ours, base.file.extents(theirs.after), scalar))
    return Crossing(base, head, inputs, outputs, replay, expectations)


def _outputs(excerpt: Excerpt) -> list[tuple[int, SavedRange]]:
    """Return each range that a dispatch changed and no later one uses, with the index of that dispatch."""
    found: list[tuple[int, SavedRange]] = []
    later: list[ResourceUse] = []
    for index in dict.fromkeys(entry.step for entry in reversed(excerpt.order)):
        step = excerpt.steps[index]
        changed = [saved for saved in step.saved or () if saved.after]
        found += [(index, saved) for saved in changed if not any(map(step.uses[saved.use].overlaps, later))]
        later += step.uses if step.is_dispatch else ()
    return sorted(found, key=lambda output: output[1].before.size)


def _first_uses(excerpt: Excerpt) -> tuple[_Ranges, _Ranges]:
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
    return whole, partial


def _matched_inputs(base: Excerpt, head: Excerpt) -> Iterator[dict[Place, list[Extent]]]:
    """Give head's ranges base's contents.

    A range that overlaps an earlier use may be an input, or an arena that head lays out otherwise. So both are tried.
    """
    (theirs, their_overlapping), (ours, our_overlapping) = _first_uses(base), _first_uses(head)
    certain, doubtful = (
        {place: base.file.extents(twin.before) for place, twin in _take_twins(*sides)}
        for sides in ((theirs, ours), (their_overlapping, our_overlapping))
    )
    if all(saved.after for saved in (*theirs.values(), *ours.values())):
        yield from [certain | doubtful, certain] if doubtful else [certain]


def _take_twins(theirs: _Ranges, ours: _Ranges) -> Iterator[tuple[Place, SavedRange]]:
    """Take out the pairs of one size: first those that start alike, then the rest in the order of their use."""
    for by_contents in (True, False):
        for place, saved in list(ours.items()):
            if twin := next((twin for twin, other in theirs.items() if _alike(saved, other, by_contents)), None):
                del ours[place]
                yield place, theirs.pop(twin)


def _alike(ours: SavedRange, theirs: SavedRange, by_contents: bool) -> bool:
    same_kind = (ours.before.size, ours.after is None) == (theirs.before.size, theirs.after is None)
    starts_alike = ours.after is None and ours.before.fingerprint == theirs.before.fingerprint
    return same_kind and (starts_alike or not by_contents)
