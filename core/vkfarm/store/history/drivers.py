"""These queries record which devices have arrived, and which pool has succeeded which after a change of driver."""

from vkfarm.model.device import Pool
from vkfarm.model.record import Record
from vkfarm.store.database import Connection
from vkfarm.store.fleet.inventory import pool_from


class Replacement(Record):
    """One device has left a host's slot, and a device of another pool has come in its place."""

    host: str
    old_device: str
    new_device: str
    old: Pool
    new: Pool
    old_key: str
    new_key: str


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
    SELECT old.key AS old_device, new.key AS new_device, old.host, to_jsonb(was) AS old, to_jsonb(is_now) AS new,
           was.key AS old_key, is_now.key AS new_key
    FROM devices old JOIN arrivals left_at ON left_at.device = old.key JOIN pools was ON was.key = old.pool
    JOIN devices new ON (new.host, new.slot) = (old.host, old.slot) AND new.pool <> old.pool
    JOIN arrivals came ON came.device = new.key JOIN pools is_now ON is_now.key = new.pool
    WHERE old.connected_until <= now() AND left_at.replaced_at IS NULL AND came.replaced_at IS NULL
      AND came.arrived_at >= old.last_seen AND new.connected_until > now()
    ORDER BY old.last_seen"""

# A pool that is required for the sake of other cards stays so, when an optional one joins it.
_INHERIT = """
    UPDATE pools SET required = (SELECT required FROM pools WHERE key = %(old)s) OR required AND EXISTS (
        SELECT FROM devices WHERE pool = %(new)s
          AND (host, slot) NOT IN (SELECT host, slot FROM devices WHERE pool = %(old)s))
    WHERE key = %(new)s"""

_MEASURED = """
    SELECT name, main_branch FROM repos WHERE removed_at IS NULL AND EXISTS (
        SELECT FROM runs JOIN jobs ON run = runs.id
        WHERE repo = name AND state = 'done'
          AND finished_at < (SELECT arrived_at FROM arrivals WHERE device = %(device)s))
    ORDER BY name"""


def record_returns(connection: Connection) -> None:
    """Undo the replacement of each device that has been heard from since."""
    connection.execute(_RETURNED)


def record_arrivals(connection: Connection) -> dict[str, str]:
    """Record the devices that are new, and return each new pool's key with that of its first device."""
    return {row["pool"]: row["key"] for row in connection.execute(_ARRIVED) if row["first_of_pool"]}


def replacements(connection: Connection) -> list[Replacement]:
    """Return the replacements that have not been recorded, oldest first."""
    return [
        Replacement(**row | {"old": pool_from(row["old"]), "new": pool_from(row["new"])})
        for row in connection.execute(_REPLACED)
    ]


def record_succession(connection: Connection, change: Replacement) -> bool:
    """Let the new pool succeed the old one, which retires with its last device. Return False if it already does."""
    names = {"old": change.old_key, "new": change.new_key, "device": change.old_device}
    connection.execute("UPDATE arrivals SET replaced_at = now() WHERE device = %(device)s", names)
    first = connection.execute(
        """INSERT INTO successions (pool, successor) VALUES (%(old)s, %(new)s) ON CONFLICT (pool) DO UPDATE
           SET successor = excluded.successor, created_at = now() WHERE successions.successor <> excluded.successor""",
        names,
    ).rowcount
    if first:
        connection.execute(_INHERIT, names)
    connection.execute(
        """UPDATE pools SET retired_at = now() WHERE key = %(old)s AND retired_at IS NULL AND NOT EXISTS (
               SELECT FROM devices LEFT JOIN arrivals ON device = key WHERE pool = %(old)s AND replaced_at IS NULL)""",
        names,
    )
    return bool(first)


def measured_before(connection: Connection, device: str) -> dict[str, str]:
    """Return the repositories that the farm had measured before the device arrived, each with its main branch."""
    return {row["name"]: row["main_branch"] for row in connection.execute(_MEASURED, {"device": device})}


def update_first_measurement(connection: Connection, repo: str, pool: str, previous: str | None, device: str) -> bool:
    """Give `previous` to a first measurement that was posted since the device arrived, or return False if none was."""
    updated = connection.execute(
        """UPDATE first_measurements SET previous = coalesce(%(previous)s, previous) FROM runs, arrivals
           WHERE id = run AND repo = %(repo)s AND pool = %(pool)s AND device = %(device)s
             AND runs.created_at >= arrived_at""",
        {"repo": repo, "pool": pool, "previous": previous, "device": device},
    )
    return bool(updated.rowcount)


def add_first_measurement(connection: Connection, run: int, pool: str, previous: str | None) -> None:
    connection.execute("INSERT INTO first_measurements VALUES (%s, %s, %s)", [run, pool, previous])
