"""Reasons to look at a pull request, stored by the webhook and by polling."""

from datetime import timedelta

from vkfarm.model.record import Record
from vkfarm.store.database import Connection, storable
from vkfarm_coordinator.forge.command import command_line
from vkfarm_coordinator.forge.github.payloads import Comment


class Event(Record):
    id: int
    repo: str
    key: str
    number: int
    author: str
    command: str
    failures: int


def add(connection: Connection, repo: str, key: str, number: int, author: str = "", command: str = "") -> bool:
    """False if this key has been seen before."""
    added = connection.execute(
        "INSERT INTO inbox (repo, key, number, author, command) VALUES (%s, %s, %s, %s, %s) ON CONFLICT DO NOTHING",
        [repo, key, number, storable(author), storable(command)],
    )
    return bool(added.rowcount)


def add_again(connection: Connection, repo: str, number: int) -> None:
    """For a pull request that polling finds to differ from what the bot knows."""
    connection.execute(
        """INSERT INTO inbox (repo, key, number) VALUES (%s, %s, %s)
           ON CONFLICT (repo, key) DO UPDATE SET done = false, failures = 0, due = now() WHERE inbox.done""",
        [repo, f"poll {number}", number],
    )


def add_comment(connection: Connection, repo: str, number: int, comment: Comment) -> bool:
    """By the comment's own id, so that a command that is both delivered and polled is obeyed once."""
    line = command_line(comment.body or "")
    if not line or comment.user is None:
        return False
    return add(connection, repo, f"comment {comment.id}", number, comment.user.login, line)


def take(connection: Connection, repos: list[str]) -> Event | None:
    """The oldest that is due. Those of one pull request keep their order."""
    row = connection.execute(
        f"""SELECT {", ".join(Event.model_fields)} FROM inbox AS event
            WHERE NOT done AND due <= now() AND repo = ANY(%s) AND NOT EXISTS (
                SELECT FROM inbox WHERE NOT done AND repo = event.repo AND number = event.number AND id < event.id)
            ORDER BY id LIMIT 1""",
        [repos],
    ).fetchone()
    return Event(**row) if row else None


def finish(connection: Connection, event: Event) -> None:
    connection.execute("UPDATE inbox SET done = true, command = '', error = '' WHERE id = %s", [event.id])


def postpone(connection: Connection, event: Event, error: str, delay: timedelta) -> None:
    connection.execute(
        "UPDATE inbox SET failures = failures + 1, error = %s, due = clock_timestamp() + %s WHERE id = %s",
        [storable(error), delay, event.id],
    )
