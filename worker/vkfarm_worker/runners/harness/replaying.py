"""Compares two builds of a harness by replaying their recordings, and times through the program only what it must."""

import math
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from vkfarm.formats import benchmark_name
from vkfarm.model.benchmark import BenchmarkName, benchmark_filter
from vkfarm.model.classify import SideOutcome, base_gaps, timed_verdict
from vkfarm.model.gap import Gap
from vkfarm.model.result import Result, Verdict
from vkfarm.recording.counts import describe_recount, unlike_loops
from vkfarm.recording.pairing import (
    PART_MARK,
    RecordedBenchmark,
    RowPair,
    benchmarks_of,
    located_rows,
    pair_rows,
)
from vkfarm.recording.plans import Excerpt
from vkfarm.sources.harness.names import WHOLE, selected_rows, spelt_out
from vkfarm.sources.harness.task import HarnessTask
from vkfarm.util.text import count
from vkfarm_worker.processes.background import Background
from vkfarm_worker.processes.turns import CrowdedError, Turn
from vkfarm_worker.recording.collector import Wishes
from vkfarm_worker.runners.base import JobContext, StepProgress
from vkfarm_worker.runners.harness.compare import about_base, compare_programs, faulted, other_problem, unanswered
from vkfarm_worker.runners.harness.program import BuiltProgram, ProgramError
from vkfarm_worker.runners.harness.recording import (
    EmptyRecordingError,
    ProgramRecorder,
    RecordingRequest,
    contents_limit,
)
from vkfarm_worker.runners.replay.replayer import Replayer

_SIDES = ("base", "head")
_MAX_LIST_BYTES = 100_000
"""Linux allows one variable 128 KiB, so a longer list of rows is not passed on."""


