"""Turns what a program submitted and printed into the rows of a recording."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from vkfarm.errors import InputError
from vkfarm.formats import Row, read
from vkfarm.recording.data_flow import data_flow
from vkfarm.recording.folding import Numbers, Run, innermost_loop, widest_loop
from vkfarm.recording.model import MAX_STEPS, DataFlow, Launch, LoopEntry, RecordedRow, Step
from vkfarm.recording.threads import settled_order

_CONTEXT_LINES = 100


class Submission(NamedTuple):
    line: int
    """How many lines the program had printed by then."""
    steps: Numbers
    """Each is twice an index into the trace's steps, plus one if a barrier came before it."""
    thread: int


class Restart(NamedTuple):
    """Data has come to an input that held only zeros, and the steps' contents were saved again."""

    submission: int
    """The trace had so many submissions by then."""
    snapshots: dict[tuple[str, str], Step]


@dataclass
class Trace:
    """All that one run of a program submitted, before it is divided into rows."""

    steps: list[Step] = field(default_factory=list)
    """They differ in their work or in where their ranges lie."""
    submissions: list[Submission] = field(default_factory=list)
    snapshots: dict[tuple[str, str], dict[int, Step]] = field(default_factory=lambda: defaultdict(dict))
    """The steps that have contents, by their work and then by their line."""
    restarts: dict[int, Restart] = field(default_factory=dict)
    """They go by their line."""


def recorded_rows(trace: Trace, output: str, format: str | None = None) -> list[RecordedRow]:
    """Give each printed row the work that came since the row before it. The work that is left is one unnamed row."""
    submissions = sorted(trace.submissions, key=lambda submission: submission.line)
    lines = [submission.line for submission in submissions]
    printed, format = _read_rows(output, format)
    ends = _row_ends(output.split("\n"), sorted(set(lines)), printed, format) if printed else []
    folder = _Folder(trace)
    if submissions and not ends and (not printed or any(row.us for row in printed)):
        return [folder.row(None, submissions)]
    found: dict[str, list[RecordedRow]] = defaultdict(list)
    first = 0
    for row, line in ends:
        last = bisect_left(lines, line + 1)
        found[row.name].append(folder.row(row, submissions[first:last]))
        first = last
    distinct = {row.name: row for row in printed}.values()
    rows = [merged_row(found[row.name] or [RecordedRow(printed=row)]) for row in distinct]
    rest = folder.row(None, submissions[first:]) if ends and submissions[first:] else RecordedRow()
    return [*rows, rest] if rest.steps or rest.fault else rows


def merged_row(namesakes: Sequence[RecordedRow]) -> RecordedRow:
    """Return the row that stands for all of one name, or one with a fault if none makes all their dispatches."""

    def dispatches(row: RecordedRow) -> set[tuple[Launch, str]]:
        return {(step.launch, step.parameters) for step in row.steps if step.is_dispatch}

    tried = [row for row in namesakes if not row.was_left_out] or namesakes
    if faulty := next((row for row in tried if row.fault or (row.printed and not row.printed.us)), None):
        return faulty
    fullest = max(tried, key=lambda row: len(dispatches(row)))
    if all(dispatches(row) <= dispatches(fullest) for row in tried):
        return fullest
    fault = "rows of this name do different work" if fullest.printed else "its shards do different work outside rows"
    return RecordedRow(printed=fullest.printed, fault=f"{fault}, so each needs a name of its own")


def _read_rows(text: str, format: str | None) -> tuple[list[Row], str | None]:
    try:
        reading = read(text, format)
    except InputError:
        return [], format
    return reading.rows, reading.format


