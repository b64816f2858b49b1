"""These queries gather the regressions on a main branch by the commit to blame."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from psycopg.rows import DictRow

from vkfarm.git.repository import Commit
from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.record import Record
from vkfarm.model.result import Verdict
from vkfarm.model.run import Origin
from vkfarm.store import repos
from vkfarm.store.database import Connection
from vkfarm.store.fragments import STEPS, VERDICTS
from vkfarm.store.history import main_branch
from vkfarm.store.history.acceptances import COVERING, OF_STEP

STATES = ("open", "accepted", "fixed")
Cause = Literal["commit", "range", "creep", "driver", "unknown"]


class RegressionRow(Record):
    benchmark: BenchmarkName
    lineage: str
    pool: str
    source: Origin
    run: int
    verdict: Verdict
    change: float | None
    culprits: tuple[str, ...]
    """A bisection blames these commits for it."""
    accepted_culprits: tuple[str, ...]
    is_explained: bool
    """The culprits account for all of it."""


class RegressionCount(Record):
    vendor: str
    state: str
    verdict: Verdict
    benchmarks: int
    worst: float | None


@dataclass(frozen=True)
class Incident:
    """An incident holds the regressions that share their cause and their state."""

    cause: Cause
    state: str
    position: int
    head: Commit
    base: Commit | None
    commits: int
    """This many commits lie after base, up to head."""
    fixed_in: Commit | None
    acceptance: str
    accepted_in: str | None
    bisection: int | None
    culprits: tuple[Commit, ...]
    regressions: tuple[RegressionRow, ...]

    def blamed_on(self, commit: str) -> list[RegressionRow]:
        """Return the regressions that the commit has yet to answer for. The head has what no culprit explains."""
        is_head = commit == self.head.hash
        return [
            row
            for row in self.regressions
            if commit in set(row.culprits) - set(row.accepted_culprits) or (is_head and not row.is_explained)
        ]


# Nobody can fix what is slow on a card that has left the farm.
_LISTED = """repo = %(repo)s AND (%(benchmark)s::text IS NULL OR benchmark = %(benchmark)s)
             AND line NOT IN (SELECT key FROM pools WHERE retired_at IS NOT NULL)"""

_INCIDENTS = f"""
    WITH listed AS NOT MATERIALIZED (SELECT * FROM regressions WHERE {_LISTED} AND state = %(state)s)
    SELECT regressions.*, line AS lineage, source, coalesce(author || ': ' || reason, '') AS acceptance, bisected.*,
           (SELECT max(id) FROM runs WHERE parent = regressions.run AND kind = 'bisect') AS bisection,
           CASE WHEN EXISTS (SELECT FROM first_measurements f WHERE f.run = regressions.run
                             AND previous IS NOT NULL) THEN 'driver'
                WHEN base IS NULL THEN 'unknown' WHEN head = base + 1 THEN 'commit'
                WHEN verdict = %(slower)s AND regressions.run IN (SELECT run FROM creep_checks) THEN 'creep'
                ELSE 'range' END AS cause
    FROM listed regressions JOIN run_pools USING (run, pool) LEFT JOIN LATERAL {COVERING} AS covering ON true
    CROSS JOIN LATERAL (
        SELECT coalesce(array_agg(commit ORDER BY position) FILTER (WHERE finding = 'culprit'), '{{}}') AS culprits,
               coalesce(array_agg(commit) FILTER (WHERE finding = 'culprit' AND {OF_STEP} IS NOT NULL), '{{}}')
                   AS accepted_culprits,
               coalesce(bool_and(finding = 'culprit' AND has_remainder IS NOT TRUE), false) AS is_explained
        FROM {STEPS} AS step) AS bisected
    WHERE head IN (SELECT DISTINCT head FROM listed ORDER BY head DESC LIMIT %(most)s)
    ORDER BY head DESC, base DESC, change DESC NULLS FIRST, benchmark"""


def incidents(
    connection: Connection, repo: str, state: str, most: int | None, benchmark: str | None = None
) -> list[Incident]:
    """Return the incidents in this state of the newest `most` commits that have any."""
    names = {**VERDICTS, "repo": repo, "state": state, "most": most, "benchmark": benchmark}
    groups: dict[object, list[DictRow]] = defaultdict(list)
    for row in connection.execute(_INCIDENTS, names):
        groups[tuple(row[name] for name in ("head", "base", "cause", "fixed", "acceptance", "accepted_in"))].append(row)
    firsts = [rows[0] for rows in groups.values()]
    positions = {row[name] for row in firsts for name in ("head", "base", "fixed") if row[name] is not None}
    commits = main_branch.commits(connection, repo, list(positions))
    return [_incident(connection, rows, commits) for rows in groups.values()]


def _incident(connection: Connection, rows: list[DictRow], commits: dict[int, Commit]) -> Incident:
    first = rows[0]
    culprits = dict.fromkeys(culprit for row in rows for culprit in row["culprits"])
    return Incident(
        cause=first["cause"],
        state=first["state"],
        position=first["head"],
        head=commits[first["head"]],
        base=commits.get(first["base"]),
        commits=0 if first["base"] is None else first["head"] - first["base"],
        fixed_in=commits.get(first["fixed"]),
        acceptance=first["acceptance"],
        accepted_in=first["accepted_in"],
        bisection=max((row["bisection"] for row in rows if row["bisection"]), default=None),
        culprits=tuple(repos.commits(connection, list(culprits))) if culprits else (),
        regressions=tuple(RegressionRow(**{name: row[name] for name in RegressionRow.model_fields}) for row in rows),
    )


def tally(connection: Connection, repo: str) -> list[RegressionCount]:
    """Count the benchmarks that are not fixed, with their worst change, for each vendor, state and verdict."""
    rows = connection.execute(
        f"""SELECT vendor, state, verdict, count(DISTINCT benchmark) AS benchmarks, max(change) AS worst
            FROM regressions JOIN pools ON key = line WHERE {_LISTED} AND state IN ('open', 'accepted')
            GROUP BY 1, 2, 3 ORDER BY bool_and(software), 1, 2, 3 DESC""",
        {"repo": repo, "benchmark": None},
    )
    return [RegressionCount(**row) for row in rows]


def unfixed_on(connection: Connection, repo: str) -> dict[str, Origin]:
    """Return the pools that `tally` counts."""
    rows = connection.execute(
        f"""SELECT line, source FROM run_pools JOIN (
                SELECT DISTINCT ON (line) line, run, pool FROM regressions
                WHERE {_LISTED} AND state IN ('open', 'accepted')) AS unfixed USING (run, pool)""",
        {"repo": repo, "benchmark": None},
    )
    return {row["line"]: row["source"] for row in rows}


def sources(found: list[Incident]) -> dict[str, Origin]:
    return {regression.lineage: regression.source for incident in found for regression in incident.regressions}
