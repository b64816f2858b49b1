"""A cursor tells how far a repository's main branch, pull requests or comments have been read."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal

from vkfarm.model.record import Record
from vkfarm.model.repo import Repo
from vkfarm.store.database import Connection

Feed = Literal["branch", "pulls", "comments"]


class Cursor(Record):
    position: str
    """This is a commit's hash, or a time by the forge's clock. It is empty before the first reading."""
    error: str


def make_due(connection: Connection, repo: str, feed: Feed) -> None:
    connection.execute(
        "INSERT INTO cursors (repo, source) VALUES (%s, %s) ON CONFLICT (repo, source) DO UPDATE SET due = now()",
        [repo, feed],
    )


def due(connection: Connection, feed: Feed, repos: Iterable[Repo]) -> list[Repo]:
    """Return the repositories whose feed should be read now."""
    rows = connection.execute("SELECT repo FROM cursors WHERE source = %s AND due > now()", [feed])
    not_due = {row["repo"] for row in rows}
    return [repo for repo in repos if repo.name not in not_due]


def reschedule(connection: Connection, repo: str, feed: Feed, interval: timedelta) -> Cursor:
    """Set the time of the next reading, and return the cursor."""
    (row,) = connection.execute(
        """INSERT INTO cursors (repo, source, due) VALUES (%s, %s, now() + %s)
           ON CONFLICT (repo, source) DO UPDATE SET due = excluded.due RETURNING position, error""",
        [repo, feed, interval],
    )
    return Cursor(**row)


def save(connection: Connection, repo: str, feed: Feed, cursor: Cursor) -> None:
    connection.execute(
        "UPDATE cursors SET position = %s, error = %s WHERE repo = %s AND source = %s",
        [cursor.position, cursor.error, repo, feed],
    )


def start_time(connection: Connection, repo: str) -> datetime:
    """Return the time at which the repository was added, from which its comments are first read."""
    (row,) = connection.execute("SELECT created_at FROM repos WHERE name = %s", [repo])
    added: datetime = row["created_at"]
    return added
