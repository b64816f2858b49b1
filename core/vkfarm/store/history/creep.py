"""These queries schedule the checks for creep."""

from datetime import timedelta

from vkfarm.store.database import Connection
from vkfarm.store.fragments import REFUSED_FOR_GOOD

_DUE = f"""
    SELECT name, CASE WHEN {REFUSED_FOR_GOOD} OR stage = 'planned' AND NOT EXISTS (
                          SELECT FROM jobs WHERE run = last.id AND state IN ('abandoned', 'cancelled'))
                      THEN request ->> 'commit' END AS checked
    FROM repos LEFT JOIN LATERAL (
        SELECT id, request, runs.created_at, stage, error_code FROM creep_checks JOIN runs ON id = run
        WHERE repo = name ORDER BY id DESC LIMIT 1) AS last ON true
    WHERE removed_at IS NULL AND coalesce(last.created_at, repos.created_at) <= now() - %s
      AND coalesce(last.stage NOT IN ('planning', 'waiting'), true)
      AND EXISTS (SELECT FROM runs JOIN jobs ON run = runs.id WHERE repo = name AND state = 'done')"""

_ANCHOR = """
    SELECT coalesce(
        greatest((SELECT max(head) FROM regressions WHERE repo = %(repo)s AND state = 'accepted'),
                 (SELECT max(position) FROM acceptances JOIN main_commits USING (repo, commit) WHERE repo = %(repo)s)),
        (SELECT position FROM main_commits JOIN commits ON hash = commit
         WHERE repo = %(repo)s AND committed_at <= now() - %(reach)s ORDER BY position DESC LIMIT 1),
        0) AS position"""


def due(connection: Connection, period: timedelta) -> dict[str, str | None]:
    """Return the repositories whose check is due, each with the commit that its last check settled, if it did."""
    return {row["name"]: row["checked"] for row in connection.execute(_DUE, [period])}


def anchor(connection: Connection, repo: str, reach: timedelta) -> int:
    """Return the position to compare with: the last accepted regression, or else the newest commit of this age."""
    (row,) = connection.execute(_ANCHOR, {"repo": repo, "reach": reach})
    return int(row["position"])


def add_check(connection: Connection, run: int) -> None:
    connection.execute("INSERT INTO creep_checks VALUES (%s)", [run])
