"""All coordinators keep to GitHub's rate limits together."""

import logging
from datetime import timedelta

from vkfarm.store.database import Connection, Database
from vkfarm.store.forge import rate_limits
from vkfarm_coordinator.forge.errors import RateLimitError

log = logging.getLogger(__name__)

MOST_WRITES = {timedelta(minutes=1): 70, timedelta(hours=1): 480}
"""GitHub allows 80 and 500."""


class SharedRateLimiter:
    def __init__(self, database: Database) -> None:
        self._database = database

    def admit(self, *, writing: bool) -> None:
        with self._database.transaction() as connection:
            if is_rate_limited(connection, writing=writing):
                raise RateLimitError(0)
            if writing:
                rate_limits.add_write(connection, max(MOST_WRITES))

    def pause(self, seconds: float) -> None:
        log.warning("GitHub's rate limit is reached: no request for %.0f s", seconds)
        with self._database.transaction() as connection:
            rate_limits.pause(connection, timedelta(seconds=seconds))


def is_rate_limited(connection: Connection, *, writing: bool) -> bool:
    if rate_limits.paused_until(connection):
        return True
    return writing and any(rate_limits.writes_within(connection, span) >= most for span, most in MOST_WRITES.items())