@dataclass
class RecordedComparison:
    task: HarnessTask
    base: BuiltProgram | ProgramError | None
    head: BuiltProgram
    layer: Path
    comparisons: int
    context: JobContext
    _background: Background = field(default_factory=Background)
    _check_note: str = ""
    _aliases: dict[str, str] = field(default_factory=dict)
    _gaps: dict[str, list[Gap]] = field(default_factory=dict)
    _answered: set[str] = field(default_factory=set)
    _selected: dict[int, tuple[RowPair, list[RecordedBenchmark]]] = field(default_factory=dict)
    """This holds each pair with its benchmarks, by its `id`, since a row is slow to hash."""

    def results(self) -> list[Result]:
        """Return at least one result."""
        kept = self.head.sandbox.settings.kept
        with tempfile.TemporaryDirectory(prefix="partial-", dir=kept) as scratch, self._background:
            try:
                found = self._compare(Path(scratch))
            except ProgramError as error:
                return faulted(self.task, self.base if isinstance(self.base, ProgramError) else None, error)
        note = about_base(self.base if isinstance(self.base, ProgramError) else None)
        results = [self._own(result, note) for result in found]
        return results + unanswered(self.task, self._answered | {result.case for result in results}, note)

    @cached_property
    def _recorder(self) -> ProgramRecorder:
        return ProgramRecorder(self.task.name, self.task.harness, self.layer, self.context, self._background)

    @property
    def _programs(self) -> dict[str, BuiltProgram]:
        return ({"base": self.base} if isinstance(self.base, BuiltProgram) else {}) | {"head": self.head}

    def _compare(self, scratch: Path) -> list[Result]:
        """Raise head's fault. One of base's makes head's rows new."""
        only, built_base = narrowing(self.task), self.base
        try:
            pairs = self._survey(scratch, only)
        except EmptyRecordingError:
            if only == _operations(only):
                raise
            pairs = []
        one_sided = self.base and not all(pair.base and pair.head for pair in pairs)
        if only != _operations(only) and (one_sided or not pairs):
            self.base = built_base
            pairs = self._survey(scratch, _operations(only))  # One side may know a row by other parameters.
        for pair in pairs:
            # A row whose parameters have changed is still found under the name that it had.
            asked = selected_rows(self.task.only, self.task.name, pair.names)
            self._answered.update(asked)
            self._aliases[pair.names[0]] = (asked or pair.names)[0]
            printed = (side.row.printed if side else None for side in (pair.base, pair.head))
            self._gaps[self._name(pair.names[0], "")] = other_problem(*printed)
        replayer = Replayer(
            self.head.device,
            self.task.threshold,
            self._name,
            self.context,
            self.comparisons,
            checked_by_program=self.task.harness.check is not None,
            everything=self.task.everything,
            is_untouched=self.task.is_untouched,
            background=self._background,
        )
        results, wanted = [], []
        for pair in pairs:
            if settled := replayer.without_work(pair):
                results += [settled] if self._is_selected(pair, pair.own_part) else []
            elif benchmarks := self._benchmarks(pair):
                wanted.append((pair, benchmarks))
        changed = [
            pair
            for pair, benchmarks in wanted
            if any(replayer.needs_replay(found) or not found.is_unchanged for found in benchmarks)
        ]
        recounted = self._recounted([pair for pair, _ in wanted], scratch)
        for (base, head, _), _ in wanted:
            if base and head and (reason := unlike_loops(base.row, head.row)):
                recounted[head.row.name] = reason
        suspects = [*(pair.names[0] for pair in changed), *replayer.unreplayed, *recounted]
        among = sum(replayer.needs_replay(benchmark) for _, benchmarks in wanted for benchmark in benchmarks)
        is_asked = self.task.is_first_check or WHOLE in spelt_out(self.task.only, self.task.name)
        # Host code can spoil an output and leave the work as it was, and the program may not run all that changed.
        if suspects or is_asked or not self.task.is_untouched:
            has_company = among > 0 and self._recorder.at_once > 1
            self._start_check(_operations(suspects or only), has_company=has_company)
        for batch in self._batches([pair for pair, _ in wanted], replayer, scratch):
            results += replayer.results([found for pair in batch for found in self._benchmarks(pair)], among)
        self._background.finish()
        return self._through_program(replayer.withhold(results, recounted), replayer.unreplayed, among)

    def _survey(self, scratch: Path, only: Sequence[str]) -> list[RowPair]:
        recorded = self._recorder.survey(self._programs, scratch, only)
        base, head = recorded.get("base"), recorded["head"]
        if isinstance(base, ProgramError):
            self.base, base = base, None
        if isinstance(head, ProgramError):
            raise head
        base = head if self.task.is_first_check else base
        return pair_rows(located_rows(base) if base else [], located_rows(head))

    def _batches(self, pairs: Sequence[RowPair], replayer: Replayer, scratch: Path) -> Iterator[list[RowPair]]:
        """Yield the pairs with their contents. A batch must be replayed before the next one is asked for.

        Those that lack contents are recorded again, all at once, since contents that repeat take little disk. What then
        finds no room follows in batches as large as the last that did.
        """

        def excerpts(pair: RowPair, label: str) -> list[Excerpt]:
            timed = filter(replayer.needs_replay, self._benchmarks(pair))
            return [excerpt for found in timed if (excerpt := getattr(found, label))]

        def lacks_contents(pair: RowPair) -> bool:
            steps = (step for label in _SIDES for excerpt in excerpts(pair, label) for step in excerpt.dispatches)
            return any(step.lacks_contents for step in steps)

        def size(pair: RowPair) -> int:
            return max(sum(excerpt.contents_size for excerpt in excerpts(pair, label)) for label in _SIDES)

        ready: list[RowPair] = []
        waiting: list[RowPair] = []
        for pair in pairs:
            (waiting if lacks_contents(pair) else ready).append(pair)
        disk, room = contents_limit(self.head, scratch, len(_SIDES)), math.inf
        while ready or waiting:
            length = max(1, sum(total <= room for total in accumulate(map(size, waiting))))
            batch, waiting, left = waiting[:length], waiting[length:], []
            may_overflow = len(batch) > 1 and sum(map(size, batch)) > disk
            for surveyed, recorded in zip(batch, self._recorded_again(batch, excerpts, scratch), strict=True):
                if may_overflow and lacks_contents(recorded):
                    left.append(surveyed)  # Each batch replaces the files that `recorded` points into.
                else:
                    ready.append(recorded)
            if left:
                room = max(disk, sum(map(size, batch)) - sum(map(size, left)))
            yield ready
            ready, waiting = [], left + waiting

    def _recorded_again(
        self, pairs: list[RowPair], excerpts: Callable[[RowPair, str], list[Excerpt]], scratch: Path
    ) -> list[RowPair]:
        """Return the pairs with their contents. A row that the program does not repeat stays as it was.

        Both sides run again, since a row's work may depend on which rows ran before it.
        """
        requests = {}
        for label, program in self._programs.items():
            if names := [side.row.name for pair in pairs if (side := getattr(pair, label)) and side.row.steps]:
                steps = [step for pair in pairs for excerpt in excerpts(pair, label) for step in excerpt.dispatches]
                (path := scratch / f"{label}-contents").unlink(missing_ok=True)
                wishes, only = Wishes({step.launch for step in steps}), _listable(names) or _operations(names)
                requests[label] = RecordingRequest(program, path, wishes, only)
        for label, file in self._recorder.record(requests).items():
            if isinstance(file, ProgramError):
                if label == "head":
                    raise file
                continue
            fresh = {side.row.name: side for side in located_rows(file) if side.row.steps}
            sides: list[Any] = [(side := getattr(pair, label)) and fresh.get(side.row.name, side) for pair in pairs]
            pairs = [pair._replace(**{label: side}) for pair, side in zip(pairs, sides, strict=True)]
        return pairs

    def _recounted(self, pairs: Sequence[RowPair], scratch: Path) -> dict[str, str]:
        """Return the rows whose loop head repeats more or less often, although base's count is always the same.

        One repeat does not stand for such a row. Where the count follows the clock, it varies in base too.
        """
        counts = {
            base.row.name: (base.row.repeats, head.row.repeats, head.row.name)
            for base, head, _ in pairs
            if base and head and base.row.steps and base.row.repeats != head.row.repeats
        }
        if not counts or not isinstance(self.base, BuiltProgram):
            return {}
        request = RecordingRequest(self.base, scratch / "base-counts", Wishes(()), _listable(list(counts)))
        again = self._recorder.record({"base": request})["base"]
        repeats = {} if isinstance(again, ProgramError) else {row.name: row.repeats for row in again.recording.rows}
        return {
            name: describe_recount(before, after)
            for old_name, (before, after, name) in counts.items()
            if repeats.get(old_name, before) == before
        }

    def _start_check(self, operations: Sequence[str], *, has_company: bool) -> None:
        """Check head, now or else beside the recording and verifying that follow."""
        if not self.task.harness.check:
            return
        progress = StepProgress(self.context, f"{self.task.name}: checking head")
        progress.tick()
        if has_company:
            self._background.start(partial(self._check_in_turn, operations), progress.tick)
        else:
            self._check(operations)

    def _check_in_turn(self, operations: Sequence[str], turn: Turn) -> None:
        if turn.is_alone:
            self.context.report(f"{self.task.name}: checking head again, with the device to itself")
            self._check(operations)
            return
        try:
            replace(self.head, tick=turn.raise_if_stopped).narrowed(operations).check()
        except ProgramError as error:
            self._check_note = f"beside other work on the device, {error}; alone, it passed"
            raise CrowdedError from None

    def _check(self, operations: Sequence[str]) -> None:
        """Run head's check on these operations. Base's matters only if head's fails."""
        try:
            self.head.narrowed(operations).check()
        except ProgramError:
            try:
                if isinstance(self.base, BuiltProgram):
                    self.base.narrowed(operations).check()
            except ProgramError as error:
                self.base = error
            raise

    def _through_program(self, results: list[Result], reasons: dict[str, str], among: int) -> list[Result]:
        """Replace the results of rows that no replay stands for by the program's own times."""
        names: dict[str, str] = {self._name(row, ""): reason for row, reason in reasons.items() if row}
        names = {result.benchmark: names[result.benchmark] for result in results if result.benchmark in names}
        if not names or not self.task.harness.format:
            return results
        progress = StepProgress(
            self.context, f"{self.task.name}: timing {count(len(names), 'row')} through the program"
        )
        progress.tick()
        unchecked = self.task.harness.model_copy(update={"check": None})
        only = _listable([BenchmarkName(name).case for name in names])

        def program(side: BuiltProgram) -> BuiltProgram:
            return replace(side.narrowed(only), harness=unchecked)

        task = self.task.model_copy(update={"only": tuple(names), "note": ""})
        base = program(self.base) if isinstance(self.base, BuiltProgram) else self.base
        timed = compare_programs(
            task, base, program(self.head), self.comparisons * (2 if among else 1), tick=progress.tick
        )
        for index, result in enumerate(timed):
            why = f"timed through the program, since {names.get(result.benchmark, 'it could not be replayed')}"
            timed[index] = result.model_copy(update={"detail": "; ".join(filter(None, [why, result.detail]))})
        answered = {result.benchmark for result in timed}
        return [*(result for result in results if result.benchmark not in answered), *timed]

    def _benchmarks(self, pair: RowPair) -> list[RecordedBenchmark]:
        if id(pair) not in self._selected:
            asked = {case.rpartition(PART_MARK)[2] for case in spelt_out(self.task.only, self.task.name)}
            selected = [found for found in benchmarks_of(pair, asked) if self._is_selected(pair, found.part)]
            self._selected[id(pair)] = pair, selected
        return self._selected[id(pair)][1]

    def _is_selected(self, pair: RowPair, part: str) -> bool:
        return any(map(benchmark_filter(self.task.only), (self._name(row, part) for row in pair.names)))

    def _name(self, row: str, part: str) -> str:
        return BenchmarkName.of(self.task.name, case=PART_MARK.join(filter(None, [self._aliases.get(row, row), part])))

    def _own(self, result: Result, note: str) -> Result:
        """Add the task's notes and gaps. A result that has no digest of its work gets that of its row."""
        lacks_base = self.task.base and not isinstance(self.base, BuiltProgram) and not self.task.is_first_check
        gaps = [*result.gaps, *base_gaps(SideOutcome.FAILED if lacks_base else SideOutcome.SOUND, result.verdict)]
        notes = [self.task.note, result.detail, note]
        if result.verdict is not Verdict.UNCHANGED and not result.verdict.cannot_run:
            gaps += self.task.check_gaps
            notes.append(self._check_note)
        update: dict[str, Any] = {"detail": "; ".join(filter(None, notes))}
        if result.change is not None:
            gaps += self._gaps.get(result.benchmark, ())
            update["verdict"] = timed_verdict(result.verdict, gaps)
        if not result.head_plan and not result.base_plan:
            update |= self.task.result(result.case, result.verdict).model_dump(include={"base_plan", "head_plan"})
        return result.model_copy(update=update | {"gaps": tuple(dict.fromkeys(gaps))})


def narrowing(task: HarnessTask) -> list[str]:
    """Return the rows or operations that `--only` comes down to, or nothing if it may match any."""
    start, found = BenchmarkName.of(task.name, case=""), []
    for glob in task.only:
        case = glob.removeprefix(start).partition(PART_MARK)[0]
        operation = re.match(r"\w+(?=\()", case)
        if not glob.startswith(start) or not operation:
            return []
        found.append(operation[0] if {"*", "?"} & set(case) else case)
    return _listable(list(dict.fromkeys(found)))


def _operations(rows: Sequence[str]) -> list[str]:
    return _listable(list(dict.fromkeys(BenchmarkName(benchmark_name(row)).kernel if row else "" for row in rows)))


def _listable(names: list[str]) -> list[str]:
    return names if all(names) and len(",".join(names).encode()) <= _MAX_LIST_BYTES else []
