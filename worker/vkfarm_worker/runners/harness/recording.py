"""Records harnesses' built programs in their sandboxes, in several processes at once if the command allows it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from vkfarm.errors import InputError
from vkfarm.model.record import digest
from vkfarm.recording.file import RecordingFile, free_room, write_recording
from vkfarm.recording.model import RecordedRow
from vkfarm.recording.rows import merged_row
from vkfarm.sources.harness.schema import Harness
from vkfarm.util.files import UNFINISHED
from vkfarm_worker.processes.background import Background
from vkfarm_worker.processes.side_by_side import side_by_side, untimed_processes
from vkfarm_worker.processes.turns import CrowdedError, Turn
from vkfarm_worker.recording.collector import Tables, Wishes
from vkfarm_worker.recording.recorder import NothingRecordedError, Recorder, finish
from vkfarm_worker.runners.base import JobContext, StepProgress
from vkfarm_worker.runners.harness.builds import DRIVER_CACHE
from vkfarm_worker.runners.harness.execution import LOG_CHARACTERS, execute
from vkfarm_worker.runners.harness.gpu import with_shard_cache
from vkfarm_worker.runners.harness.program import ONLY, BuiltProgram, ProgramError, check_row_names
from vkfarm_worker.runners.harness.sandbox import Mount

SHARD = "VKFARM_SHARD"

Recorded = RecordingFile | ProgramError


class EmptyRecordingError(ProgramError):
    """The program ended well, and dispatched nothing."""


class _StoppedError(Exception):
    """This ends one process's command, because its recording has failed or the device is crowded."""


@dataclass(frozen=True)
class RecordingRequest:
    program: BuiltProgram
    path: Path
    wishes: Wishes
    only: Sequence[str] = ()

    @property
    def is_kept(self) -> bool:
        return self.path.parent == self.program.state


@dataclass
class _PendingRecording:
    """This holds what the processes that make one recording share."""

    request: RecordingRequest
    tables: Tables
    shards: list[Sequence[RecordedRow]]
    """This comes to hold each process's rows."""
    fault: ProgramError | None = None


