"""The tip is compared with an older anchor now and then, to catch slowdowns that came in many small steps."""

from collections.abc import Callable
from datetime import timedelta

from vkfarm.model.run import Priority, Request
from vkfarm.store import locks, runs
from vkfarm.store.database import Connection, Database
from vkfarm.store.history import creep, main_branch
from vkfarm.store.locks import Lock

REACH = timedelta(days=30)


class CreepChecker:
    def __init__(self, database: Database, period: timedelta, posted: Callable[[], None]) -> None:
        self._database, self._period, self._posted = database, period, posted

    def step(self) -> bool:
        with self._database.transaction() as connection:
            locks.acquire(connection, Lock.HISTORY)
            for repo, checked in creep.due(connection, self._period).items():
                request = _request(connection, repo)
                if request and request.commit != checked:
                    creep.add_check(connection, runs.create(connection, request, Priority.BACKGROUND))
        self._posted()
        return False


def _request(connection: Connection, repo: str) -> Request | None:
    """Return the comparison to post, or None if the tip's own run against its first parent covers it."""
    base, head = creep.anchor(connection, repo, REACH), main_branch.tip(connection, repo)
    if head - base < 2:
        return None
    commits = main_branch.commits(connection, repo, [base, head])
    return Request(repo=repo, commit=commits[head].hash, base=commits[base].hash)
