"""GitHub's rate limits are kept in Postgres, so that they bind every coordinator and outlast a restart."""

from datetime import datetime, timedelta

from vkfarm.store.database import Connection


def add_write(connection: Connection, longest_window: timedelta) -> None:
    """Count a write, and forget those that are older than any window."""
    connection.execute("DELETE FROM github_writes WHERE at < now() - %s", [longest_window])
    connection.execute("INSERT INTO github_writes DEFAULT VALUES")


def writes_within(connection: Connection, window: timedelta) -> int:
    return connection.execute("SELECT FROM github_writes WHERE at > now() - %s", [window]).rowcount


def pause(connection: Connection, duration: timedelta) -> None:
    connection.execute("DELETE FROM github_pauses WHERE until < now()")
    connection.execute("INSERT INTO github_pauses VALUES (now() + %s)", [duration])


def paused_until(connection: Connection) -> datetime | None:
    (row,) = connection.execute("SELECT max(until) AS until FROM github_pauses WHERE until > now()")
    until: datetime | None = row["until"]
    return until
