"""From a posted run to its jobs."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from functools import cache

from vkfarm.errors import InputError, UnavailableError
from vkfarm.git.tree import GitTree
from vkfarm.model.device import Pool
from vkfarm.model.job import ShaderJob
from vkfarm.planning.prepare import RunPlan, prepare
from vkfarm.sources.harness.task import HarnessJob
from vkfarm.store import harnesses, imported, jobs, repos, results, runs
from vkfarm.store.database import Connection, Database
from vkfarm.store.fleet import inventory
from vkfarm_coordinator.harness.planning import harnessed, settle
from vkfarm_coordinator.mirror import Mirror, Mirrors
from vkfarm_coordinator.scheduler.manifest_fallback import lend_manifest
from vkfarm_coordinator.scheduler.searches import outside_manifest

log = logging.getLogger(__name__)

LONGEST_DIFF = 200_000
PATIENCE = timedelta(hours=1)
"""How long a run waits for a remote that does not answer."""


class RunPlanner:
    def __init__(self, database: Database, mirrors: Mirrors, planned: Callable[[], None]) -> None:
        self._database, self._mirrors, self._planned = database, mirrors, planned

    def step(self) -> bool:
        """Plan one run. Its jobs appear all at once or not at all."""
        with self._database.transaction() as connection:
            run = runs.take_unplanned(connection)
            if run is None:
                return False
            try:
                with connection.transaction():
                    self._plan(connection, run)
            except InputError as error:
                log.info("run=%d refused: %s", run.id, error)
                runs.refuse(connection, run.id, str(error))
            except (UnavailableError, OSError) as error:
                self._try_later(connection, run, str(error))
            except Exception as error:
                log.exception("run=%d could not be planned", run.id)
                self._try_later(connection, run, f"the coordinator failed ({type(error).__name__}); see its log")
        self._planned()
        return True

    def _try_later(self, connection: Connection, run: runs.Unplanned, cause: str) -> None:
        log.warning("run=%d waits: %s", run.id, cause)
        if run.age > PATIENCE:
            runs.refuse(connection, run.id, cause)
        else:
            runs.postpone(connection, run.id, cause, timedelta(seconds=1) + run.age / 10)

    def _plan(self, connection: Connection, run: runs.Unplanned) -> None:
        mirror = self._mirrors.open(repos.find(connection, run.repo))
        base, head = (run.base, run.head) if run.head else self._resolve(mirror, run)
        pools = selected_pools(inventory.active_pools(connection), run.request.selection.devices)
        harness_file = harnesses.file(connection, run.repo)
        preparation = prepare_commits(mirror, base, head, [pool for pool, _ in pools], run, harness_file)
        if not pools:
            runs.wait_for_a_pool(connection, run.id)
        elif runs.mark_planned(connection, run.id, preparation.notes, preparation.uncovered):
            queue(connection, run, preparation, pools)
            imported.adopt(connection, run.id)
            runs.describe(connection, run.id, preparation.compiler, _diffs(mirror, base, head, preparation))
            log.info("run=%d planned: %d measurements on %d pools", run.id, preparation.comparisons, len(pools))

    def _resolve(self, mirror: Mirror, run: runs.Unplanned) -> tuple[str | None, str]:
        """Settle the commits for good, so that a branch that moves while the run waits does not change it."""
        base, head = mirror.sides(run.request)
        with self._database.transaction() as connection:
            runs.resolve(connection, run.id, head, base)
        return (base.hash if base else None), head.hash


def prepare_commits(
    mirror: Mirror, base: str | None, head: str, pools: list[Pool], run: runs.Unplanned, harness_file: str = ""
) -> RunPlan:
    repository, repo = mirror.repository, mirror.repo
    if not all(repository.has(commit) for commit in (base, head) if commit):
        mirror.sides(run.request)
    with ExitStack() as stack, outside_manifest(repo) as manifest:
        old, new, notes = lend_manifest(
            mirror,
            run.request,
            head,
            stack.enter_context(GitTree(repository.path, base)) if base else None,
            stack.enter_context(GitTree(repository.path, head)),
        )
        preparation = prepare(
            old,
            new,
            pools,
            run.request.selection,
            kind=run.request.kind,
            suite=repo.suite,
            outside=manifest,
            changed=repository.changed_files(base, head) if base else (),
            harnessed=harnessed(harness_file, mirror, base, head),
        )
    return replace(preparation, notes=notes + preparation.notes)


def queue(connection: Connection, run: runs.Unplanned, preparation: RunPlan, pools: list[tuple[Pool, int]]) -> None:
    engine = run.request.selection.engine
    jobs.add_modules(connection, preparation.modules)
    willing = harnesses.willing_pools(connection)
    if any(pool.key in willing for pool, _ in pools):
        harnesses.add_archives(connection, preparation.archives)
    for pool, devices in pools:
        work = preparation.work[pool.key]
        expected = len(work.results) + sum(len(each.benchmarks) for each in work.measurements)
        settled, tasks = settle(connection, pool.key, work, willing)
        # A task counts as one result until its job is answered.
        runs.expect(connection, run.id, pool.key, expected + len(settled) + len(tasks))
        results.add_settled(connection, run.id, pool.key, work.results, engine)
        whole = ShaderJob(measurements=tuple(work.measurements), comparisons=preparation.comparisons, engine=engine)
        sliced = whole.split(devices)
        jobs.add(connection, run.id, pool.key, run.priority, sliced)
        if settled or tasks:
            results.add_settled(connection, run.id, pool.key, settled, None)
            own = (HarnessJob(comparisons=preparation.comparisons, task=task) for task in tasks)
            jobs.add(connection, run.id, pool.key, run.priority, own)


def _diffs(mirror: Mirror, base: str | None, head: str, preparation: RunPlan) -> dict[str, str]:
    """For each kernel with a plan that changed, what changed in its sources and the manifest."""
    if base is None:
        return {}
    touched = {
        each.kernel for work in preparation.work.values() for each in work.results if each.verdict != "unchanged"
    }
    for work in preparation.work.values():
        touched.update(name.partition("/")[0] for each in work.measurements for name in each.benchmarks)
        touched.update(task.name for task in work.tasks)
    diff = cache(lambda paths: mirror.repository.diff(base, head, paths)[:LONGEST_DIFF])
    return {kernel: diff((*preparation.sources.get(kernel, ()), mirror.repo.suite)) for kernel in touched}


def selected_pools(pools: list[tuple[Pool, int]], texts: tuple[str, ...]) -> list[tuple[Pool, int]]:
    for text in texts:
        if pools and not any(pool.matches(text) for pool, _ in pools):
            raise InputError(f"no device matches {text!r}: the farm has {'; '.join(pool.label for pool, _ in pools)}")
    return [(pool, devices) for pool, devices in pools if not texts or any(map(pool.matches, texts))]
