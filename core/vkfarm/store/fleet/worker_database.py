"""A worker keeps a connection only while Postgres has plenty, so a fleet may have more devices than connections."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, Full, Queue

from vkfarm.errors import UnavailableError
from vkfarm.store.database import PATIENCE, Connection, Database, configure, connect, has_input

KEPT_SHARE = 0.5
"""Workers keep connections until this share of `max_connections` is in use. The rest serve one statement at a time."""
RECOUNT = 300.0
"""A worker that found the server crowded looks again after this many seconds."""


class WorkerDatabase(Database):
    def __init__(self, url: str) -> None:
        self._url = url
        self._idle: Queue[Connection] = Queue(1)
        self._crowded_until = 0.0
        self.ping()

    @property
    def is_crowded(self) -> bool:
        """Return whether each use has to open a connection of its own."""
        return time.monotonic() < self._crowded_until

    def close(self) -> None:
        with suppress(Empty):
            self._idle.get_nowait().close()

    @contextmanager
    def _borrowed(self) -> Iterator[Connection]:
        kept = self._kept()
        connection = kept or self._connected()
        try:
            keeps = bool(kept) or self._has_room(connection)
            yield connection
            connection.commit()
        except BaseException:
            connection.close()
            raise
        if keeps:
            with suppress(Full):
                self._idle.put_nowait(connection)
                return
        connection.close()

    def _kept(self) -> Connection | None:
        with suppress(Empty):
            if not has_input(connection := self._idle.get_nowait()):
                return connection
            connection.close()
        return None

    def _connected(self) -> Connection:
        """Connect, and try again after ever longer random pauses, since every connection may be taken for a moment."""
        deadline, pause = time.monotonic() + PATIENCE, 0.1
        while True:
            try:
                return connect(self._url)
            except UnavailableError:
                if time.monotonic() + pause > deadline:
                    raise
            time.sleep(random.uniform(pause / 2, pause))
            pause *= 2

    def _has_room(self, connection: Connection) -> bool:
        """Return whether this new connection may be kept, and set it up for that if so."""
        connection.autocommit = True
        if self.is_crowded:
            return False
        (row,) = connection.execute(
            "SELECT sum(numbackends) / current_setting('max_connections')::float AS share FROM pg_stat_database"
        )
        if row["share"] > KEPT_SHARE:
            self._crowded_until = time.monotonic() + RECOUNT
            return False
        configure(connection)
        return True
