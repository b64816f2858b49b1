"""Gives recorded benchmarks their verdicts: each is verified, and then timed like any other measurement."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any

from vkfarm.model.classify import SideOutcome, classify
from vkfarm.model.device import Device
from vkfarm.model.gap import Gap, GapKind
from vkfarm.model.job import Arm, Measurement, ShaderJob
from vkfarm.model.plan import Plan
from vkfarm.model.result import Result, Verdict
from vkfarm.recording.changes import describe_changes
from vkfarm.recording.model import RecordedPipeline
from vkfarm.recording.pairing import LocatedRow, RecordedBenchmark, RowPair
from vkfarm.recording.plans import Replay
from vkfarm.util.text import count
from vkfarm_worker.engines.shared_pipelines import SharedPipelines
from vkfarm_worker.processes.background import Background
from vkfarm_worker.processes.side_by_side import side_by_side, untimed_processes
from vkfarm_worker.processes.turns import Turn
from vkfarm_worker.runners.base import JobContext, StepProgress
from vkfarm_worker.runners.replay.head_check import NOT_COMPARED, HeadCheck, check_head
from vkfarm_worker.runners.replay.verification import UnfaithfulError, Verifier, Verifiers
from vkfarm_worker.runners.shader.parent.measurer import Measurer

_STATISTICS_UP_TO = 8
"""The compiler's statistics are left out of a result that has more distinct dispatches than this."""
_ESCAPES_ROW = Gap(
    kind=GapKind.UNTIMED_WORK,
    message="Head adds this dispatch outside its row's loop, so the row's time leaves it out. Weigh its time "
    "against the row's.",
)

Twins = Sequence[RecordedBenchmark]
"""Benchmarks that do equal work on equal contents, and so are checked and timed once."""


@dataclass(frozen=True)
class _Ready:
    twins: Twins
    measurement: Measurement
    modules: dict[str, bytes]
    conditions: dict[str, float | str]
    statistics: dict[str, dict[str, float]]