def _row_ends(text: list[str], busy: list[int], printed: list[Row], format: str | None) -> list[tuple[Row, int]]:
    """Return each timed row with the line in which its last work came. `busy` lists the lines that had work."""
    ends = list(_first_rows(text, busy, format))
    timed = [row for row in printed if row.us]
    by_name = {row.name: row for row in timed}
    if all(name in by_name for name, _ in ends):
        return [(by_name[name], line) for name, line in ends]
    # A format may name a row by what tells it from the others, which a piece of the output does not show.
    return [(row, line) for row, (_, line) in zip(timed, ends, strict=True)] if len(timed) == len(ends) else []


def _first_rows(text: list[str], busy: list[int], format: str | None) -> Iterator[tuple[str, int]]:
    """Read what was printed after each stretch of work, under the heading that preceded the first row."""
    heading: list[str] | None = None
    start = 0
    for line, end in zip(busy, [*busy[1:], len(text)], strict=False):
        piece = text[max(start, line - _CONTEXT_LINES) : end]
        rows, _ = _read_rows("\n".join([*(heading or ()), *piece]), format)
        if name := next((row.name for row in rows if row.us), None):
            yield name, line
            heading = text[max(0, line - _CONTEXT_LINES) : line] if heading is None else heading
            start = end


def _host_transfers(steps: Sequence[Step]) -> list[bool]:
    """Return which steps use the host's memory, or copy from a buffer that only the host can have filled.

    The second is how an upload shows on a device whose memory is the host's.
    """
    filled = {use.resource for step in steps for use in step.uses if use.role != "source"}
    return [any(not use.local or use.resource not in filled for use in step.uses) for step in steps]


