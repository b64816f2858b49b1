"""A feed is a repository's main branch, its pull requests or its comments. Each is read on from a stored cursor."""

from collections.abc import Callable, Iterable
from datetime import timedelta

from vkfarm.model.repo import Repo
from vkfarm.store import locks
from vkfarm.store.database import Connection, Database, storable
from vkfarm.store.forge import cursors
from vkfarm.store.forge.cursors import Cursor, Feed
from vkfarm.store.locks import Lock
from vkfarm_coordinator.forge.errors import RateLimitError, cause, warn

FeedReader = Callable[[Connection, Repo, str], str]
"""A reader handles what follows a position, and returns the new position."""


def read_due(database: Database, repos: Iterable[Repo], feed: Feed, interval: timedelta, read: FeedReader) -> bool:
    """Read the feed of each repository whose time has come, and return whether there was one."""
    with database.transaction() as connection:
        due = cursors.due(connection, feed, repos)
    for repo in due:
        _advance(database, repo, feed, interval, read)
    return bool(due)


def _advance(database: Database, repo: Repo, feed: Feed, interval: timedelta, read: FeedReader) -> None:
    """Move the cursor in the same transaction as what was found, or not at all."""
    with database.transaction() as connection:
        if not locks.try_acquire(connection, Lock.CURSOR, feed, repo.name):
            return
        # This commits before the reading, so that a webhook can make the feed due again meanwhile without waiting.
        with database.transaction() as separate:
            before = cursors.reschedule(separate, repo.name, feed, interval)
        try:
            with connection.transaction():
                after = Cursor(position=read(connection, repo, before.position), error="")
        except RateLimitError:
            return
        except Exception as error:
            after = Cursor(position=before.position, error=storable(cause(error)))
            if after != before:
                warn(f"{repo.name}: cannot read its {feed}", error)
        cursors.save(connection, repo.name, feed, after)