@dataclass
class Replayer:
    device: Device
    threshold: float
    name: Callable[[str, str], str]
    """It gives the benchmark's name for a row and a part of it."""
    context: JobContext
    comparisons: int = 1
    """The number of comparisons in the run. All these benchmarks together count as one of them."""
    checked_by_program: bool = False
    """Head has passed its harness's own check, which outranks a comparison with base's outputs."""
    everything: bool = False
    is_untouched: bool = False
    """Both sides were built from the same files."""
    background: Background = field(default_factory=Background)
    """What runs there may share the device with the verifying, and is finished before the timing."""
    unreplayed: dict[str, str] = field(default_factory=dict)
    """For each row that could not be replayed, this comes to hold the reason."""

    def needs_replay(self, benchmark: RecordedBenchmark) -> bool:
        return benchmark.head is not None and (self.everything or not benchmark.is_unchanged)

    def results(self, benchmarks: Sequence[RecordedBenchmark], among: int = 0) -> Iterator[Result]:
        """Yield a result for each benchmark. They share an error rate with `among` in all, if that is more."""
        wanted: dict[Hashable, list[RecordedBenchmark]] = defaultdict(list)
        for benchmark in filter(self.needs_replay, benchmarks):
            wanted[benchmark.identity].append(benchmark)
        yield from (self._settled(benchmark) for benchmark in benchmarks if not self.needs_replay(benchmark))
        if not wanted:
            return
        ready: list[_Ready] = []
        with SharedPipelines(self.device).kept(), Measurer(self.device) as measurer:
            measurer.warm_up()
            for prepared in self._all_prepared(list(wanted.values())):
                if isinstance(prepared, _Ready):
                    ready.append(prepared)
                else:
                    yield from prepared
            self.background.finish()
            if ready:
                yield from self._timed(measurer, ready, max(among, len(ready)))

    def without_work(self, pair: RowPair) -> Result | None:
        """Return the result of a row that has nothing to replay on some side, or nothing if it has."""
        base, head = _outcome(pair.base), _outcome(pair.head)
        if head is SideOutcome.SOUND and pair.head:
            sides = {"head": pair.head} | ({"base": pair.base} if pair.base and base is SideOutcome.SOUND else {})
            for label, side in sides.items():
                if not side.row.steps:
                    reason = side.row.fault or f"{label} did no GPU work for it that was recorded"
                    return self._not_measured(pair.names[0], pair.own_part, reason)
            return None
        row = pair.head.row.printed if pair.head else None
        verdict, lost = classify(base, head, same_fault=self.is_untouched)
        absent = "head does not print this row" if pair.names[0] else "head does no work outside its rows"
        name, detail = self.name(pair.names[0], pair.own_part), row.reason or row.state if row else absent
        return Result(benchmark=name, verdict=verdict, coverage_lost=lost, detail=detail)

    def withhold(self, results: Sequence[Result], reasons: Mapping[str, str]) -> list[Result]:
        """Return the results, with each row that has a reason named as not measured. A wrong output stays wrong."""
        rows = {self.name(row, ""): row for row in reasons if row}
        return [
            self._not_measured(row, "", reasons[row])
            if (row := rows.get(result.benchmark)) and result.verdict is not Verdict.WRONG
            else result
            for result in results
        ]

    def _settled(self, benchmark: RecordedBenchmark) -> Result:
        if benchmark.head is None:
            removed = self._result(benchmark, Verdict.REMOVED, "head no longer makes this dispatch")
            return removed.model_copy(update={"gaps": () if self.checked_by_program else (NOT_COMPARED,)})
        return self._result(benchmark, Verdict.UNCHANGED)

    def _all_prepared(self, wanted: Sequence[Twins]) -> list[_Ready | list[Result]]:
        """Verify the benchmarks side by side, since the driver's compiling takes longer than their timing will.

        A driver opens the processes' devices one after another, each in about the time of a verification. So the
        quickest number of processes is the square root of that of the benchmarks. Work in the background keeps
        a quarter of the cores, since it could not catch up by itself.
        """
        most = math.ceil(untimed_processes() * 3 / 4) if self.background.is_busy else untimed_processes()
        at_once = min(most, math.ceil(math.sqrt(len(wanted))))
        order = _longest_first([twins[0] for twins in wanted])
        progress = StepProgress(self.context, "Checking replays against their recordings")

        def prepare(twins: Twins, turn: Turn) -> _Ready | list[Result]:
            with verifiers.lend(turn) as verifier:
                return self._prepare(twins, verifier.for_sides(twins[0].sides))

        def tick(done: int) -> None:
            progress.tick(f"{done} of {len(wanted)}")

        with closing(Verifiers(self.device)) as verifiers:
            tasks = [partial(prepare, wanted[index]) for index in order]
            prepared = side_by_side(tasks, at_once, tick, self.background)
        return [entry for _, entry in sorted(zip(order, prepared, strict=True), key=itemgetter(0))]

    def _prepare(self, twins: Twins, verifier: Verifier) -> _Ready | list[Result]:
        benchmark, sides, statistics = twins[0], {}, {}
        for label, excerpt in (("base", benchmark.base), ("head", benchmark.head)):
            try:
                if excerpt:
                    sides[label] = verifier.verify(excerpt, is_loop=benchmark.is_loop)
                    if benchmark.head and len(benchmark.head.dispatches) <= _STATISTICS_UP_TO:
                        statistics[f"{label}_statistics"] = verifier.statistics(excerpt)
            except UnfaithfulError as error:
                reason = f"in {label}, {error}" if benchmark.base else str(error)
                return [self._not_measured(twin.row, twin.part, reason) for twin in twins]
        base, head = sides.get("base"), sides["head"]
        notes = [f"{label} seems to reach beyond a binding" for label, side in sides.items() if side.excerpt.reach]
        checked = HeadCheck()
        if base:
            checked = check_head(verifier, benchmark, base, head, by_program=self.checked_by_program)
            if benchmark.is_unchanged:
                notes.append("equal work")
            else:
                notes.append(describe_changes(base.excerpt, head.excerpt, benchmark.rearranged))
            if checked.is_wrong:
                return [self._result(twin, Verdict.WRONG, checked.note, *notes) for twin in twins]
        restored = any(side.needs_restoring for side in sides.values())
        plans: Sequence[Plan]
        if checked.crossing:
            keeps_state = any(side.keeps_state for side in sides.values())
            plans = checked.crossing.plans(keeps_state=keeps_state, restored=restored)
        else:
            plans = [Replay(side.excerpt).plan(restored=restored) for side in sides.values()]
        arm = Arm(
            benchmarks=tuple(self.name(twin.row, twin.part) for twin in twins),
            gaps=tuple(filter(None, [checked.gap, _ESCAPES_ROW if benchmark.escapes_row else None])),
            plan=plans[-1],
            note="; ".join(filter(None, [benchmark.note, *notes, checked.note])),
        )
        return _Ready(
            twins,
            Measurement(base=plans[0] if base else None, arms=(arm,), threshold=self.threshold),
            {name: code for side in sides.values() for name, code in side.excerpt.modules.items()},
            {"replay": "exact" if all(side.exact for side in sides.values()) else "within its own spread"},
            statistics,
        )

    def _timed(self, measurer: Measurer, ready: Sequence[_Ready], among: int) -> Iterator[Result]:
        measurements = tuple(entry.measurement for entry in ready)
        named = {self.name(twin.row, twin.part): (twin, entry) for entry in ready for twin in entry.twins}
        modules = {name: code for entry in ready for name, code in entry.modules.items()}
        job = ShaderJob(measurements=measurements, comparisons=max(self.comparisons, 1) * among, engine="vulkan")
        progress = StepProgress(self.context, f"Timing {count(len(named), 'replay')} on {self.device.pool.label}")
        progress.tick()
        with closing(measurer.measure(job, modules)) as results:
            for done, result in enumerate(results, 1):
                progress.tick(f"{done} done")
                benchmark, entry = named[result.benchmark]
                conditions = result.conditions | entry.conditions | {"count": float(benchmark.count)}
                update: dict[str, Any] = {"conditions": conditions, **benchmark.digests, **benchmark.amounts}
                yield result.model_copy(update=update | entry.statistics)

    def _not_measured(self, row: str, part: str, reason: str) -> Result:
        if not part:
            self.unreplayed[row] = reason
        gap = Gap(kind=GapKind.NOT_RUN, message="This could not be replayed. Time it through a harness's program.")
        return Result(
            benchmark=self.name(row, part),
            verdict=Verdict.UNSUPPORTED,
            coverage_lost=True,
            detail=f"not measured: {reason}",
            gaps=(gap,),
        )

    def _result(self, benchmark: RecordedBenchmark, verdict: Verdict, *details: str) -> Result:
        return Result.model_validate(
            {
                "benchmark": self.name(benchmark.row, benchmark.part),
                "verdict": verdict,
                "detail": "; ".join(filter(None, [*details, benchmark.note])),
                "threshold": self.threshold,
                **benchmark.digests,
            }
        )


def _longest_first(benchmarks: Sequence[RecordedBenchmark]) -> list[int]:
    """Return the order in which to verify, so that no process is left with a long task after the others have ended.

    Each pipeline's first user comes before the others, or several processes would compile it at once.
    """
    sizes = [sum(side.contents_size for side in benchmark.sides) for benchmark in benchmarks]
    compiled: set[RecordedPipeline] = set()
    to_compile = dict.fromkeys(sorted(range(len(benchmarks)), key=lambda index: -sizes[index]), 0)
    for index in to_compile:
        for side in benchmarks[index].sides:
            new = {step.pipeline for step in side.dispatches if step.pipeline} - compiled
            to_compile[index] += sum(side.file.recording.modules[pipeline.module].size for pipeline in new)
            compiled |= new
    return sorted(to_compile, key=lambda index: -to_compile[index])


def _outcome(side: LocatedRow | None) -> SideOutcome:
    if side is None:
        return SideOutcome.ABSENT
    if side.row.printed is None or side.row.printed.us:
        return SideOutcome.SOUND
    return SideOutcome.UNSUPPORTED if side.row.was_left_out else SideOutcome.FAILED
