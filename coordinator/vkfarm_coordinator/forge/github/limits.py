"""GitHub's rate limits, kept in Postgres so that they bind every coordinator and outlast a restart."""

import logging
from datetime import datetime, timedelta

from vkfarm.store.database import Connection, Database
from vkfarm_coordinator.forge.github.errors import RateLimitError

log = logging.getLogger(__name__)

WRITES = {timedelta(minutes=1): 70, timedelta(hours=1): 480}
"""GitHub allows 80 and 500."""


class Limits:
    def __init__(self, database: Database) -> None:
        self._database = database

    def admit(self, *, writing: bool) -> None:
        """Count a request that is about to be made, or raise."""
        with self._database.transaction() as connection:
            if paused_until(connection) or (writing and not may_write(connection)):
                raise RateLimitError(0)
            if writing:
                connection.execute("DELETE FROM github_writes WHERE at < now() - %s", [max(WRITES)])
                connection.execute("INSERT INTO github_writes DEFAULT VALUES")

    def pause(self, seconds: float) -> None:
        log.warning("GitHub's rate limit is reached: no request for %.0f s", seconds)
        with self._database.transaction() as connection:
            connection.execute("DELETE FROM github_pauses WHERE until < now()")
            connection.execute("INSERT INTO github_pauses VALUES (now() + %s)", [timedelta(seconds=seconds)])


def paused_until(connection: Connection) -> datetime | None:
    (row,) = connection.execute("SELECT max(until) AS until FROM github_pauses WHERE until > now()")
    until: datetime | None = row["until"]
    return until


def may_write(connection: Connection) -> bool:
    query = "SELECT FROM github_writes WHERE at > now() - %s"
    return all(connection.execute(query, [window]).rowcount < most for window, most in WRITES.items())
