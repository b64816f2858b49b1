"""These queries keep the main branch's first parents, in git's order."""

from collections.abc import Sequence

from vkfarm.git.repository import Commit
from vkfarm.store import repos
from vkfarm.store.database import Connection

HISTORIC = "runs.kind IN ('compare', 'bench') AND runs.parent IS NULL AND runs.request #>> '{selection,cache}' IS NULL"
"""This selects the runs that describe a commit as it is: not the steps of a search, nor trials of a cache mode."""


def hashes(connection: Connection, repo: str) -> list[str]:
    rows = connection.execute("SELECT commit FROM main_commits WHERE repo = %s ORDER BY position", [repo])
    return [row["commit"] for row in rows]


def tip(connection: Connection, repo: str) -> int:
    """Return the newest position, or -1 before the first fetch."""
    (row,) = connection.execute("SELECT coalesce(max(position), -1) AS tip FROM main_commits WHERE repo = %s", [repo])
    return int(row["tip"])


def commits(connection: Connection, repo: str, positions: Sequence[int]) -> dict[int, Commit]:
    rows = connection.execute(
        """SELECT position, commits.* FROM main_commits JOIN commits ON hash = commit
           WHERE repo = %s AND position = ANY(%s)""",
        [repo, list(positions)],
    )
    return {row["position"]: repos.commit_from(row) for row in rows}


def rewrite(connection: Connection, repo: str, kept: int, added: Sequence[Commit]) -> None:
    """Keep the first `kept` commits, and let `added` follow them, oldest first."""
    names = {"repo": repo, "kept": kept, "added": [commit.hash for commit in added]}
    if connection.execute("DELETE FROM main_commits WHERE repo = %(repo)s AND position >= %(kept)s", names).rowcount:
        connection.execute(
            """WITH lost AS (DELETE FROM regressions WHERE repo = %(repo)s AND head >= %(kept)s RETURNING run, pool)
               INSERT INTO untraced SELECT run, pool FROM lost
               UNION SELECT run, pool FROM regressions WHERE repo = %(repo)s AND fixed >= %(kept)s""",
            names,
        )
    repos.add_commits(connection, added)
    connection.execute(
        """INSERT INTO main_commits SELECT %(repo)s, %(kept)s + number - 1, commit
           FROM unnest(%(added)s::text[]) WITH ORDINALITY AS added (commit, number)""",
        names,
    )
    connection.execute(
        """INSERT INTO untraced SELECT run, pool FROM runs JOIN run_pools ON run = id
           WHERE repo = %(repo)s AND head = ANY(%(added)s)""",
        names,
    )


def position_of(connection: Connection, repo: str, prefix: str) -> int | None:
    """Return the position of a commit whose hash starts with the prefix."""
    row = connection.execute(
        """SELECT position FROM main_commits WHERE repo = %(repo)s
             AND commit >= %(prefix)s AND commit < %(prefix)s || 'g' AND starts_with(commit, %(prefix)s)""",
        {"repo": repo, "prefix": prefix},
    ).fetchone()
    return row["position"] if row else None
