"""How far each repository's main branch, pull requests and comments have been read."""

import logging
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Literal

from vkfarm.errors import VkfarmError
from vkfarm.model.repo import Repo
from vkfarm.store.database import Connection, Database, storable
from vkfarm_coordinator.forge.github.errors import RateLimitError, cause
from vkfarm_coordinator.forge.locks import try_lock

log = logging.getLogger(__name__)

Source = Literal["branch", "pulls", "comments"]
Reader = Callable[[Connection, Repo, str], str]
"""Reads on from a position, and gives the new one."""


def hurry(connection: Connection, repo: str, source: Source) -> None:
    connection.execute(
        "INSERT INTO cursors (repo, source) VALUES (%s, %s) ON CONFLICT (repo, source) DO UPDATE SET due = now()",
        [repo, source],
    )


def due(connection: Connection, source: Source, repos: Iterable[Repo]) -> list[Repo]:
    rows = connection.execute("SELECT repo FROM cursors WHERE source = %s AND due > now()", [source])
    resting = {row["repo"] for row in rows}
    return [repo for repo in repos if repo.name not in resting]


def advance(database: Database, repo: Repo, source: Source, interval: timedelta, read: Reader) -> None:
    """The position moves in the same transaction as what was found, or not at all."""
    key = {"repo": repo.name, "source": source}
    row = "repo = %(repo)s AND source = %(source)s"
    with database.transaction() as connection:
        if not try_lock(connection, f"{source} {repo.name}"):
            return
        # Committed before the reading, so that a webhook can make it due again meanwhile without waiting.
        with database.transaction() as own:
            (cursor,) = own.execute(
                """INSERT INTO cursors (repo, source, due) VALUES (%(repo)s, %(source)s, now() + %(interval)s)
                   ON CONFLICT (repo, source) DO UPDATE SET due = excluded.due RETURNING position, error""",
                {**key, "interval": interval},
            )
        position, fault = cursor["position"], ""
        try:
            with connection.transaction():
                position = read(connection, repo, position)
        except RateLimitError:
            return
        except Exception as error:
            if (fault := storable(cause(error))) != cursor["error"]:
                log.warning(
                    "%s: cannot read its %s: %s", *key.values(), fault, exc_info=not isinstance(error, VkfarmError)
                )
        connection.execute(
            f"UPDATE cursors SET position = %(position)s, error = %(error)s WHERE {row}",
            {**key, "position": position, "error": fault},
        )
