"""Gathers the steps of one run of a program, and decides whose contents are worth saving."""

import threading
from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from enum import IntEnum

from vkfarm.errors import InputError
from vkfarm.model.record import digest
from vkfarm.recording.file import MAX_MODULES_BYTES, RecordingWriter
from vkfarm.recording.model import DeviceSettings, Launch, Step, StoredPiece
from vkfarm.recording.rows import Restart, Submission, Trace
from vkfarm.spirv.binary import without_names
from vkfarm_worker.recording.warm_ups import SeenRun, WarmUps

MAX_DISTINCT_STEPS = 500_000
MAX_SUBMITTED_STEPS = 100_000_000
_SNAPSHOTS_OF_ONE_WORK = 4
_VARIANTS_OF_ONE_SHAPE = 64
_SEARCH_TRIES, _SEARCH_BYTES = 16, 256 << 20
"""So many runs in a row are copied in search of new uniforms, or of a warm-up's end. Only a copy shows either."""


class LayerReply(IntEnum):
    """What the layer is told when it asks whether to copy a dispatch's contents."""

    NOT_IN_THIS_LINE = 0
    NOT_NOW = 1
    WANTED = 2


@dataclass(frozen=True)
class Wishes:
    """Which dispatches get their contents saved."""

    launches: Collection[Launch] | None = None


@dataclass
class Tables:
    """What the runs that go into one file share."""

    writer: RecordingWriter
    modules: dict[str, StoredPiece] = field(default_factory=dict)
    settings: dict[DeviceSettings, int] = field(default_factory=dict)
    lock: threading.RLock = field(default_factory=threading.RLock)
    submitted: int = 0
    """This counts the steps that the runs have submitted."""
    _names: dict[str, str] = field(default_factory=dict)

    def add_module(self, code: bytes) -> str:
        with self.lock:
            if (exact := digest(code)) not in self._names:
                self._names[exact] = digest(without_names(code))
            if (name := self._names[exact]) not in self.modules:
                if sum(piece.size for piece in self.modules.values()) + len(code) > MAX_MODULES_BYTES:
                    raise InputError(f"its modules pass the limit of {MAX_MODULES_BYTES >> 20} MiB")
                self.modules[name] = self.writer.append_module(code)
        return name

    def add_settings(self, settings: DeviceSettings) -> int:
        with self.lock:
            return self.settings.setdefault(settings, len(self.settings))


