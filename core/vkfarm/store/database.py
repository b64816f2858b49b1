"""This pools connections to Postgres, and turns its failures into vkfarm's errors."""

import select
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

import psycopg
from psycopg.rows import DictRow, dict_row
from psycopg_pool import ConnectionPool, PoolTimeout

from vkfarm.errors import InputError, UnavailableError

Connection = psycopg.Connection[DictRow]

# A peer that vanishes silently is noticed in about 15 s.
_NETWORK: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
# With these the server notices a vanished client, whose locks it would otherwise keep for hours.
_SERVER_SIDE = "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3"
_READ_ONLY = """SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY;
                SET LOCAL statement_timeout = '20s'; SET LOCAL jit = off; SET LOCAL random_page_cost = 1.1"""
PATIENCE = 5
"""A caller waits this many seconds for a connection."""
_REFUSAL = "VK001"


class AccessDeniedError(InputError):
    """The farm refuses this client for good: its credentials are not valid, or its version does not match."""


class Database:
    def __init__(self, url: str, connections: int = 8) -> None:
        self._url = url
        self.probe()
        self._pool = ConnectionPool(
            url,
            connection_class=Connection,
            kwargs={"row_factory": dict_row, **_NETWORK},
            configure=configure,
            min_size=1,
            max_size=connections,
            timeout=PATIENCE,
            reconnect_timeout=3,
            check=self._check,
            max_idle=60,
            open=True,
        )
        try:
            self._pool.wait()  # A request that came before the first connection would open a second.
        except PoolTimeout as error:
            raise UnavailableError("Postgres is unavailable: it stopped answering") from error

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Commit at the end of the block, or roll back on an error."""
        with self._connection(autocommit=False) as connection:
            yield connection

    @contextmanager
    def read_only(self) -> Iterator[Connection]:
        """Read one consistent snapshot, in a transaction that cannot write and whose statements have a time limit."""
        with self.transaction() as connection:
            connection.prepare_threshold = None  # A plan that suits a small run must not be kept for a large one.
            connection.execute(_READ_ONLY)
            yield connection

    @contextmanager
    def statements(self) -> Iterator[Connection]:
        """Commit each statement by itself, so that it takes one round trip and no lock outlasts it."""
        with self._connection(autocommit=True) as connection:
            yield connection

    @contextmanager
    def _connection(self, autocommit: bool) -> Iterator[Connection]:
        try:
            with self._borrowed() as connection:
                if connection.autocommit != autocommit:
                    connection.autocommit = autocommit
                yield connection
        except psycopg.OperationalError as error:
            raise UnavailableError(f"Postgres is unavailable: {_first_line(error)}") from error
        except psycopg.DatabaseError as error:
            if error.sqlstate == _REFUSAL:
                raise AccessDeniedError(error.diag.message_primary) from None
            raise

    def _borrowed(self) -> AbstractContextManager[Connection]:
        return self._pool.connection()

    def ping(self) -> None:
        """Raise `UnavailableError` unless the server answers a query."""
        with self.statements() as connection:
            connection.execute("SELECT")

    def close(self) -> None:
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def probe(self) -> None:
        """Raise the cause of a failure to connect, which the pool would hide behind a time-out."""
        connect(self._url).close()

    def _check(self, connection: Connection) -> None:
        if not has_input(connection):
            return
        try:
            ConnectionPool.check_connection(connection)
        except psycopg.OperationalError:
            # After a restart all are dead, and the pool would pause ever longer between them.
            self._pool.check()
            raise


def connect(url: str) -> Connection:
    try:
        return Connection.connect(url, row_factory=dict_row, **_NETWORK)
    except psycopg.ProgrammingError:
        raise InputError("VKFARM_DATABASE_URL is not a Postgres URL") from None
    except psycopg.OperationalError as error:
        if "password authentication failed" in str(error):
            raise AccessDeniedError("Postgres refuses these credentials: they are wrong, revoked or expired") from None
        raise UnavailableError(f"Postgres is unavailable: {_first_line(error)}") from error


def has_input(connection: Connection) -> bool:
    """Return whether an idle connection may be dead, since a server writes to one only to close it."""
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    return bool(poll.poll(0))


def configure(connection: Connection) -> None:
    connection.execute(_SERVER_SIDE)
    connection.commit()


def storable(text: str) -> str:
    """Replace NUL and lone surrogates, which Postgres does not take."""
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
