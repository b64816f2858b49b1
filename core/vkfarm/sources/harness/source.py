"""From two revisions and a repository's harnesses to each pool's tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from vkfarm.git.snapshot import Snapshot, SnapshotTooLargeError
from vkfarm.model.device import Pool
from vkfarm.model.record import digest
from vkfarm.model.result import Verdict
from vkfarm.model.run import Selection
from vkfarm.sources.harness import names
from vkfarm.sources.harness.schema import Harness
from vkfarm.sources.harness.task import HarnessSide, HarnessTask
from vkfarm.sources.suite.work import Work
from vkfarm.util.globs import path_filter
from vkfarm.util.text import listed, printable

MOST_SOURCES = 200


@dataclass
class Plans:
    work: dict[str, Work]
    """By the pool's key."""
    archives: dict[str, bytes] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    covered: set[str] = field(default_factory=set)
    """The changed files that trigger a harness on some pool."""
    triggering: set[str] = field(default_factory=set)
    """The changed files that trigger a harness, whether or not a pool runs it."""
    sources: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Harnessed:
    """A repository's harnesses, with the revisions that they are to be built from."""

    harnesses: Mapping[str, Harness]
    origin: str
    base: Snapshot | None
    head: Snapshot

    def may_select(self, glob: str) -> bool:
        return any(names.may_select(glob, name) for name in self.harnesses)

    def plan(self, pools: Sequence[Pool], selection: Selection, changed: Sequence[str]) -> Plans:
        plans = Plans({pool.key: Work() for pool in pools})
        for name, harness in self.harnesses.items():
            triggers = list(filter(path_filter(harness.paths), changed))
            served = [pool for pool in pools if not harness.devices or any(map(pool.matches, harness.devices))]
            plans.triggering.update(triggers)
            plans.covered.update(triggers if served else ())
            plans.sources[name] = triggers[:MOST_SOURCES]
            only = tuple(glob for glob in selection.only if names.may_select(glob, name))
            if selection.only and not only:
                continue
            if served:
                self._plan(self._task(name, only), served, selection.all, plans)
            elif pools:
                plans.notes.append(f"The harness {name} did not run: it is only for {listed(harness.devices)}.")
        return plans

    def _task(self, name: str, only: tuple[str, ...]) -> HarnessTask:
        harness = self.harnesses[name]

        def side(source: Snapshot) -> HarnessSide:
            return HarnessSide(plan=digest(f"{name} {harness.digest} {source.digest(harness.paths)}".encode()))

        base, head = side(self.base) if self.base else None, side(self.head)
        return HarnessTask(name=name, harness=harness, origin=self.origin, base=base, head=head, threshold=0, only=only)

    def _plan(self, task: HarnessTask, pools: Sequence[Pool], everything: bool, plans: Plans) -> None:
        harness = task.harness
        blind = not any(source.matching(harness.paths) for source in (self.base, self.head) if source)
        unchanged = task.base == task.head and not everything
        fault = ""
        if not blind and not unchanged:
            try:
                task = self._packed(task, plans.archives)
            except SnapshotTooLargeError as error:
                fault = str(error)
        for pool in pools:
            threshold = harness.software_threshold if pool.software else harness.threshold
            own, work = task.model_copy(update={"threshold": threshold}), plans.work[pool.key]
            if blind:
                work.results.extend(own.refused("its paths match no file, so no change would ever trigger it"))
            elif unchanged:
                work.untriggered.append(own)
            elif fault:
                work.results.extend(own.whole(Verdict.FAILED, fault))
            else:
                work.tasks.append(own)

    def _packed(self, task: HarnessTask, archives: dict[str, bytes]) -> HarnessTask:
        def packed(side: HarnessSide, source: Snapshot) -> HarnessSide:
            archives[name := digest(source.archive)] = source.archive
            return HarnessSide(plan=side.plan, archive=name, trusted=source.trusted)

        head, base, notes = packed(task.head, self.head), None, []
        try:
            base = packed(task.base, self.base) if task.base and self.base else None
        except SnapshotTooLargeError as error:
            notes.append(f"base does not build: {error}")
        if submodules := self.head.submodules:
            notes.append(f"built without the submodules {printable(listed(submodules))}")
        return task.model_copy(update={"base": base, "head": head, "note": "; ".join(notes)})
