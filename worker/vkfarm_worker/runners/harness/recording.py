"""Records a harness's built program in its sandbox, in several processes at once if its command can be shared out."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from vkfarm.errors import InputError
from vkfarm.model.record import digest
from vkfarm.recording.file import RecordingFile, write_recording
from vkfarm.recording.model import RecordedRow
from vkfarm.util.files import UNFINISHED
from vkfarm.util.units import GIB, MIB
from vkfarm_worker.recording.collector import Tables, Wishes
from vkfarm_worker.recording.recorder import NothingRecordedError, Recorder, finish
from vkfarm_worker.runners.harness.execution import LOG_CHARACTERS, LOOK_EVERY, execute
from vkfarm_worker.runners.harness.program import ONLY, BuiltProgram, ProgramError, check_row_names
from vkfarm_worker.runners.harness.sandbox import Mount

SHARD = "VKFARM_SHARD"
_SURVEY_BYTES, _SURVEY_DISPATCH_BYTES = 2 * GIB, 64 * MIB
"""A program that can run chosen rows again has only small contents saved at first, since most rows do not change."""
_REPORT_EVERY = 15.0


class EmptyRecordingError(ProgramError):
    """The program ended well, and dispatched nothing."""


class _StoppedError(Exception):
    """Ends one process's command, because its recorder gave up or another process failed."""


class _CrowdedError(Exception):
    """The device refused memory to one of several processes, which may have made it skip rows."""


@dataclass
class ProgramRecorder:
    program: BuiltProgram
    layer: Path
    label: str
    say: Callable[[str], None]
    shards: int = field(init=False)

    def __post_init__(self) -> None:
        self.shards = self.program.sandbox.settings.recorders if SHARD in self._command else 1

    @property
    def can_narrow(self) -> bool:
        return ONLY in self._command

    def survey(self, scratch: Path, only: Sequence[str], *, in_full: bool = False) -> RecordingFile:
        """Record all rows, or those that are asked for. A recording of all is kept with the build."""
        only = only if self.can_narrow else ()
        key = digest(f"{self._command} {self.program.harness.format} {self.layer}".encode())[:32]
        path = (
            scratch / f"{self.label}-{digest(repr(only).encode())}" if only else self.program.state / f"recording-{key}"
        )
        with suppress(InputError):
            return RecordingFile.open(path)
        for pattern in ("*recording-*", f"{UNFINISHED}*") if not only else ():
            for stale in self.program.state.glob(pattern):
                stale.unlink()
        if self.can_narrow and not in_full:
            return self.record(path, Wishes(largest=_SURVEY_DISPATCH_BYTES), only, _SURVEY_BYTES)
        return self.record(path, Wishes(), only)

    def record(self, path: Path, wishes: Wishes, only: Sequence[str], limit: float = float("inf")) -> RecordingFile:
        """Run the program, or raise a `ProgramError`."""
        limit = min(limit, self.program.sandbox.settings.disk)
        while True:
            try:
                with write_recording(path, int(limit)) as writer:
                    tables = Tables(writer)
                    rows = self._all_shards(self.program.narrowed(only), tables, wishes)
                    check_row_names([row.name for row in rows])
                    return finish(tables, self.program.device, [self._command], rows)
            except _CrowdedError:
                self.shards //= 2
            except NothingRecordedError as error:
                raise EmptyRecordingError(str(error)) from None
            except InputError as error:
                raise ProgramError(str(error)) from None

    @property
    def _command(self) -> str:
        harness = self.program.harness
        return harness.record if isinstance(harness.record, str) else harness.run

    def _all_shards(self, program: BuiltProgram, tables: Tables, wishes: Wishes) -> list[RecordedRow]:
        stop = threading.Event()
        recorders = [Recorder(program.device, self.layer, tables, wishes) for _ in range(self.shards)]
        self.say(f"Recording {self.label}")
        with ThreadPoolExecutor(self.shards) as threads:
            runs = [threads.submit(self._one_shard, program, *numbered, stop) for numbered in enumerate(recorders)]
            try:
                reported = time.monotonic()
                while wait(runs, LOOK_EVERY, FIRST_EXCEPTION).not_done:
                    for run in runs:
                        if run.done():
                            run.result()
                    program.tick()
                    if time.monotonic() > reported + _REPORT_EVERY:
                        reported = time.monotonic()
                        self.say(f"Recording {self.label}: {sum(recorder.lines for recorder in recorders):,} lines")
            finally:
                stop.set()
        found: dict[str, RecordedRow] = {}
        for row in (row for run in runs for row in run.result()):
            found.setdefault(row.name, row)
        # A process whose share has no row may still set the device up, which is no benchmark.
        return [row for row in found.values() if row.printed or len(found) == 1]

    def _one_shard(
        self, program: BuiltProgram, shard: int, recorder: Recorder, stop: threading.Event
    ) -> list[RecordedRow]:
        def tick() -> None:
            if stop.is_set() or recorder.fault:
                raise _StoppedError

        outcome = None
        with recorder, suppress(_StoppedError):
            mounts = [Mount(path, str(path)) for path in (recorder.folder, self.layer)]
            variables = recorder.variables(program.sandbox.variables) | {
                SHARD: str(shard),
                f"{SHARD}S": str(self.shards),
            }
            sandbox = program.sandbox.adding(mounts, {}).with_only(variables)
            outcome = execute(sandbox, self._command, program.harness.run_time_limit, tick, recorder.terminal)
        if recorder.memory_refused and self.shards > 1:
            raise _CrowdedError
        if outcome and outcome.fault and not recorder.fault:
            raise ProgramError(f"the program {outcome.fault}", recorder.output.strip()[-LOG_CHARACTERS:])
        return recorder.rows(program.harness.format)
