"""Jobs that wait for a retired pool pass to its successor, planned afresh for the new driver."""

import logging
from collections.abc import Callable

from vkfarm.errors import InputError
from vkfarm.store import locks, repos, runs
from vkfarm.store.database import Connection, Database
from vkfarm.store.history import requeue
from vkfarm.store.history.requeue import StrandedJobs, StrandedRun
from vkfarm.store.locks import Lock
from vkfarm_coordinator.mirror import Mirrors
from vkfarm_coordinator.scheduler.planner import prepare_commits, queue

log = logging.getLogger(__name__)


class Requeuer:
    def __init__(self, database: Database, mirrors: Mirrors, queued: Callable[[], None]) -> None:
        self._database, self._mirrors, self._queued = database, mirrors, queued

    def step(self) -> bool:
        with self._database.transaction() as connection:
            stranded = requeue.stranded(connection)
        for jobs in stranded:
            with self._database.transaction() as connection:
                if locks.try_acquire(connection, Lock.RUN, jobs.run):
                    self._requeue(connection, jobs)
            self._queued()
        return False

    def _requeue(self, connection: Connection, jobs: StrandedJobs) -> None:
        stranded = requeue.describe(connection, jobs)
        change = f"{stranded.new.name} changed its driver from {stranded.old.driver} to {stranded.new.driver}"
        if not stranded.movable:
            _cancel(connection, stranded.run.parent or jobs.run, f"{change}, so this run was cancelled.")
            runs.cancel(connection, jobs.run)
            return
        try:
            with connection.transaction() as attempt:
                if not stranded.covered:
                    self._plan(connection, stranded)
                    requeue.share_error_rate(connection, jobs)
                if requeue.release(connection, jobs):
                    runs.add_note(connection, jobs.run, f"{change}, and the new driver took over the waiting jobs.")
                else:
                    attempt.force_rollback = True  # It was cancelled while it was being planned.
        except InputError as error:
            _cancel(connection, jobs.run, f"{change}, for which this run cannot be planned: {error}")
        log.info("run=%d: %s", jobs.run, change)

    def _plan(self, connection: Connection, stranded: StrandedRun) -> None:
        run, pool = stranded.run, stranded.new
        assert run.head is not None, "a run that has jobs has its commits"
        mirror = self._mirrors.open(repos.find(connection, run.repo))
        queue(connection, run, prepare_commits(connection, mirror, run, run.base, run.head, [pool]), [(pool, 1)])


def _cancel(connection: Connection, run: int, reason: str) -> None:
    if runs.cancel(connection, run):
        runs.add_note(connection, run, reason)
