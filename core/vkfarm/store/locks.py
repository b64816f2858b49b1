"""Advisory locks exclude other coordinators until the transaction ends."""

from enum import StrEnum

from psycopg import sql

from vkfarm.store.database import Connection


class Lock(StrEnum):
    """A value gives the key, and stays as it is so that two versions exclude each other during an upgrade."""

    MIGRATIONS = "vkfarm migrations"
    ROLES = "vkfarm roles"
    IMPORTS = "vkfarm import"
    HISTORY = "vkfarm history"
    """This guards the main branch's order, the regressions and the runs that the farm posts for itself."""
    RUN = "run"
    """This is held while a run is planned or a search advances. Its subject is the run's number."""
    COMMIT_RUNS = "vkfarm ranges"
    """This keeps a commit from getting two runs. Its subject is a repository."""
    INBOX = "github events"
    OUTBOX = "github sender"
    REPORTER = "github reporter"
    CURSOR = "github"
    """This is held while a feed is read. Its subject is the feed and a repository."""
    PULLS = "github state"
    """This guards a repository's pull requests, watches and outbox, and is never held during a call to the forge."""


def acquire(connection: Connection, lock: Lock, *subject: str | int) -> None:
    """Wait for the lock on this subject."""
    connection.execute(sql.SQL("SELECT pg_advisory_xact_lock({})").format(_key(lock, subject)))


def try_acquire(connection: Connection, lock: Lock, *subject: str | int) -> bool:
    """Take the lock on this subject, or return False at once if another transaction holds it."""
    query = sql.SQL("SELECT WHERE pg_try_advisory_xact_lock({})").format(_key(lock, subject))
    return bool(connection.execute(query).rowcount)


def _key(lock: Lock, subject: tuple[str | int, ...]) -> sql.Composable:
    if lock is Lock.RUN:
        return sql.SQL("{}::bigint").format(*subject)
    return sql.SQL("hashtextextended({}, 0)").format(" ".join(map(str, (lock, *subject))))
