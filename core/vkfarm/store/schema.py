"""The numbered migrations are each applied once, and in order."""

from functools import cache
from importlib.resources import files

from psycopg import sql

from vkfarm.errors import InputError, UnavailableError
from vkfarm.store import locks
from vkfarm.store.database import Connection
from vkfarm.store.locks import Lock


def migrations() -> dict[int, str]:
    scripts = [path for path in files("vkfarm.store").joinpath("migrations").iterdir() if path.name.endswith(".sql")]
    return dict(sorted((int(script.name[:4]), script.read_text(encoding="utf-8")) for script in scripts))


@cache
def newest() -> int:
    """Return the last migration that this vkfarm knows. A worker is refused once the farm has a later one."""
    return max(migrations())


def migrate(connection: Connection) -> None:
    locks.acquire(connection, Lock.MIGRATIONS)
    connection.execute(
        "CREATE TABLE IF NOT EXISTS migrations"
        " (number integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())"
    )
    connection.execute("GRANT SELECT ON migrations TO PUBLIC")
    for number, script in _outstanding(connection).items():
        connection.execute(script.encode())
        connection.execute("INSERT INTO migrations (number) VALUES (%s)", [number])


def require_current(connection: Connection) -> None:
    """Raise unless every migration has been applied. This is for programs that do not migrate."""
    if _outstanding(connection):
        raise UnavailableError("the database is not ready for this version of vkfarm: start or upgrade the coordinator")


def _outstanding(connection: Connection) -> dict[int, str]:
    known = migrations()
    if not connection.execute("SELECT WHERE to_regclass('migrations') IS NOT NULL").rowcount:
        return known
    applied = {row["number"] for row in connection.execute("SELECT number FROM migrations")}
    if newer := applied - known.keys():
        raise InputError(f"the database was made by a newer vkfarm (migration {max(newer)}): upgrade this one")
    return {number: script for number, script in known.items() if number not in applied}


def is_empty(connection: Connection) -> bool:
    return not connection.execute("SELECT FROM pg_tables WHERE schemaname = 'public'").rowcount


def restore_privileges(connection: Connection) -> None:
    """Withdraw the right to call trigger functions that run as their owner, which a restore gives to everyone."""
    for row in connection.execute(
        """SELECT oid::regprocedure::text AS function FROM pg_proc
           WHERE pronamespace = 'public'::regnamespace AND prosecdef AND prorettype = 'trigger'::regtype"""
    ).fetchall():
        connection.execute(sql.SQL("REVOKE EXECUTE ON FUNCTION {} FROM PUBLIC").format(sql.SQL(row["function"])))
