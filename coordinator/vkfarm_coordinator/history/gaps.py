"""Commits that were skipped are run, since one of them may have caused a regression, or fixed one."""

from collections.abc import Callable

from vkfarm.model.run import Priority
from vkfarm.store import locks, runs
from vkfarm.store.database import Database
from vkfarm.store.history import gaps
from vkfarm.store.locks import Lock


def close_gaps(database: Database, posted: Callable[[], None]) -> bool:
    """Post one comparison that spans the gap, however many commits it has."""
    with database.transaction() as connection:
        locks.acquire(connection, Lock.HISTORY)
        for request in gaps.oldest(connection):
            runs.create(connection, request, Priority.BACKGROUND)
    posted()
    return False
