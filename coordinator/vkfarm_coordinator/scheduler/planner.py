"""The planner turns a posted run into its jobs."""

import logging
from collections.abc import Callable
from functools import cache
from itertools import groupby

from vkfarm.errors import InputError
from vkfarm.model.device import Pool
from vkfarm.model.result import Verdict
from vkfarm.model.run import Request
from vkfarm.planning.prepare import RunPlan, prepare
from vkfarm.store import harnesses, jobs, repos, results, runs
from vkfarm.store.database import Connection, Database
from vkfarm.store.fleet import inventory
from vkfarm.store.runs import DueRun
from vkfarm_coordinator import merging
from vkfarm_coordinator.mirror import Mirror, Mirrors
from vkfarm_coordinator.repositories import packs
from vkfarm_coordinator.scheduler.inputs import StoredFleet, run_inputs
from vkfarm_coordinator.scheduler.turns import take_turn

log = logging.getLogger(__name__)

LONGEST_DIFF = 200_000


class RunPlanner:
    def __init__(self, database: Database, mirrors: Mirrors, planned: Callable[[], None]) -> None:
        self._database, self._mirrors, self._planned = database, mirrors, planned

    def step(self) -> bool:
        """Plan one run, and return whether one was due."""
        if found := take_turn(self._database, ("compare", "bench"), self._plan):
            self._planned()
        return found

    def _plan(self, connection: Connection, run: DueRun) -> None:
        request = Request.model_validate(run.request)
        mirror = self._mirrors.open(repos.find(connection, run.repo))
        base, head = (run.base, run.head) if run.head else self._resolve(mirror, run.id, request)
        pools = selected_pools(inventory.active_pools(connection), request.selection.devices)
        plan = prepare_commits(connection, mirror, run, base, head, [pool for pool, _ in pools])
        if not pools:
            runs.wait_for_a_pool(connection, run.id)
        elif runs.mark_planned(connection, run.id, plan.notes, plan.uncovered):
            if run.parent is None and mirror.is_on_main_branch(head):
                runs.mark_on_main_branch(connection, run.id)
            queue(connection, run, plan, pools)
            packs.keep(connection, mirror, filter(None, (base, head)))
            merging.copy_earlier_imports(connection, run.id)
            runs.describe(connection, run.id, plan.compiler, _diffs(mirror, base, head, plan) if base else {})
            log.info("run=%d planned: %d measurements on %d pools", run.id, plan.comparisons, len(pools))

    def _resolve(self, mirror: Mirror, run: int, request: Request) -> tuple[str | None, str]:
        """Settle the commits for good, so that a branch that moves while the run waits does not change it."""
        base, head = mirror.sides(request)
        with self._database.transaction() as connection:
            runs.resolve(connection, run, head, base)
        return (base.hash if base else None), head.hash


def prepare_commits(
    connection: Connection, mirror: Mirror, run: DueRun, base: str | None, head: str, pools: list[Pool]
) -> RunPlan:
    """Return the plan of a run's settled commits for these pools."""
    request = Request.model_validate(run.request)
    fleet = StoredFleet(connection, _checking_pools(connection, mirror, run, head))
    with run_inputs(connection, mirror, run.id, request, base, head) as inputs:
        return prepare(inputs, pools, request.selection, request.kind, fleet=fleet)


def _checking_pools(connection: Connection, mirror: Mirror, run: DueRun, head: str) -> set[str]:
    """Return the pools that measure the unchanged plans which they have never run.

    Only the main branch waits for an offline pool to do so. The steps of a search measure only what they ask about.
    """
    if run.parent is not None:
        return set()
    on_main_branch = mirror.is_on_main_branch(head)
    return {pool.key for pool, online in inventory.active_pools(connection) if online or on_main_branch}


def queue(connection: Connection, run: DueRun, plan: RunPlan, pools: list[tuple[Pool, int]]) -> None:
    """Store the plan's results and jobs. Each pool comes with its number of devices."""
    forced_engine = Request.model_validate(run.request).selection.engine
    jobs.add_modules(connection, plan.modules)
    harnesses.add_archives(connection, plan.archives)
    for pool, devices in pools:
        work = plan.work[pool.key]
        runs.expect(connection, run.id, pool.key, work.expected_results)
        for engine, settled in groupby(work.results, lambda result: result.engine or forced_engine):
            results.add_settled(connection, run.id, pool.key, list(settled), engine)
        jobs.add(connection, run.id, pool.key, run.priority, (part for job in work.jobs for part in job.split(devices)))


def _diffs(mirror: Mirror, base: str, head: str, plan: RunPlan) -> dict[str, str]:
    """Return what changed in the files and the manifest of each kernel whose plans changed."""
    touched: set[str] = set()
    for work in plan.work.values():
        touched.update(result.kernel for result in work.results if result.verdict != Verdict.UNCHANGED)
        touched.update(*(job.kernels for job in work.jobs))
    diff = cache(lambda paths: mirror.repository.diff(base, head, paths)[:LONGEST_DIFF])
    return {kernel: diff((*plan.paths.get(kernel, ()), mirror.repo.suite)) for kernel in touched}


def selected_pools(pools: list[tuple[Pool, int]], texts: tuple[str, ...]) -> list[tuple[Pool, int]]:
    """Return the pools that `--device` selects. A text that matches none is an error."""
    for text in texts:
        if pools and not any(pool.matches(text) for pool, _ in pools):
            raise InputError(f"no device matches {text!r}: the farm has {'; '.join(pool.label for pool, _ in pools)}")
    return [(pool, devices) for pool, devices in pools if not texts or any(map(pool.matches, texts))]
