"""The outbox holds the latest desired content of each check, comment and reply, until the forge shows it."""

from datetime import timedelta
from typing import Any, Literal

from psycopg.types.json import Jsonb
from pydantic import AliasChoices, Field

from vkfarm.model.record import Record
from vkfarm.report.policy import CheckState
from vkfarm.store.database import Connection, storable

PostKind = Literal["check", "comment", "reply"]
_ROW = "repo = %(repo)s AND kind = %(kind)s AND subject = %(subject)s"


def _stored_as(key: str, name: str, **options: Any) -> Any:
    """Declare a field that has another key in the stored JSON."""
    return Field(validation_alias=AliasChoices(key, name), serialization_alias=key, **options)


class CheckPost(Record):
    """A check is shown on a commit."""

    state: CheckState = _stored_as("standing", "state")
    title: str
    summary: str = ""
    url: str | None = None


class TextPost(Record):
    """A comment or a reply is shown on a pull request."""

    number: int
    body: str
    """The first line is a marker, by which the comment can be found again."""
    may_post: bool = True
    """If this is false, the text only replaces a comment that is there."""
    bad: bool | None = None
    """This is None while the outcome is open."""


class RemoteState(Record):
    """This is what the bot knows of a post on the forge."""

    id: int = 0
    bad: bool = False
    """The comment's readers have been told of a bad outcome, and none has been good since."""
    completed: bool = False
    """The check is completed, and cannot be reopened."""
    pending_create: str = _stored_as("doubt", "pending_create", default="")
    """This is the marker of a creation that was sent, and whose answer has not been stored."""
    pending_bad: bool = _stored_as("doubt_bad", "pending_bad", default=False)
    """This becomes `bad` if the pending creation turns out to have happened."""
    outdated: tuple[int, ...] = ()
    """These earlier comments have yet to be pointed at this one."""


class Post(Record):
    repo: str
    kind: PostKind
    subject: str
    desired: dict[str, Any]
    revision: int
    remote: RemoteState
    failures: int


def put(
    connection: Connection,
    repo: str,
    kind: PostKind,
    subject: str,
    desired: CheckPost | TextPost,
    run: int = 0,
    urgent: bool = True,
) -> None:
    """Set a post's desired content, unless it already shows a later run. Equal content is not sent again."""
    connection.execute(
        """INSERT INTO outbox (repo, kind, subject, run, urgent, wish) VALUES (%s, %s, %s, %s, %s, %s)
           ON CONFLICT (repo, kind, subject) DO UPDATE
           SET run = excluded.run, urgent = excluded.urgent, wish = excluded.wish,
               revision = outbox.revision + (outbox.wish <> excluded.wish)::integer,
               due = CASE WHEN coalesce(outbox.remote ->> 'doubt', '') = '' THEN now() ELSE outbox.due END
           WHERE outbox.run <= excluded.run""",
        [repo, kind, subject, run, urgent, Jsonb(desired.model_dump(by_alias=True, mode="json"))],
    )


def take(connection: Connection, repos: list[str]) -> Post | None:
    """Return the most urgent post that is due for delivery."""
    row = connection.execute(
        """SELECT repo, kind, subject, wish AS desired, revision, remote, failures FROM outbox
           WHERE delivered < revision AND due <= now() AND repo = ANY(%s) ORDER BY urgent DESC, due, kind LIMIT 1""",
        [repos],
    ).fetchone()
    return Post(**row) if row else None


def save_remote(connection: Connection, post: Post, remote: RemoteState, delay: timedelta) -> None:
    connection.execute(
        f"UPDATE outbox SET remote = %(remote)s, due = now() + %(delay)s WHERE {_ROW}",
        {**_key(post), "remote": Jsonb(remote.model_dump(by_alias=True, mode="json")), "delay": delay},
    )


def finish(connection: Connection, post: Post) -> None:
    connection.execute(f"UPDATE outbox SET delivered = %(revision)s, failures = 0, error = '' WHERE {_ROW}", _key(post))


def postpone(connection: Connection, post: Post, error: str, delay: timedelta) -> None:
    connection.execute(
        f"UPDATE outbox SET failures = failures + 1, error = %(error)s, due = now() + %(delay)s WHERE {_ROW}",
        {**_key(post), "error": storable(error), "delay": delay},
    )


def undelivered(connection: Connection) -> int:
    query = "SELECT FROM outbox JOIN repos ON name = repo WHERE delivered < revision AND removed_at IS NULL"
    return connection.execute(query).rowcount


def _key(post: Post) -> dict[str, Any]:
    return post.model_dump(include={"repo", "kind", "subject", "revision"})
