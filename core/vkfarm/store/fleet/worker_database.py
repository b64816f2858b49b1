"""A worker keeps a connection only while Postgres has plenty, so a fleet may have more devices than connections.

A new connection costs Postgres far more than a statement on an open one. A worker that cannot keep one is
crowded: it connects seldom, and does all that it can each time.
"""

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from queue import Empty, Full, Queue

from vkfarm.errors import UnavailableError
from vkfarm.store.database import PATIENCE, Connection, Database, configure, connect, has_input
from vkfarm.store.fleet import workers

KEPT_SHARE = 0.5
"""Workers keep connections until this share of `max_connections` is in use."""
PERMITTED_SHARE = 0.7
"""Crowded workers take turns on the connections up to this share. The rest are for the services and the operator."""
CROWDED_INTERVAL = 30.0
"""A crowded worker lets about this many seconds pass between those of its calls that can wait."""
LINGER = 0.25
"""A crowded worker closes its connection after this many idle seconds, so that calls in a row share one."""


def connections_below(connection: Connection, share: float) -> int:
    """Return how many more connections fit into this share of `max_connections`, which is negative past it."""
    (row,) = connection.execute(
        """SELECT floor(%s * current_setting('max_connections')::integer - count(datid))::integer AS room
           FROM pg_stat_get_activity(NULL)""",
        [share],
    )
    return int(row["room"])


class WorkerDatabase(Database):
    def __init__(self, url: str, permit: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        self._url, self._permit = url, permit
        self._idle: Queue[Connection] = Queue(1)
        self._kept: Connection | None = None
        self._closing: threading.Timer | None = None
        self.is_crowded = False
        self._jitter = random.uniform(2 / 3, 4 / 3)  # Workers that start together do not stay in step.
        with permit(), self.statements() as connection:
            self.role = workers.role_of(connection)

    def recount(self) -> None:
        """Look again whether the server has room for a connection to keep."""
        with self.statements() as connection:
            self._keep_if_room(connection)

    def interval(self, usual: float) -> float:
        """Return the seconds to leave between calls that can wait, which is `usual` on a kept connection."""
        return max(usual, CROWDED_INTERVAL * self._jitter) if self.is_crowded else usual

    @contextmanager
    def in_turn(self) -> Iterator[Connection]:
        """Act as `statements`, but have a crowded worker connect under a permit. Only what is urgent skips this."""
        must_wait = self.is_crowded and self._idle.empty()
        with self._permit() if must_wait else nullcontext(), self.statements() as connection:
            yield connection

    def close(self) -> None:
        with suppress(Empty):
            self._idle.get_nowait().close()

    @contextmanager
    def _borrowed(self) -> Iterator[Connection]:
        connection = self._reused() or self._connected()
        try:
            if not self.is_crowded and (self._kept is None or self._kept.closed):
                self._keep_if_room(connection)
            yield connection
            connection.commit()
        except BaseException:
            connection.close()
            raise
        self._put_back(connection)

    def _reused(self) -> Connection | None:
        with suppress(Empty):
            if not has_input(connection := self._idle.get_nowait()):
                return connection
            connection.close()
        return None

    def _connected(self) -> Connection:
        """Connect, and try again after ever longer random pauses, since every connection may be taken for a moment."""
        deadline, pause = time.monotonic() + PATIENCE, 0.5
        while True:
            try:
                return connect(self._url)
            except UnavailableError:
                if time.monotonic() + pause > deadline:
                    raise
            time.sleep(random.uniform(pause / 2, pause))
            pause *= 2

    def _keep_if_room(self, connection: Connection) -> None:
        connection.autocommit = True
        self.is_crowded = connections_below(connection, KEPT_SHARE) < 0
        if not self.is_crowded:
            configure(connection)
            self._kept = connection

    def _put_back(self, connection: Connection) -> None:
        if connection is not self._kept and not self.is_crowded:
            connection.close()  # It was opened while the worker's other thread used the kept one.
            return
        if self._closing:
            self._closing.cancel()
        try:
            self._idle.put_nowait(connection)
        except Full:
            connection.close()
        if connection is not self._kept:
            closing = self._closing = threading.Timer(LINGER, self.close)
            closing.daemon = True
            closing.start()
