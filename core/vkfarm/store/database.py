"""Connections to Postgres."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import psycopg
from psycopg.rows import DictRow, dict_row
from psycopg_pool import ConnectionPool

from vkfarm.errors import InputError, UnavailableError

Connection = psycopg.Connection[DictRow]

# A peer that vanishes without a word is noticed in about 15 s.
_NETWORK = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}


class Database:
    def __init__(self, url: str, connections: int = 8) -> None:
        self._probe(url)
        self._pool = ConnectionPool(
            url,
            connection_class=Connection,
            kwargs={"row_factory": dict_row, **_NETWORK},
            min_size=1,
            max_size=connections,
            timeout=5,
            reconnect_timeout=3,
            check=self._check,
            open=True,
        )

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Commits at the end of the block, or rolls back on an error."""
        try:
            with self._pool.connection() as connection:
                yield connection
        except psycopg.OperationalError as error:
            raise UnavailableError(f"Postgres is unavailable: {_first_line(error)}") from error

    def close(self) -> None:
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @staticmethod
    def _probe(url: str) -> None:
        """The pool would hide the cause of a failure behind a time-out."""
        try:
            psycopg.connect(url, connect_timeout=_NETWORK["connect_timeout"]).close()
        except psycopg.ProgrammingError:
            raise InputError("VKFARM_DATABASE_URL is not a Postgres URL") from None
        except psycopg.OperationalError as error:
            raise UnavailableError(f"Postgres is unavailable: {_first_line(error)}") from error

    def _check(self, connection: Connection) -> None:
        try:
            ConnectionPool.check_connection(connection)
        except psycopg.OperationalError:
            # After a restart all are dead, and the pool would pause ever longer between them.
            self._pool.check()
            raise


def storable(text: str) -> str:
    """Postgres takes neither NUL nor lone surrogates."""
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
