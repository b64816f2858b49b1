"""Notices new devices and new drivers, and posts their first measurement."""

import logging
import re
from collections.abc import Callable

from psycopg.rows import DictRow

from vkfarm.model.run import Priority, Request, Selection
from vkfarm.store import runs
from vkfarm.store.database import Connection, Database
from vkfarm_coordinator.history.lock import take_turn

log = logging.getLogger(__name__)


class Drivers:
    def __init__(self, database: Database, posted: Callable[[], None]) -> None:
        self._database, self._posted = database, posted

    def step(self) -> bool:
        with self._database.transaction() as connection:
            take_turn(connection)
            connection.execute(_RETURNED)
            arrived = connection.execute(_ARRIVED).fetchall()
            changes = [row for row in connection.execute(_REPLACED).fetchall() if _same_hardware(row)]
            for change in changes:
                _succeed(connection, change)
            for device in arrived:
                if device["first_of_pool"]:
                    _measure_first(connection, device["pool"], None, device["key"])
        if arrived or changes:
            self._posted()
        return False


_RETURNED = """
    WITH back AS (
        UPDATE arrivals SET arrived_at = last_seen, replaced_at = NULL FROM devices
        WHERE key = device AND last_seen > replaced_at RETURNING pool)
    DELETE FROM successions WHERE pool IN (SELECT pool FROM back)"""

_ARRIVED = """
    WITH added AS (
        INSERT INTO arrivals SELECT key, created_at FROM devices WHERE key NOT IN (SELECT device FROM arrivals)
        RETURNING device)
    SELECT key, pool, NOT EXISTS (
        SELECT FROM devices other WHERE other.pool = devices.pool
          AND (other.created_at, other.key) < (devices.created_at, devices.key)) AS first_of_pool
    FROM added JOIN devices ON key = device"""

# Two drivers of one card that were ever online together are both in use, and neither replaces the other.
_REPLACED = """
    SELECT old.key AS old_device, new.key AS new_device, old.host, to_jsonb(was) AS old, to_jsonb(is_now) AS new
    FROM devices old JOIN arrivals left_at ON left_at.device = old.key JOIN pools was ON was.key = old.pool
    JOIN devices new ON (new.host, new.slot) = (old.host, old.slot) AND new.pool <> old.pool
    JOIN arrivals came ON came.device = new.key JOIN pools is_now ON is_now.key = new.pool
    WHERE old.connected_until <= now() AND left_at.replaced_at IS NULL AND came.replaced_at IS NULL
      AND came.arrived_at >= old.last_seen AND new.connected_until > now()
    ORDER BY old.last_seen"""


def _same_hardware(change: DictRow) -> bool:
    """Drivers put their own name in brackets after the model's. A host's software devices all share one slot."""

    def hardware(pool: DictRow) -> object:
        model = re.sub(r"\([^()]*\)|\W", "", pool["name"]).casefold()
        return pool["vendor"], model, pool["software"] and pool["capabilities"].get("subgroup_size")

    return hardware(change["old"]) == hardware(change["new"])


# A pool that is required for the sake of other cards stays so, when an optional one joins it.
_INHERIT = """
    UPDATE pools SET required = (SELECT required FROM pools WHERE key = %(old)s) OR required AND EXISTS (
        SELECT FROM devices WHERE pool = %(new)s
          AND (host, slot) NOT IN (SELECT host, slot FROM devices WHERE pool = %(old)s))
    WHERE key = %(new)s"""


def _succeed(connection: Connection, change: DictRow) -> None:
    names = {"old": change["old"]["key"], "new": change["new"]["key"], "device": change["old_device"]}
    log.info("%s changed its driver from %s to %s", change["host"], change["old"]["driver"], change["new"]["driver"])
    connection.execute("UPDATE arrivals SET replaced_at = now() WHERE device = %(device)s", names)
    first = connection.execute(
        """INSERT INTO successions (pool, successor) VALUES (%(old)s, %(new)s) ON CONFLICT (pool) DO UPDATE
           SET successor = excluded.successor, created_at = now() WHERE successions.successor <> excluded.successor""",
        names,
    ).rowcount
    if first:
        connection.execute(_INHERIT, names)
        _measure_first(connection, names["new"], names["old"], change["new_device"])
    connection.execute(
        """UPDATE pools SET retired_at = now() WHERE key = %(old)s AND retired_at IS NULL AND NOT EXISTS (
               SELECT FROM devices LEFT JOIN arrivals ON device = key WHERE pool = %(old)s AND replaced_at IS NULL)""",
        names,
    )


def _measure_first(connection: Connection, pool: str, previous: str | None, device: str) -> None:
    """Time the tip of every repository that the farm had measured before this device came, once."""
    names = {"pool": pool, "previous": previous, "device": device}
    for repo in connection.execute(_MEASURED, names).fetchall():
        # The old driver's device may still have counted as online when the new one was first seen.
        posted = connection.execute(
            """UPDATE first_measurements SET previous = coalesce(%(previous)s, previous) FROM runs, arrivals
               WHERE id = run AND repo = %(name)s AND pool = %(pool)s AND device = %(device)s
                 AND runs.created_at >= arrived_at""",
            names | repo,
        )
        if not posted.rowcount:
            selection = Selection(devices=(pool,))
            request = Request(repo=repo["name"], commit=repo["main_branch"], kind="bench", selection=selection)
            run = runs.create(connection, request, Priority.BACKGROUND)
            connection.execute("INSERT INTO first_measurements VALUES (%s, %s, %s)", [run, pool, previous])


_MEASURED = """
    SELECT name, main_branch FROM repos WHERE EXISTS (
        SELECT FROM runs JOIN jobs ON run = runs.id
        WHERE repo = name AND state = 'done'
          AND finished_at < (SELECT arrived_at FROM arrivals WHERE device = %(device)s))
    ORDER BY name"""
