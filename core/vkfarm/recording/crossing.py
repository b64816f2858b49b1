"""Finds out whether head's steps can run on base's inputs, and which of base's outputs they should then give."""

from collections.abc import Iterator
from typing import NamedTuple

from vkfarm.model.plan import Expectation, Extent
from vkfarm.recording.model import Blob, ResourceUse, SavedRange
from vkfarm.recording.plans import Excerpt, Replay


class Crossing(NamedTuple):
    """Head's replay on base's inputs, with base's outputs to expect of it."""

    replay: Replay
    expectations: list[Expectation]


def cross(base: Excerpt, head: Excerpt) -> Crossing | None:
    """Return nothing unless both sides read ranges of the same sizes, and leave their results in such ranges."""
    if not all(side.dispatches and (side.chained or len(side.distinct) == 1) for side in (base, head)):
        return None
    inputs = _matched_inputs(base, head)
    base_outputs, head_outputs = _outputs(base), _outputs(head)
    sizes = [[saved.before.size for _, saved in outputs] for outputs in (base_outputs, head_outputs)]
    if inputs is None or not base_outputs or sizes[0] != sizes[1]:
        return None
    replay, expectations = Replay(head, inputs), []
    for (base_index, theirs), (head_index, ours) in zip(base_outputs, head_outputs, strict=True):
        step = base.steps[base_index]
        assert theirs.after and step.pipeline
        variables = base.file.reflection(step.pipeline).bindings
        whole = step.uses[theirs.use]
        bound = [variables.get((use.set, use.binding)) for use in step.uses if whole.contains(use)]
        scalar = max(filter(None, bound), default=(False, ""))[1]
        expectations.append(replay.expectation(head_index, ours, base.file.extent(theirs.after), scalar))
    return Crossing(replay, expectations)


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


def _first_uses(excerpt: Excerpt) -> Iterator[SavedRange]:
    """Yield the ranges whose first contents come from outside the excerpt. Each side keeps its own parameters."""
    seen: list[ResourceUse] = []
    for step in excerpt.dispatches:
        for saved in step.saved or ():
            use = step.uses[saved.use]
            if not use.is_parameter and not any(use.overlaps(earlier) for earlier in seen):
                yield saved
        seen += step.uses


def _matched_inputs(base: Excerpt, head: Excerpt) -> dict[Blob, Extent] | None:
    """Pair ranges of one size: first those that start alike, then the rest in the order of their use."""
    theirs, ours = list(_first_uses(base)), list(_first_uses(head))
    inputs = {}
    for by_contents in (True, False):
        for saved in list(ours):
            if twin := next((other for other in theirs if _alike(saved, other, by_contents)), None):
                inputs[saved.before] = base.file.extent(twin.before)
                theirs.remove(twin)
                ours.remove(saved)
    return inputs if all(saved.after for saved in (*theirs, *ours)) else None


def _alike(ours: SavedRange, theirs: SavedRange, by_contents: bool) -> bool:
    same_kind = (ours.before.size, ours.after is None) == (theirs.before.size, theirs.after is None)
    starts_alike = ours.after is None and ours.before.fingerprint == theirs.before.fingerprint
    return same_kind and (starts_alike or not by_contents)