class _Folder:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        numbers: dict[tuple[str, str], int] = {}
        self._works = np.array([numbers.setdefault(step.work, len(numbers)) for step in trace.steps], np.int64)
        self._numbers = {id(submission): number for number, submission in enumerate(trace.submissions)}
        self._is_dispatch = np.array([step.is_dispatch for step in trace.steps], bool)
        self._on_device = self._is_dispatch | ~np.array(_host_transfers(trace.steps), bool)

    def row(self, printed: Row | None, submissions: Sequence[Submission]) -> RecordedRow:
        sequence, barriers = np.divmod(self._in_order(submissions), 2)
        kept = np.flatnonzero(self._on_device[sequence])
        sequence, barriers_so_far = sequence[kept], np.cumsum(barriers)[kept]
        places, waits, waits_between = self._loop(sequence, barriers_so_far) if printed else ([], [], True)
        works, loop = self._works[sequence], self._with_fills_sorted(sequence[places].tolist())
        listed = self._is_dispatch[sequence] | np.isin(works, works[places])
        distinct, firsts, counts = np.unique(works[listed], return_index=True, return_counts=True)
        if max(len(distinct), len(loop)) > MAX_STEPS:
            return RecordedRow(printed=printed, fault=f"its work has more than the limit of {MAX_STEPS:,} steps")
        order = np.argsort(firsts)
        index = {work: place for place, work in enumerate(distinct[order].tolist())}
        examples = sequence[listed][firsts[order]].tolist()
        for step in loop:
            if not self._is_dispatch[step]:
                examples[index[self._works[step]]] = step
        entries = [LoopEntry(step=index[self._works[step]], waits=wait) for step, wait in zip(loop, waits, strict=True)]
        counts = counts[order].tolist()
        per_repeat = Counter(entry.step for entry in entries)
        lines = range(submissions[0].line, submissions[-1].line + 1)
        later = self._after_warm_up(submissions)
        repeats = min((counts[step] // count for step, count in per_repeat.items()), default=1)
        return RecordedRow(
            printed=printed,
            steps=tuple(self._with_contents(self._trace.steps[step], lines, later) for step in examples),
            counts=counts,
            loop=tuple(entries),
            repeats=repeats,
            chained=len(set(loop)) == len(per_repeat),
            waits_between_repeats=waits_between,
            flow=self._flow(sequence, loop, repeats),
        )

    def _with_fills_sorted(self, loop: list[int]) -> list[int]:
        """Put neighbouring fills with one word in a fixed order. wgpu clears new buffers in one that varies."""
        steps = self._trace.steps
        shapes = {index: steps[index].shape for index in loop if steps[index].command == "fill"}
        runs = groupby(loop, lambda index: steps[index].word if index in shapes else None)
        return [index for _, run in runs for index in sorted(run, key=lambda index: shapes.get(index, ""))]

    def _flow(self, sequence: Numbers, loop: list[int], repeats: int) -> DataFlow | None:
        if not (dispatches := [step for step in loop if self._is_dispatch[step]]):
            return None
        distinct, firsts, counts = np.unique(sequence, return_index=True, return_counts=True)
        if counts[np.searchsorted(distinct, dispatches)].min() < repeats:
            return None
        steps, looped = ([self._trace.steps[step] for step in found] for found in (distinct[np.argsort(firsts)], loop))
        return data_flow(steps, looped)

    def _in_order(self, submissions: Sequence[Submission]) -> Numbers:
        """Return the submitted steps. Threads that have nothing to do with each other follow one another."""
        by_thread: dict[int, list[Numbers]] = defaultdict(list)
        for submission in submissions:
            by_thread[submission.thread].append(submission.steps)
        if len(by_thread) > 1:
            indices = {thread: np.unique(np.concatenate(parts) // 2) for thread, parts in by_thread.items()}
            steps = {
                thread: [self._trace.steps[index] for index in own[self._on_device[own]]]
                for thread, own in indices.items()
            }
            if order := settled_order(steps):
                return np.concatenate([part for thread in order for part in by_thread[thread]])
        return np.concatenate([submission.steps for submission in submissions])

    def _loop(self, sequence: Numbers, barriers_so_far: Numbers) -> tuple[list[int], list[bool], bool]:
        """Return the places of one repeat, whether each waits for the one before, and whether the repeats do."""
        everything = np.arange(len(sequence))
        dispatches = everything[self._is_dispatch[sequence]]
        # Transfers often use a fresh staging buffer in each repeat, and some programs make all their buffers anew.
        if run := innermost_loop(sequence):
            among = everything
        elif len(among := dispatches):
            exact = sequence[among]
            run = innermost_loop(exact) or widest_loop(self._works[exact]) or Run(0, len(among), 1)
        else:
            return [], [], True
        repeats = among[run.start : run.end].reshape(run.repeats, run.period)
        # Where a submission happens to end is no barrier of the loop's, so one counts only if every repeat has it.
        parted = np.diff(barriers_so_far[repeats], axis=1).min(axis=0).astype(bool)
        waits = dict(zip(repeats[-1, 1:].tolist(), parted.tolist(), strict=True))
        first = repeats[-2, -1] + 1 if run.repeats > 1 else repeats[0, 0]
        places = list(range(first, repeats[-1, -1] + 1))
        between = barriers_so_far[repeats[1:, 0]] > barriers_so_far[repeats[:-1, -1]]
        return places, [waits.get(place, True) for place in places], bool(between.all())

    def _after_warm_up(self, submissions: Sequence[Submission]) -> dict[tuple[str, str], Step]:
        """Return the contents of the row's first restart, unless most of its dispatches ran before that."""
        restarts = (self._trace.restarts.get(line) for line in dict.fromkeys(found.line for found in submissions))
        if (restart := next(filter(None, restarts), None)) is None:
            return {}
        counts = Counter[bool]()
        for found in submissions:
            counts[self._numbers[id(found)] < restart.submission] += int(self._is_dispatch[found.steps // 2].sum())
        return restart.snapshots if counts[False] >= counts[True] else {}

    def _with_contents(self, step: Step, lines: range, later: Mapping[tuple[str, str], Step]) -> Step:
        """Prefer the `later` contents, and then those of this row to those of the same work in another."""
        saved = self._trace.snapshots.get(step.work, {})
        twin = later.get(step.work) or min(saved.items(), key=lambda item: item[0] not in lines, default=(0, step))[1]
        return twin.model_copy(update={"settings": step.settings})
