"""These queries keep each pull request as the bot last saw it."""

from vkfarm.model.record import Record
from vkfarm.store.database import Connection


class StoredPull(Record):
    repo: str
    number: int
    head: str
    target: str
    open: bool
    run: int | None = None
    """This is the run of `head`, or None while it waits for approval."""


def find(connection: Connection, repo: str, number: int) -> StoredPull | None:
    row = connection.execute("SELECT * FROM pulls WHERE repo = %s AND number = %s", [repo, number]).fetchone()
    return StoredPull(**row) if row else None


def save(connection: Connection, pull: StoredPull) -> StoredPull:
    connection.execute(
        """INSERT INTO pulls (repo, number, head, target, open, run)
           VALUES (%(repo)s, %(number)s, %(head)s, %(target)s, %(open)s, %(run)s) ON CONFLICT (repo, number)
           DO UPDATE SET head = excluded.head, target = excluded.target, open = excluded.open, run = excluded.run""",
        dict(pull),
    )
    return pull


def run_was_cancelled(connection: Connection, pull: StoredPull) -> bool:
    return bool(connection.execute("SELECT FROM runs WHERE id = %s AND stage = 'cancelled'", [pull.run]).rowcount)


def with_head(connection: Connection, repo: str, head: str) -> list[StoredPull]:
    """Return the open pull requests of this commit, which share its check."""
    rows = connection.execute(
        "SELECT * FROM pulls WHERE repo = %s AND head = %s AND open ORDER BY number", [repo, head]
    )
    return [StoredPull(**row) for row in rows]
