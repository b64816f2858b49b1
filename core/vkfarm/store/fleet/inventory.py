"""The inventory lists pools and devices. All times are the database's, so a host's wrong clock does no harm."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, Literal

from psycopg.rows import DictRow
from psycopg.types.json import Jsonb

from vkfarm.model.device import Device, Pool
from vkfarm.model.record import Record
from vkfarm.store import runs, schema
from vkfarm.store.database import Connection, storable

DeviceState = Literal["online", "offline", "draining", "drained", "out of service", "retired"]


class Availability(Record):
    """Either of these keeps a device from taking jobs."""

    drained: bool
    fault: str


class DeviceStatus(Record):
    key: str
    pool: Pool
    host: str
    slot: str
    engines: tuple[str, ...]
    job_kinds: tuple[str, ...] = ()
    online: bool
    last_seen: datetime
    calibration: dict[str, Any] | None
    connected: bool = False
    """Its worker is heard from, even if it takes no jobs."""
    state: DeviceState = "offline"
    fault: str = ""
    """This tells why it is out of service."""
    required: bool = True
    worker: str | None = None
    """This names its worker's credentials, and is None for those of the database's owner."""


def pool_from(row: DictRow) -> Pool:
    return Pool(**{field: row[field] for field in Pool.model_fields})


def add_pool(connection: Connection, pool: Pool) -> None:
    connection.execute(
        """INSERT INTO pools (key, vendor, name, driver, os, software, capabilities)
           VALUES (%(key)s, %(vendor)s, %(name)s, %(driver)s, %(os)s, %(software)s, %(capabilities)s)
           ON CONFLICT DO NOTHING""",
        {**pool.model_dump(), "key": pool.key, "capabilities": Jsonb(pool.capabilities.model_dump(mode="json"))},
    )


def register(connection: Connection, device: Device, lease: timedelta) -> None:
    pool = {**device.pool.model_dump(mode="json"), "key": device.pool.key}
    own = {**device.model_dump(mode="json", include={"host", "slot", "engines", "job_kinds"}), "key": device.key}
    connection.execute("SELECT worker_register(%s, %s, %s)", [Jsonb(pool), Jsonb(own), lease])


def report_in(connection: Connection, device: Device, lease: timedelta, reachable: bool = True) -> None:
    """Count the device as connected for this long, and as online if jobs can reach it."""
    connection.execute("SELECT worker_report_in(%s, %s, %s, %s)", [device.key, lease, reachable, schema.newest()])


def availability(connection: Connection, device: Device) -> Availability:
    (row,) = connection.execute("SELECT * FROM worker_standing(%s)", [device.key])
    return Availability(**row)


def set_fault(connection: Connection, device: Device, fault: str) -> None:
    """Take the device out of service, or with no fault put it back."""
    connection.execute("SELECT worker_set_fault(%s, %s)", [device.key, storable(fault)])


def store_calibration(connection: Connection, device: Device, calibration: Record) -> None:
    connection.execute("SELECT worker_calibrate(%s, %s)", [device.key, Jsonb(calibration.model_dump(mode="json"))])


def active_pools(connection: Connection) -> list[tuple[Pool, int]]:
    """Return the pools that get jobs, each with its number of devices online."""
    rows = connection.execute(
        """SELECT pools.*, count(*) FILTER (WHERE online_until > now()) AS online
           FROM pools JOIN devices ON devices.pool = pools.key
           WHERE retired_at IS NULL GROUP BY pools.key ORDER BY software, vendor, name, driver"""
    )
    return [(pool_from(row), row["online"]) for row in rows]


def pools_taking(connection: Connection, job_kind: str) -> set[str]:
    """Return the pools that have a worker which takes this kind of job, whether or not it is online."""
    return {row["pool"] for row in connection.execute("SELECT pool FROM devices WHERE %s = ANY(job_kinds)", [job_kind])}


def devices(connection: Connection) -> list[DeviceStatus]:
    rows = connection.execute(
        """SELECT pools.*, devices.key AS device, host, slot, engines, job_kinds, last_seen, calibration, fault,
                  workers.name AS worker, online_until > now() AS online, connected_until > now() AS connected,
                  CASE WHEN retired_at IS NOT NULL OR revoked_at IS NOT NULL THEN 'retired'
                       WHEN fault <> '' THEN 'out of service'
                       WHEN drained AND online_until > now() THEN 'draining'
                       WHEN drained THEN 'drained'
                       WHEN online_until > now() THEN 'online'
                       ELSE 'offline' END AS state
           FROM devices JOIN pools ON devices.pool = pools.key LEFT JOIN workers ON role = devices.worker
           ORDER BY software, vendor, pools.name, host, slot"""
    )
    plain = DeviceStatus.model_fields.keys() - {"key", "pool"}
    return [DeviceStatus(key=row["device"], pool=pool_from(row), **{name: row[name] for name in plain}) for row in rows]


def drain(connection: Connection, keys: list[str]) -> None:
    """Let each device finish the job that it has, and take no other."""
    connection.execute(
        """UPDATE devices SET drained = true, online_until = CASE
               WHEN EXISTS (SELECT FROM jobs WHERE device = key AND state = 'running') THEN online_until ELSE now() END
           WHERE key = ANY(%s)""",
        [keys],
    )


def resume(connection: Connection, keys: list[str]) -> None:
    connection.execute(
        "UPDATE devices SET drained = false, fault = '', online_until = connected_until WHERE key = ANY(%s)", [keys]
    )


def require(connection: Connection, pools: list[str], required: bool) -> None:
    connection.execute("UPDATE pools SET required = %s, retired_at = NULL WHERE key = ANY(%s)", [required, pools])


_ANSWERED = "expected <= (SELECT count(*) FROM results WHERE (results.run, results.pool) = (part.run, part.pool))"
_OWING = f"""
    SELECT id, string_agg(name, ' and ') AS names, EXISTS (
        SELECT FROM run_pools part JOIN pools ON key = pool
        WHERE run = id AND pool <> ALL(%(pools)s) AND (required AND NOT excused OR {_ANSWERED})) AS has_others
    FROM runs JOIN run_pools part ON run = id JOIN pools ON key = pool
    WHERE id IN (SELECT run FROM jobs WHERE pool = ANY(%(pools)s) AND state <> 'done')
      AND pool = ANY(%(pools)s) AND NOT excused AND NOT {_ANSWERED}
      AND stage = 'planned' AND kind IN ('compare', 'bench') AND parent IS NULL
    GROUP BY id ORDER BY id"""
_EXCUSE = "UPDATE run_pools SET excused = true WHERE run = %(run)s AND pool = ANY(%(pools)s)"
_CANCEL = """
    WITH stopped AS (
        UPDATE jobs SET state = 'cancelled', lease_until = NULL WHERE run = %(run)s AND state IN ('queued', 'running'))
    UPDATE runs SET stage = 'cancelled' WHERE id = %(run)s"""


def retire(connection: Connection, pools: list[str]) -> None:
    """Give these pools no more jobs, and cancel those that they have. Their results stay.

    A run that waited for them goes on without them. If no other pool is bound to answer it, it is cancelled, since it
    would otherwise pass unmeasured.
    """
    owing = connection.execute(_OWING, {"pools": pools}).fetchall()
    for run in owing:
        ending = "no longer waits for it" if run["has_others"] else "was cancelled"
        runs.add_note(connection, run["id"], f"{run['names']} was retired, so this run {ending}.")
        connection.execute(_EXCUSE if run["has_others"] else _CANCEL, {"run": run["id"], "pools": pools})
    connection.execute("UPDATE pools SET retired_at = coalesce(retired_at, now()) WHERE key = ANY(%s)", [pools])
    connection.execute(
        """UPDATE jobs SET state = 'cancelled', lease_until = NULL
           WHERE pool = ANY(%s) AND state IN ('queued', 'running')""",
        [pools],
    )


def find_pools(connection: Connection, keys: Iterable[str]) -> list[Pool]:
    return [pool_from(row) for row in connection.execute("SELECT * FROM pools WHERE key = ANY(%s)", [list(keys)])]
