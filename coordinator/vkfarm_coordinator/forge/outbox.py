"""What GitHub should show. A row holds the latest wish for one check, comment or reply, until it is delivered."""

from datetime import timedelta
from typing import Any, Literal

from psycopg.types.json import Jsonb

from vkfarm.model.record import Record
from vkfarm.report.policy import CheckState
from vkfarm.store.database import Connection, storable

Kind = Literal["check", "comment", "reply"]
_ROW = "repo = %(repo)s AND kind = %(kind)s AND subject = %(subject)s"


class CheckPost(Record):
    """A commit status, or an App's check run."""

    standing: CheckState
    title: str
    summary: str = ""
    url: str | None = None


class TextPost(Record):
    number: int
    body: str
    """Its first line is a marker, by which it can be found again."""
    may_post: bool = True
    """If false, it only replaces a comment that is there."""
    bad: bool | None = None
    """None while the outcome is open."""


class Remote(Record):
    """What is known of the thing on GitHub."""

    id: int = 0
    bad: bool = False
    """Of a comment: its readers have been told of a bad outcome, and none has been good since."""
    completed: bool = False
    """Of a check run, which then cannot be reopened."""
    doubt: str = ""
    """The marker of a creation that was sent, and whose answer has not been stored."""
    doubt_bad: bool = False
    outdated: tuple[int, ...] = ()
    """Earlier comments, which have yet to be pointed at this one."""


class Post(Record):
    repo: str
    kind: Kind
    subject: str
    wish: dict[str, Any]
    revision: int
    remote: Remote
    failures: int


def wish(
    connection: Connection,
    repo: str,
    kind: Kind,
    subject: str,
    wanted: CheckPost | TextPost,
    run: int = 0,
    urgent: bool = True,
) -> None:
    """Nothing comes of a wish that is there already, or that is older than the run which is shown."""
    connection.execute(
        """INSERT INTO outbox (repo, kind, subject, run, urgent, wish) VALUES (%s, %s, %s, %s, %s, %s)
           ON CONFLICT (repo, kind, subject) DO UPDATE
           SET run = excluded.run, urgent = excluded.urgent, wish = excluded.wish,
               revision = outbox.revision + (outbox.wish <> excluded.wish)::integer,
               due = CASE WHEN coalesce(outbox.remote ->> 'doubt', '') = '' THEN now() ELSE outbox.due END
           WHERE outbox.run <= excluded.run""",
        [repo, kind, subject, run, urgent, Jsonb(wanted.model_dump(mode="json"))],
    )


def take(connection: Connection, repos: list[str]) -> Post | None:
    row = connection.execute(
        f"""SELECT {", ".join(Post.model_fields)} FROM outbox
            WHERE delivered < revision AND due <= now() AND repo = ANY(%s) ORDER BY urgent DESC, due, kind LIMIT 1""",
        [repos],
    ).fetchone()
    return Post(**row) if row else None


def remember(connection: Connection, post: Post, remote: Remote, delay: timedelta) -> None:
    connection.execute(
        f"UPDATE outbox SET remote = %(remote)s, due = now() + %(delay)s WHERE {_ROW}",
        {**dict(post), "remote": Jsonb(remote.model_dump(mode="json")), "delay": delay},
    )


def finish(connection: Connection, post: Post) -> None:
    connection.execute(f"UPDATE outbox SET delivered = %(revision)s, failures = 0, error = '' WHERE {_ROW}", _key(post))


def postpone(connection: Connection, post: Post, error: str, delay: timedelta) -> None:
    connection.execute(
        f"UPDATE outbox SET failures = failures + 1, error = %(error)s, due = now() + %(delay)s WHERE {_ROW}",
        {**_key(post), "error": storable(error), "delay": delay},
    )


def _key(post: Post) -> dict[str, Any]:
    return post.model_dump(include={"repo", "kind", "subject", "revision"})
