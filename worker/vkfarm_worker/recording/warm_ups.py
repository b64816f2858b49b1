"""Finds the end of what may be a warm-up on zeros, so that one whole repeat is saved again after it."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from vkfarm.recording.model import ResourceUse, Step


class SeenRun(NamedTuple):
    """This says what the layer's copy of one run shows, by the indices of the dispatch's uses."""

    zeros: Collection[int]
    """These held only zeros before it."""
    changed: Collection[int]
    floats: Collection[int]


class WarmUps:
    """An empty input is a range of floats that held only zeros, and that no dispatch has been seen to change.

    Zeros in integers are real data, such as a flag or a counter, and so are those that a loop itself fills in.
    """

    def __init__(self) -> None:
        self._written: dict[tuple[int, int], set[ResourceUse]] = defaultdict(set)
        self._empty: dict[tuple[str, str], dict[tuple[int, int], ResourceUse]] = defaultdict(dict)
        """This holds the empty inputs of the contents that were saved, by their work and then by line and use."""
        self._in_line: dict[int, list[ResourceUse]] = defaultdict(list)
        self._ranks: dict[str, int] = {}
        self._last_rank = -1
        self._is_ending = False

    def note_saved(self, step: Step, line: int, run: SeenRun) -> None:
        for index in run.zeros:
            if index in run.floats and not self._was_written(use := step.uses[index]):
                self._empty[step.work][line, index] = use
                self._in_line[line].append(use)

    def may_end_in(self, line: int) -> bool:
        """Return whether the runs in this line are worth copying."""
        uses = self._in_line.get(line, [])
        while uses and self._was_written(uses[-1]):
            uses.pop()
        return self._is_ending or bool(uses)

    def ends_with(self, step: Step, run: SeenRun) -> bool:
        """Return whether this run starts the first whole repeat since an empty input was filled.

        Every run that the layer copied must come here, in order.
        """
        for (line, index), use in self._empty.get(step.work, {}).items():
            if index not in run.zeros and not any(map(self._was_written, (use, step.uses[index]))):
                self._is_ending |= bool(self._in_line.pop(line, None))
        for use in (step.uses[index] for index in run.changed):
            self._written[use.resource].add(use)
        before, self._last_rank = self._last_rank, self._ranks.setdefault(step.shape, len(self._ranks))
        if has_ended := self._is_ending and self._last_rank <= before:
            self._is_ending = False
        return has_ended

    def _was_written(self, use: ResourceUse) -> bool:
        return any(map(use.overlaps, self._written.get(use.resource, ())))
