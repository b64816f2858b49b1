"""A repository's harnesses as a source of benchmarks."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from vkfarm.git.snapshot import Snapshot, SnapshotTooLargeError
from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.device import Pool
from vkfarm.model.record import digest
from vkfarm.model.result import Result, Verdict
from vkfarm.recording import BLIND_SPOT
from vkfarm.sources.base import BenchmarkSource, PlanRequest, SourcePlan, Work
from vkfarm.sources.harness import check_files, names
from vkfarm.sources.harness.schema import Harness
from vkfarm.sources.harness.task import HarnessJob, HarnessSide, HarnessTask
from vkfarm.util.globs import path_filter
from vkfarm.util.text import listed, printable

MOST_PATHS = 200
"""The run shows the diff of at most this many of the files that trigger a harness."""
NOBODY = "no worker of this pool runs harnesses: one must set VKFARM_ALLOW_HARNESSES=1, and have a working sandbox"


@dataclass(frozen=True)
class HarnessSource(BenchmarkSource):
    """The harnesses, with the revisions that they are to be built from."""

    noun = "harness"

    harnesses: Mapping[str, Harness]
    origin: str
    base: Snapshot | None
    head: Snapshot

    @property
    def title(self) -> str:
        return "the harnesses"

    @property
    def kernels(self) -> Collection[str]:
        return self.harnesses.keys()

    def benchmarks(self) -> Iterator[BenchmarkName]:
        return (BenchmarkName.of(name, case="*") for name in self.harnesses)

    def may_select(self, glob: str) -> bool:
        return any(names.may_select(glob, name) for name in self.harnesses)

    def watches(self, changed: Sequence[str]) -> bool:
        return any(map(path_filter(glob for harness in self.harnesses.values() for glob in harness.paths), changed))

    def plan_digest(self, pool: Pool, benchmark: BenchmarkName) -> str:
        return self._head_digests[benchmark.kernel]

    @cached_property
    def _head_digests(self) -> dict[str, str]:
        """Return the digest of the files that trigger each harness, which all its rows share."""
        return {name: self.head.digest(harness.paths) for name, harness in self.harnesses.items()}

    def plan(self, request: PlanRequest) -> SourcePlan:
        plan = SourcePlan({pool.key: Work() for pool in request.pools})
        for name, harness in self.harnesses.items():
            triggers = list(filter(path_filter(harness.paths), request.changed))
            served = [pool for pool in request.pools if not harness.devices or any(map(pool.matches, harness.devices))]
            (plan.covered if served else plan.uncovered).update(triggers)
            plan.paths[name] = triggers[:MOST_PATHS]
            only = tuple(glob for glob in request.selection.only if names.may_select(glob, name))
            if request.selection.only and not only:
                continue
            if served:
                self._add_task(self._task(name, only, request.changed), served, request, plan)
            elif request.pools:
                plan.notes.append(f"The harness {name} did not run: it is only for {listed(harness.devices)}.")
        jobs = [job for work in plan.work.values() for job in work.jobs]
        if any(isinstance(job, HarnessJob) and job.task.harness.record for job in jobs):
            plan.notes.append(BLIND_SPOT)
        if not jobs:
            plan.archives.clear()
        return plan

    def _task(self, name: str, only: tuple[str, ...], changed: Sequence[str]) -> HarnessTask:
        harness = self.harnesses[name]

        def side(snapshot: Snapshot) -> HarnessSide:
            return HarnessSide(plan=digest(f"{name} {harness.digest} {snapshot.digest(harness.paths)}".encode()))

        base, head = side(self.base) if self.base else None, side(self.head)
        edited = check_files.of_check(harness, changed) if base and base != head else []
        return HarnessTask(
            name=name,
            harness=harness,
            origin=self.origin,
            base=base,
            head=head,
            threshold=0,
            only=only,
            check_edits=printable(listed(edited)),
        )

    def _add_task(self, task: HarnessTask, pools: Sequence[Pool], request: PlanRequest, plan: SourcePlan) -> None:
        """Give each pool a job for the task, or the results that say why it needs or gets none."""
        harness = task.harness
        matches_nothing = not any(snapshot.matching(harness.paths) for snapshot in (self.base, self.head) if snapshot)
        unchanged = task.base == task.head and not request.selection.all
        owing = [pool for pool in pools if unchanged and self._owes_check(task, pool, request)]
        too_large = ""
        if not matches_nothing and (owing or not unchanged):
            try:
                task = self._with_archives(task, plan.archives, head_only=unchanged)
            except SnapshotTooLargeError as error:
                too_large = str(error)
        everything = request.selection.all and bool(harness.record)
        for pool in pools:
            threshold = harness.software_threshold if pool.software else harness.threshold
            own, work = task.model_copy(update={"threshold": threshold, "everything": everything}), plan.work[pool.key]
            job = HarnessJob(task=own)
            if matches_nothing:
                work.results.extend(own.refused("its paths match no file, so no change would ever trigger it"))
            elif unchanged and (too_large or pool not in owing):
                work.results.extend(_unchanged(own, request.fleet.known_rows(pool, own.head.plan)))
            elif too_large:
                work.results.extend(own.whole(Verdict.FAILED, too_large))
            elif not request.fleet.takes(pool, job.kind):
                work.results.extend(own.refused(NOBODY))
            else:
                work.jobs.append(job)

    @staticmethod
    def _owes_check(task: HarnessTask, pool: Pool, request: PlanRequest) -> bool:
        fleet, plan = request.fleet, task.head.plan
        willing = fleet.takes(pool, HarnessJob(task=task).kind)
        return (
            willing and not fleet.known_rows(pool, plan) and fleet.owes_check(pool, names.row_plan(plan, names.WHOLE))
        )

    def _with_archives(self, task: HarnessTask, archives: dict[str, bytes], head_only: bool) -> HarnessTask:
        def packed(side: HarnessSide, snapshot: Snapshot) -> HarnessSide:
            archives[name := digest(snapshot.archive)] = snapshot.archive
            return HarnessSide(plan=side.plan, archive=name, trusted=snapshot.trusted)

        head, base, notes = packed(task.head, self.head), task.base, []
        try:
            base = packed(task.base, self.base) if task.base and self.base and not head_only else task.base
        except SnapshotTooLargeError as error:
            notes.append(f"base does not build: {error}")
        if submodules := self.head.submodules:
            notes.append(f"built without the submodules {printable(listed(submodules))}")
        return task.model_copy(update={"base": base, "head": head, "note": "; ".join(notes)})


def _unchanged(task: HarnessTask, known_rows: Sequence[str]) -> list[Result]:
    """Return a result for each known row, so that it keeps its last time and its place in history."""
    if not (selected := names.selected_rows(task.only, task.name, known_rows)):
        return task.whole(Verdict.UNCHANGED)
    rows = dict.fromkeys([*selected, *names.spelt_out(task.only, task.name)])
    return [task.result(row, Verdict.UNCHANGED) for row in rows]
