"""The coordinator lets workers connect to Postgres only as fast as it has room for them."""

import time

from vkfarm.net import permits
from vkfarm.net.broker import redis_client, redis_errors
from vkfarm.store.database import Database
from vkfarm.store.fleet.worker_database import PERMITTED_SHARE, connections_below

MOST_AT_ONCE = 32
"""More connections than this, if opened at once, would only slow one another down."""
ROUND = 0.05
"""While workers wait and there is room, they get new permits this many seconds apart."""


class PermitIssuer:
    def __init__(self, database: Database, redis_url: str) -> None:
        self._database, self._redis = database, redis_client(redis_url)

    def step(self) -> bool:
        with redis_errors():
            permits.announce_issuer(self._redis)  # This comes first, so that workers queue while Postgres is down.
            with self._database.statements() as connection:
                room = connections_below(connection, PERMITTED_SHARE)
            # There is always one permit, or other users of the server could shut the workers out.
            permits.issue(self._redis, max(1, min(room, MOST_AT_ONCE)))
            time.sleep(ROUND)
            return room > 0 and permits.are_exhausted(self._redis)
