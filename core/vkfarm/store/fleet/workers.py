"""These queries keep workers' credentials, and the Postgres roles of workers and of the dashboard."""

import re
import secrets
from datetime import datetime, timedelta
from typing import Literal

from psycopg import sql
from psycopg.errors import InsufficientPrivilege

from vkfarm.errors import InputError, NotFoundError
from vkfarm.model.record import Record, digest
from vkfarm.store import locks
from vkfarm.store.database import Connection
from vkfarm.store.fleet import inventory
from vkfarm.store.locks import Lock

LOCAL = "local"
"""`vkfarm up` runs its own workers under this name."""
OWNER = "owner"
"""This stands for the role of a worker that signs in with the owner's rights."""
CONNECTIONS = 128
"""One worker's role may open this many connections, over all its devices."""
_ROLE_PREFIX = "vkfarm_worker_"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


class WorkerCredentials(Record):
    name: str
    state: Literal["valid", "expired", "revoked"]
    expires_at: datetime | None
    devices: int
    last_seen: datetime | None


def add(connection: Connection, name: str, password: str, lifetime: timedelta | None = None) -> str:
    """Create a worker's credentials, and return the name of its role."""
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot name a worker: use up to 64 letters, digits, '.', '_' and '-'")
    role = _ROLE_PREFIX + secrets.token_hex(6)
    added = connection.execute(
        "INSERT INTO workers (role, name, expires_at) VALUES (%s, %s, now() + %s) ON CONFLICT DO NOTHING",
        [role, name, lifetime],
    )
    if not added.rowcount:
        raise InputError(f"there is a worker named {name!r}: choose another name, or `vkfarm worker revoke {name}`")
    _set_password(connection, role, password)
    return role


def role_of(connection: Connection) -> str:
    """Return the role that a worker's connection has signed in as."""
    return connection.info.user if connection.info.user.startswith(_ROLE_PREFIX) else OWNER


def ensure_local(connection: Connection, password: str) -> str:
    row = connection.execute("SELECT role FROM workers WHERE name = %s AND revoked_at IS NULL", [LOCAL]).fetchone()
    if row is None:
        return add(connection, LOCAL, password)
    _set_password(connection, row["role"], password)
    return str(row["role"])


def ensure_reader(connection: Connection, password: str) -> str:
    """Provide and name a role that can only read: every table, present and future, outside the schema `secrets`."""
    role = f"{connection.info.dbname[:56]}_reader"
    _provide_role(connection, role, _scram(connection, role, password), connections=-1)
    for statement in (
        "GRANT SELECT ON ALL TABLES IN SCHEMA public TO {}",
        "ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO {}",
    ):
        connection.execute(sql.SQL(statement).format(sql.Identifier(role)))
    return role


def listing(connection: Connection) -> list[WorkerCredentials]:
    rows = connection.execute(
        """SELECT name, expires_at, count(key) AS devices, max(last_seen) AS last_seen,
                  CASE WHEN expires_at <= coalesce(revoked_at, now()) THEN 'expired'
                       WHEN revoked_at IS NOT NULL THEN 'revoked' ELSE 'valid' END AS state
           FROM workers LEFT JOIN devices ON worker = role GROUP BY role ORDER BY name, workers.created_at"""
    )
    return [WorkerCredentials(**row) for row in rows]


def revoke(connection: Connection, name: str) -> None:
    row = connection.execute("SELECT role FROM workers WHERE name = %s AND revoked_at IS NULL", [name]).fetchone()
    if row is None:
        raise NotFoundError(f"there is no valid worker named {name!r}: see `vkfarm worker list`")
    _revoke(connection, row["role"])


def revoke_expired(connection: Connection) -> None:
    for row in connection.execute("SELECT role FROM workers WHERE revoked_at IS NULL AND expires_at <= now()"):
        _revoke(connection, row["role"])


def password_hashes(connection: Connection) -> dict[str, str | None]:
    """Return the SHA-256 of the password of every role that the farm ever made, or None for a revoked one."""
    rows = connection.execute("SELECT role, sha256 FROM workers LEFT JOIN secrets.worker_passwords USING (role)")
    return {row["role"]: row["sha256"] for row in rows}


def restore_roles(connection: Connection) -> None:
    """Create the roles that are missing. They belong to the server, so a restored database comes without them."""
    rows = connection.execute(
        "SELECT role, scram FROM secrets.worker_passwords WHERE role NOT IN (SELECT rolname FROM pg_roles)"
    )
    for row in rows:
        _provide_role(connection, row["role"], row["scram"])


def drop_revoked_roles(connection: Connection) -> None:
    """Drop revoked roles. Call this outside a transaction, so that none can sign in again after its sessions end."""
    rows = connection.execute("SELECT role FROM workers JOIN pg_roles ON rolname = role WHERE revoked_at IS NOT NULL")
    for row in rows:
        role = sql.Identifier(row["role"])
        connection.execute(sql.SQL("ALTER ROLE {} NOLOGIN").format(role))
        connection.execute("SELECT pg_terminate_backend(pid, 1000) FROM pg_stat_activity WHERE usename = %(role)s", row)
        connection.execute(sql.SQL("DROP OWNED BY {0}; DROP ROLE {0}").format(role))


def _revoke(connection: Connection, role: str) -> None:
    """Revoke the role, return its jobs to their queues, and retire the pools that it alone served."""
    connection.execute("UPDATE workers SET revoked_at = now() WHERE role = %s", [role])
    connection.execute("DELETE FROM secrets.worker_passwords WHERE role = %s", [role])
    connection.execute("UPDATE devices SET online_until = now(), connected_until = now() WHERE worker = %s", [role])
    connection.execute(
        """UPDATE jobs SET state = 'queued', lease_until = NULL, sent_at = NULL
           WHERE state = 'running' AND device IN (SELECT key FROM devices WHERE worker = %s)""",
        [role],
    )
    deserted = connection.execute(
        """SELECT pool FROM devices LEFT JOIN workers ON role = worker
           GROUP BY pool HAVING bool_or(worker = %s) AND bool_and(revoked_at IS NOT NULL)""",
        [role],
    )
    inventory.retire(connection, [row["pool"] for row in deserted])


def _set_password(connection: Connection, role: str, password: str) -> None:
    scram = _scram(connection, role, password)
    connection.execute(
        """INSERT INTO secrets.worker_passwords VALUES (%s, %s, %s)
           ON CONFLICT (role) DO UPDATE SET scram = excluded.scram, sha256 = excluded.sha256""",
        [role, scram, digest(password.encode())],
    )
    _provide_role(connection, role, scram)


def _scram(connection: Connection, role: str, password: str) -> str:
    """Hash the password here, so that it reaches neither the server nor its log."""
    return connection.pgconn.encrypt_password(password.encode(), role.encode(), b"scram-sha-256").decode()


def _provide_role(connection: Connection, role: str, scram: str, connections: int = CONNECTIONS) -> None:
    name = sql.Identifier(role)
    locks.acquire(connection, Lock.ROLES)
    try:
        if not connection.execute("SELECT FROM pg_roles WHERE rolname = %s", [role]).rowcount:
            # As its member, an owner who is no superuser may end the role's sessions.
            connection.execute(sql.SQL("CREATE ROLE {} ROLE CURRENT_USER").format(name))
        connection.execute(
            sql.SQL("ALTER ROLE {} LOGIN CONNECTION LIMIT {} PASSWORD {}").format(name, connections, scram)
        )
    except InsufficientPrivilege:
        raise InputError("the role in VKFARM_DATABASE_URL may not manage roles: give it CREATEROLE") from None