class Collector:
    """The processes of one run share it, each from its own thread."""

    def __init__(self, tables: Tables, wishes: Wishes) -> None:
        self.tables, self.trace = tables, Trace()
        self.memory_refused = threading.Event()
        self._wishes = wishes
        self._indices: dict[Hashable, int] = {}
        self._promised: dict[str, int] = {}
        """The bytes that the layer is to copy in command buffers that it has yet to submit, by shape."""
        self._tries: Counter[tuple[str, int]] = Counter()
        self._variants: Counter[str] = Counter()
        self._first_copied: dict[tuple[str, int], Step | None] = {}
        """This holds the first dispatch of each shape and line that was copied, until one that swaps its buffers is."""
        self._warm_ups = WarmUps()

    def index(self, step: Step) -> int:
        """Return the step's index in the trace. Labels do not tell steps apart, nor does where their parameters lie.

        A new buffer in an old one's place does, or an allocator's cycle would be taken for the program's loop.
        """
        places = tuple((use.resource, use.offset) for use in step.uses if not use.is_parameter)
        key = step.work, step.settings, places
        with self.tables.lock:
            if key not in self._indices:
                if len(self._indices) >= MAX_DISTINCT_STEPS:
                    raise InputError(f"its work has more than the limit of {MAX_DISTINCT_STEPS:,} distinct steps")
                self._indices[key] = len(self.trace.steps)
                self.trace.steps.append(step)
            return self._indices[key]

    def submit(self, submission: Submission) -> None:
        with self.tables.lock:
            self.tables.submitted += len(submission.steps)
            if self.tables.submitted > MAX_SUBMITTED_STEPS:
                raise InputError(f"its work has more than the limit of {MAX_SUBMITTED_STEPS:,} steps")
            self.trace.submissions.append(submission)
            self._promised.clear()

    def wants_copy(self, step: Step, line: int, size: int) -> LayerReply:
        """Decide on a dispatch that is being written into a command buffer."""
        wishes, shape = self._wishes, step.shape
        with self.tables.lock:
            room = self.tables.writer.room - sum(self._promised.values())
            if step.fault or size > room or (wishes.launches is not None and step.launch not in wishes.launches):
                return LayerReply.NOT_IN_THIS_LINE
            if any(use.is_parameter for use in step.uses):
                if not self._may_try(shape, line, size):
                    return LayerReply.NOT_IN_THIS_LINE
            elif (first := self._first_copied.get((shape, line))) and _moved_uses(step, first):
                self._first_copied[shape, line] = None
            elif not ((lacks := self._lacks(step, line)) or self._warm_ups.may_end_in(line)):
                return LayerReply.NOT_IN_THIS_LINE
            elif shape in self._promised:
                return LayerReply.NOT_NOW
            elif not (lacks or self._may_try(shape, line, size)):
                return LayerReply.NOT_IN_THIS_LINE
            self._first_copied.setdefault((shape, line), step)
            self._promised[shape] = self._promised.get(shape, 0) + size
            return LayerReply.WANTED

    def wants_contents(self, step: Step, line: int, size: int, run: SeenRun) -> bool:
        """Decide on a copy that the device has made, now that the dispatch's parameters are known."""
        with self.tables.lock:
            if self._warm_ups.ends_with(step, run):
                self.trace.restarts.setdefault(line, Restart(len(self.trace.submissions), {}))
            is_known = step.work in self.trace.snapshots
            has_place = is_known or self._variants[step.shape] < _VARIANTS_OF_ONE_SHAPE
            is_wanted = self._lacks(step, line) or (line not in self.trace.restarts and self._supersedes(step, line))
            return has_place and size <= self.tables.writer.room and is_wanted

    def keep(self, step: Step, line: int, run: SeenRun) -> None:
        with self.tables.lock:
            self._variants[step.shape] += step.work not in self.trace.snapshots
            is_first = line not in (saved := self.trace.snapshots[step.work])
            if restart := self.trace.restarts.get(line):
                restart.snapshots[step.work] = step
            elif is_first:
                self._warm_ups.note_saved(step, line, run)
            if is_first or not restart:
                saved[line] = step
            self._tries[step.shape, line] = int(bool(step.parameters))

    def _lacks(self, step: Step, line: int) -> bool:
        saved = self.trace.snapshots.get(step.work, {})
        if restart := self.trace.restarts.get(line):
            return step.work not in restart.snapshots
        return line not in saved and len(saved) < _SNAPSHOTS_OF_ONE_WORK

    def _may_try(self, shape: str, line: int, size: int) -> bool:
        """Count a copy that is made in search of other values, unless the search is over."""
        tries = self._tries[shape, line]
        self._tries[shape, line] += 1
        return tries < _SEARCH_TRIES and tries * size <= _SEARCH_BYTES

    def _supersedes(self, step: Step, line: int) -> bool:
        """Return whether the step reads an earlier run's output where that run read zeros, as an iteration does."""
        if (first := self.trace.snapshots.get(step.work, {}).get(line)) is None:
            return False
        saved = {found.use: found for found in first.saved or ()}
        return any(
            saved[then].after and not saved[now].after and saved[now].was_zero
            for now, then in _moved_uses(step, first)
            if now in saved and then in saved
        )


def _moved_uses(step: Step, earlier: Step) -> list[tuple[int, int]]:
    """Return each use whose range an earlier dispatch of its shape had at another use, with that use."""
    now, before = ([(use.memory, use.offset) for use in side.uses] for side in (step, earlier))
    uses = {place: index for index, place in enumerate(before)}
    return [(index, uses[place]) for index, place in enumerate(now) if place != before[index] and place in uses]
