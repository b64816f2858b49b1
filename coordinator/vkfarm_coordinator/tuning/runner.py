"""In one turn of a tuning, one study is told its results, and its next batch is queued."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from vkfarm.manifest.load import Suite
from vkfarm.model.job import ShaderJob
from vkfarm.model.run import TuneRequest
from vkfarm.shaders.compiler import Compiler
from vkfarm.store import jobs, reports, repos, runs
from vkfarm.store.database import Connection
from vkfarm.store.fleet import inventory
from vkfarm.store.runs import DueRun
from vkfarm.store.search import searches, studies
from vkfarm.tuning import outcome
from vkfarm.tuning.study import AnyStudy
from vkfarm_coordinator.context import CoordinatorContext
from vkfarm_coordinator.mirror import Mirror
from vkfarm_coordinator.scheduler.inputs import MirrorProject
from vkfarm_coordinator.scheduler.planner import selected_pools
from vkfarm_coordinator.scheduler.turns import ANY_POOL, AT_ONCE, LATER, SOON

if TYPE_CHECKING:
    from vkfarm.tuning.screening import TrialBatch


class TuningRunner:
    def __init__(self, context: CoordinatorContext) -> None:
        self._context = context

    def advance(self, connection: Connection, search: DueRun) -> timedelta:
        request = TuneRequest.model_validate(search.request)
        if search.head is None:
            mirror = self._mirror(connection, search)
            mirror.fetch()
            runs.resolve(connection, search.id, mirror.commit(request.commit), None)
            return AT_ONCE
        if not studies.count(connection, search.id):
            return self._begin(connection, search, request)
        unfinished = studies.unfinished(connection, search.id)
        if ready := [study for study in unfinished if study.retired or not study.waiting]:
            self._advance_study(connection, search, request, ready[0])
            _store_outcome(connection, search)
            return AT_ONCE
        stalled = not any(study.online for study in unfinished)
        searches.wait_for(connection, search.id, sorted({study.label for study in unfinished if stalled}))
        return LATER if stalled else SOON

    def _begin(self, connection: Connection, search: DueRun, request: TuneRequest) -> timedelta:
        pools = [pool for pool, _ in selected_pools(inventory.active_pools(connection), request.selection.devices)]
        if not pools:
            searches.wait_for(connection, search.id, [ANY_POOL])
            return LATER
        from vkfarm.tuning.studies import new_studies  # It loads NumPy and SciPy, which a coordinator seldom needs.

        with self._suite(connection, search) as suite:
            studies.add(connection, search.id, new_studies(suite, pools, request))
        _store_outcome(connection, search)
        return AT_ONCE

    def _advance_study(
        self, connection: Connection, search: DueRun, request: TuneRequest, due: studies.Unfinished
    ) -> None:
        from vkfarm.tuning.studies import tuner_for  # It loads NumPy and SciPy, which a coordinator seldom needs.

        study = studies.read(connection, search.id, due.number)
        pool, engine = study.pool.key, request.selection.engine or ""
        with self._suite(connection, search) as suite, Compiler() as compiler:
            tuner = tuner_for(suite, compiler, request, study)
            if due.retired:
                study = study.ended("stopped", "the pool was retired")
            elif due.step:
                answers = reports.report(connection, due.step).results()
                study, screenings = tuner.tell(
                    study, [result for measured_on, result in answers if measured_on.pool.key == pool]
                )
                studies.keep(connection, pool, engine, screenings)
            study, batch = tuner.ask(study, partial(studies.recall, connection, pool, engine))
        searches.hold(connection, search.id)
        if due.retired and due.step:
            runs.cancel(connection, due.step)
        step = _queue(connection, search, request, study, batch) if batch else None
        studies.write(connection, search.id, due.number, study, step)

    def _mirror(self, connection: Connection, search: DueRun) -> Mirror:
        return self._context.mirrors.open(repos.find(connection, search.repo))

    @contextmanager
    def _suite(self, connection: Connection, search: DueRun) -> Iterator[Suite]:
        assert search.head
        mirror = self._mirror(connection, search)
        if not mirror.repository.has(search.head):  # Another coordinator began this tuning.
            mirror.fetch()
            mirror.commit(search.head)
        with MirrorProject.read(connection, mirror).inputs(None, search.head) as inputs:
            yield inputs.head_suite()


def _queue(connection: Connection, search: DueRun, request: TuneRequest, study: AnyStudy, batch: "TrialBatch") -> int:
    step = studies.add_step(connection, search.id, search.priority)
    comparisons = studies.count(connection, search.id) * batch.comparisons
    queued = [
        ShaderJob(measurements=(measurement,), comparisons=comparisons, engine=request.selection.engine)
        for measurement in batch.measurements
    ]
    jobs.add_modules(connection, batch.modules)
    runs.expect(connection, step, study.pool.key, sum(len(job.benchmarks) for job in queued))
    jobs.add(connection, step, study.pool.key, search.priority, queued)
    return step


def _store_outcome(connection: Connection, search: DueRun) -> None:
    entries = studies.entries(connection, search.id)
    finished = all(entry.state != "running" for entry in entries)
    searches.tell(connection, search.id, outcome.summary(entries), outcome.outcome(entries), (), finished=finished)
