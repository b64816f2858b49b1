"""Pools and devices. All times are the database's, so a host's wrong clock does no harm."""

from datetime import datetime, timedelta
from typing import Any

from psycopg.rows import DictRow
from psycopg.types.json import Jsonb

from vkfarm.device import Device, Pool
from vkfarm.record import Record
from vkfarm.store.database import Connection


class DeviceStatus(Record):
    key: str
    pool: Pool
    host: str
    slot: str
    engines: tuple[str, ...]
    online: bool
    last_seen: datetime
    calibration: dict[str, Any] | None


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
    add_pool(connection, device.pool)
    connection.execute(
        "UPDATE pools SET retired_at = NULL, capabilities = %s WHERE key = %s",
        [Jsonb(device.pool.capabilities.model_dump(mode="json")), device.pool.key],
    )
    connection.execute(
        """INSERT INTO devices (key, pool, host, slot, engines, online_until) VALUES (%s, %s, %s, %s, %s, now() + %s)
           ON CONFLICT (key) DO UPDATE
           SET engines = excluded.engines, online_until = excluded.online_until, last_seen = now()""",
        [device.key, device.pool.key, device.host, device.slot, list(device.engines), lease],
    )


def report_in(connection: Connection, device: Device, lease: timedelta) -> None:
    """The device counts as online for this long."""
    connection.execute(
        "UPDATE devices SET last_seen = now(), online_until = now() + %s WHERE key = %s", [lease, device.key]
    )


def store_calibration(connection: Connection, device: Device, calibration: Record) -> None:
    connection.execute(
        "UPDATE devices SET calibration = %s WHERE key = %s", [Jsonb(calibration.model_dump(mode="json")), device.key]
    )


def active_pools(connection: Connection) -> list[tuple[Pool, int]]:
    """The pools that get jobs, each with its number of devices online."""
    rows = connection.execute(
        """SELECT pools.*, count(*) FILTER (WHERE online_until > now()) AS online
           FROM pools JOIN devices ON devices.pool = pools.key
           WHERE retired_at IS NULL GROUP BY pools.key ORDER BY software, vendor, name, driver"""
    )
    return [(pool_from(row), row["online"]) for row in rows]


def devices(connection: Connection) -> list[DeviceStatus]:
    rows = connection.execute(
        """SELECT pools.*, devices.key AS device, host, slot, engines, last_seen, calibration,
                  online_until > now() AS online
           FROM devices JOIN pools ON devices.pool = pools.key ORDER BY software, vendor, name, host, slot"""
    )
    plain = ("host", "slot", "engines", "online", "last_seen", "calibration")
    return [DeviceStatus(key=row["device"], pool=pool_from(row), **{name: row[name] for name in plain}) for row in rows]
