"""Compares the tip with an older anchor now and then, to catch slowdowns that passed one small commit at a time."""

from collections.abc import Callable
from datetime import timedelta

from vkfarm.model.run import Priority, Request
from vkfarm.store import runs
from vkfarm.store.database import Connection, Database
from vkfarm.store.history import main_branch
from vkfarm_coordinator.history.lock import take_turn

REACH = timedelta(days=30)

_DUE = """
    SELECT name, CASE WHEN stage = 'planned' AND NOT EXISTS (
                          SELECT FROM jobs WHERE run = last.id AND state IN ('abandoned', 'cancelled'))
                      THEN request ->> 'commit' END AS checked
    FROM repos LEFT JOIN LATERAL (
        SELECT id, request, runs.created_at, stage FROM creep_checks JOIN runs ON id = run WHERE repo = name
        ORDER BY id DESC LIMIT 1) AS last ON true
    WHERE coalesce(last.created_at, repos.created_at) <= now() - %s
      AND coalesce(last.stage NOT IN ('planning', 'waiting'), true)
      AND EXISTS (SELECT FROM runs JOIN jobs ON run = runs.id WHERE repo = name AND state = 'done')"""

_ANCHOR = """
    SELECT coalesce(
        greatest((SELECT max(head) FROM regressions WHERE repo = %(repo)s AND state = 'accepted'),
                 (SELECT max(position) FROM acceptances JOIN main_commits USING (repo, commit) WHERE repo = %(repo)s)),
        (SELECT position FROM main_commits JOIN commits ON hash = commit
         WHERE repo = %(repo)s AND committed_at <= now() - %(reach)s ORDER BY position DESC LIMIT 1),
        0) AS position"""


class Creep:
    def __init__(self, database: Database, period: timedelta, posted: Callable[[], None]) -> None:
        self._database, self._period, self._posted = database, period, posted

    def step(self) -> bool:
        with self._database.transaction() as connection:
            take_turn(connection)
            for repo in connection.execute(_DUE, [self._period]).fetchall():
                request = _request(connection, repo["name"])
                if request and request.commit != repo["checked"]:
                    run = runs.create(connection, request, Priority.BACKGROUND)
                    connection.execute("INSERT INTO creep_checks VALUES (%s)", [run])
        self._posted()
        return False


def _request(connection: Connection, repo: str) -> Request | None:
    """None while the tip's own run, against its first parent, says all that there is to say."""
    (anchor,) = connection.execute(_ANCHOR, {"repo": repo, "reach": REACH})
    base, head = anchor["position"], main_branch.tip(connection, repo)
    if head - base < 2:
        return None
    commits = main_branch.commits(connection, repo, [base, head])
    return Request(repo=repo, commit=commits[head].hash, base=commits[base].hash)
