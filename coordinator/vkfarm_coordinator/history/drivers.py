"""New devices and new drivers are noticed here, and get their first measurement."""

import logging
import re
from collections.abc import Callable

from vkfarm.model.device import Pool
from vkfarm.model.run import Priority, Request, Selection
from vkfarm.store import locks, runs
from vkfarm.store.database import Connection, Database
from vkfarm.store.history import drivers
from vkfarm.store.locks import Lock

log = logging.getLogger(__name__)


class DriverWatcher:
    def __init__(self, database: Database, posted: Callable[[], None]) -> None:
        self._database, self._posted = database, posted

    def step(self) -> bool:
        with self._database.transaction() as connection:
            locks.acquire(connection, Lock.HISTORY)
            drivers.record_returns(connection)
            new_pools = drivers.record_arrivals(connection)
            changes = [
                change for change in drivers.replacements(connection) if _hardware(change.old) == _hardware(change.new)
            ]
            for change in changes:
                log.info("%s changed its driver from %s to %s", change.host, change.old.driver, change.new.driver)
                if drivers.record_succession(connection, change):
                    _measure_first(connection, change.new_key, change.old_key, change.new_device)
            for pool, device in new_pools.items():
                _measure_first(connection, pool, None, device)
        if new_pools or changes:
            self._posted()
        return False


def _hardware(pool: Pool) -> object:
    """Return what stays the same when only the driver changes.

    Drivers put their own name in brackets after the model's. A host's software devices all share one slot.
    """
    model = re.sub(r"\([^()]*\)|\W", "", pool.name).casefold()
    return pool.vendor, model, pool.software and pool.capabilities.subgroup_size


def _measure_first(connection: Connection, pool: str, previous: str | None, device: str) -> None:
    """Time the tip of every repository that the farm had measured before this device came, once."""
    for repo, main_branch in drivers.measured_before(connection, device).items():
        # The old driver's device may still have counted as online when the new one was first seen.
        if not drivers.update_first_measurement(connection, repo, pool, previous, device):
            request = Request(repo=repo, commit=main_branch, kind="bench", selection=Selection(devices=(pool,)))
            run = runs.create(connection, request, Priority.BACKGROUND)
            drivers.add_first_measurement(connection, run, pool, previous)
