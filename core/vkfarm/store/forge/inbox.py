"""The inbox holds reasons to look at a pull request, which the webhook and polling store."""

from datetime import timedelta

from vkfarm.model.record import Record
from vkfarm.store.database import Connection, storable


class InboxEvent(Record):
    id: int
    repo: str
    key: str
    number: int
    author: str
    command: str
    failures: int


def add(connection: Connection, repo: str, key: str, number: int, author: str = "", command: str = "") -> bool:
    """Store an event, or return False if its key has been seen before."""
    added = connection.execute(
        "INSERT INTO inbox (repo, key, number, author, command) VALUES (%s, %s, %s, %s, %s) ON CONFLICT DO NOTHING",
        [repo, key, number, storable(author), storable(command)],
    )
    return bool(added.rowcount)


def add_handled(connection: Connection, repo: str, key: str) -> bool:
    """Store the key of an event that the caller handles at once, or return False if it has been seen before."""
    query = "INSERT INTO inbox (repo, key, number, done) VALUES (%s, %s, 0, true) ON CONFLICT DO NOTHING"
    return bool(connection.execute(query, [repo, key]).rowcount)


def requeue(connection: Connection, repo: str, number: int) -> None:
    """Queue another look at a pull request that polling finds to differ from the stored one."""
    connection.execute(
        """INSERT INTO inbox (repo, key, number) VALUES (%s, %s, %s)
           ON CONFLICT (repo, key) DO UPDATE SET done = false, failures = 0, due = now() WHERE inbox.done""",
        [repo, f"poll {number}", number],
    )


def take(connection: Connection, repos: list[str]) -> InboxEvent | None:
    """Return the oldest event that is due. The events of one pull request keep their order."""
    row = connection.execute(
        f"""SELECT {", ".join(InboxEvent.model_fields)} FROM inbox AS event
            WHERE NOT done AND due <= now() AND repo = ANY(%s) AND NOT EXISTS (
                SELECT FROM inbox WHERE NOT done AND repo = event.repo AND number = event.number AND id < event.id)
            ORDER BY id LIMIT 1""",
        [repos],
    ).fetchone()
    return InboxEvent(**row) if row else None


def finish(connection: Connection, event: InboxEvent) -> None:
    connection.execute("UPDATE inbox SET done = true, command = '', error = '' WHERE id = %s", [event.id])


def postpone(connection: Connection, event: InboxEvent, error: str, delay: timedelta) -> None:
    connection.execute(
        "UPDATE inbox SET failures = failures + 1, error = %s, due = clock_timestamp() + %s WHERE id = %s",
        [storable(error), delay, event.id],
    )