@dataclass(frozen=True)
class ProgramRecorder:
    """A program recorder records the sides of one harness. They go by their labels, `base` and `head`."""

    name: str
    harness: Harness
    layer: Path
    context: JobContext
    background: Background = field(default_factory=Background)

    @property
    def at_once(self) -> int:
        """Return how many processes may use the device at once. A command that takes shards expects company."""
        return untimed_processes() if SHARD in self._command else 1

    @property
    def can_narrow(self) -> bool:
        return ONLY in self._command

    def survey(self, programs: Mapping[str, BuiltProgram], scratch: Path, only: Sequence[str]) -> dict[str, Recorded]:
        """Record all rows, or those that are asked for. A recording of all is kept with the build.

        Most rows do not change, so a program that can run chosen rows again has their contents saved only then.
        """
        found: dict[str, Recorded] = {}
        requests = {}
        for label, program in programs.items():
            if only and self.can_narrow:
                requests[label] = RecordingRequest(program, scratch / label, Wishes(), only)
                continue
            key = digest(f"{self._command} {self.harness.format} {self.layer}".encode())[:32]
            path = program.state / f"recording-{key}"
            try:
                found[label] = RecordingFile.open(path)
            except InputError:
                for stale in (*program.state.glob("recording-*"), *program.state.glob(f"{UNFINISHED}*")):
                    stale.unlink()
                requests[label] = RecordingRequest(program, path, Wishes(() if self.can_narrow else None))
        if len(requests) > 1 and requests["base"].path == requests["head"].path:  # The sides are one build.
            return dict.fromkeys(requests, self.record({"head": requests["head"]})["head"])
        return found | self.record(requests)

    def record(self, requests: Mapping[str, RecordingRequest]) -> dict[str, Recorded]:
        """Return each side's recording, or why there is none."""
        if not requests:
            return {}
        with ExitStack() as stack:
            sides = {}
            for label, request in requests.items():
                limit = contents_limit(request.program, request.path, len(requests))
                writing = write_recording(request.path, limit, durable=request.is_kept)
                shards = _shards(request.only, max(1, self.at_once // 2))
                sides[label] = _PendingRecording(request, Tables(stack.enter_context(writing)), [()] * shards)
            tasks = [
                partial(self._record_shard, side, shard) for side in sides.values() for shard in range(len(side.shards))
            ]
            progress = StepProgress(self.context, f"{self.name}: recording {' and '.join(sides)}")

            def tick(_: int) -> None:
                progress.tick(f"{sum(side.tables.submitted for side in sides.values()):,} steps so far")

            side_by_side(tasks, self.at_once, tick, self.background)
            return {label: self._finished(side) for label, side in sides.items()}

    @property
    def _command(self) -> str:
        return self.harness.record if isinstance(self.harness.record, str) else self.harness.run

    def _record_shard(self, side: _PendingRecording, shard: int, turn: Turn) -> None:
        """Leave the shard's rows in the pending recording, or else a fault, which stops the side's other shards."""
        program = side.request.program.narrowed(side.request.only)
        recorder = Recorder(program.device, self.layer, side.tables, side.request.wishes)

        def is_crowded() -> bool:
            return recorder.memory_refused and not turn.is_alone

        def tick() -> None:
            turn.raise_if_stopped()
            if side.fault or recorder.fault or is_crowded():
                raise _StoppedError

        outcome = None
        with recorder, suppress(_StoppedError):
            tick()
            mounts = [Mount(path, str(path)) for path in (recorder.folder, self.layer)]
            share = {SHARD: str(shard), f"{SHARD}S": str(len(side.shards))}
            variables = recorder.variables(program.sandbox.variables) | share
            sandbox = program.sandbox.adding(mounts, {}).with_only(variables)
            if self.at_once > 1:
                sandbox = with_shard_cache(sandbox, program.state / DRIVER_CACHE, shard)
            outcome = execute(sandbox, self._command, self.harness.run_time_limit, tick, recorder.terminal)
        fault = outcome.fault if outcome and not recorder.fault else ""
        if is_crowded() or (fault and not turn.is_alone):
            raise CrowdedError
        try:
            if fault:
                raise ProgramError(f"the program {fault}", recorder.output.strip()[-LOG_CHARACTERS:])
            side.shards[shard] = recorder.rows(self.harness.format)
        except (InputError, ProgramError) as error:
            side.fault = side.fault or _program_error(error)

    def _finished(self, side: _PendingRecording) -> Recorded:
        if side.fault:
            return side.fault
        rows = merged_rows(side.shards)
        try:
            check_row_names([row.name for row in rows])
            return finish(side.tables, side.request.program.device, [self._command], rows)
        except (InputError, ProgramError) as error:
            return _program_error(error)


def contents_limit(program: BuiltProgram, path: Path, sides: int) -> int:
    """Return how many bytes a recording at this path may take, if so many sides share its disk."""
    return min(program.sandbox.settings.recording, free_room(path) // sides)


def merged_rows(shards: Sequence[Sequence[RecordedRow]]) -> list[RecordedRow]:
    """Return each row once. A process may print the rows of the others' shares as skipped or unsupported."""
    found: dict[str, list[RecordedRow]] = defaultdict(list)
    # A process whose share has no row may still set the device up, which is no benchmark.
    printing = [rows for rows in shards if any(row.printed for row in rows)]
    for row in (row for rows in printing or shards for row in rows):
        found[row.name].append(row)
    return [merged_row(namesakes) for namesakes in found.values()]


def _shards(only: Sequence[str], most: int) -> int:
    """Return the number of processes for a side. Rows that are named in full need no more than one each.

    It must not depend on whether the other side is recorded too, since a row's work may depend on the rows before it.
    """
    return min(most, len(only)) if only and all("(" in name for name in only) else most


def _program_error(error: InputError | ProgramError) -> ProgramError:
    if isinstance(error, ProgramError):
        return error
    return (EmptyRecordingError if isinstance(error, NothingRecordedError) else ProgramError)(str(error))
