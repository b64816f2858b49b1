"""Named locks that hold across coordinators, until the transaction ends."""

from vkfarm.store.database import Connection


def try_lock(connection: Connection, name: str) -> bool:
    query = "SELECT WHERE pg_try_advisory_xact_lock(hashtextextended(%s, 0))"
    return bool(connection.execute(query, [f"github {name}"]).rowcount)


def lock_state(connection: Connection, repo: str) -> None:
    """Held while a repository's pulls, watches and wishes change, and never during a call to GitHub."""
    connection.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [f"github state {repo}"])
