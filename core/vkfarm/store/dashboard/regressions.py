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
from vkfarm.report.searches import BisectionOutcome
from vkfarm.store import reports, repos
from vkfarm.store.database import Connection
from vkfarm.store.fragments import VERDICTS
from vkfarm.store.history import main_branch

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
    bisection: int | None
    culprits: tuple[Commit, ...]
    regressions: tuple[RegressionRow, ...]


# Nobody can fix what is slow on a card that has left the farm.
_LISTED = """repo = %(repo)s AND (%(benchmark)s::text IS NULL OR benchmark = %(benchmark)s)
             AND line NOT IN (SELECT key FROM pools WHERE retired_at IS NOT NULL)"""

_INCIDENTS = f"""
    WITH listed AS NOT MATERIALIZED (SELECT * FROM regressions WHERE {_LISTED} AND state = %(state)s)
    SELECT listed.*, line AS lineage, source, coalesce(author || ': ' || reason, '') AS acceptance,
           CASE WHEN EXISTS (SELECT FROM first_measurements f WHERE f.run = listed.run AND previous IS NOT NULL)
                     THEN 'driver'
                WHEN base IS NULL THEN 'unknown' WHEN head = base + 1 THEN 'commit'
                WHEN verdict = %(slower)s AND listed.run IN (SELECT run FROM creep_checks) THEN 'creep'
                ELSE 'range' END AS cause
    FROM listed JOIN run_pools USING (run, pool)
    LEFT JOIN acceptances a ON (a.repo, a.commit) = (listed.repo, accepted_in)
    WHERE head IN (SELECT DISTINCT head FROM listed ORDER BY head DESC LIMIT %(most)s)
    ORDER BY head DESC, base DESC, change DESC NULLS FIRST, benchmark"""


def incidents(
    connection: Connection, repo: str, state: str, most: int | None, benchmark: str | None = None
) -> list[Incident]:
    """Return the incidents in this state of the newest `most` commits that have any."""
    names = {**VERDICTS, "repo": repo, "state": state, "most": most, "benchmark": benchmark}
    groups: dict[object, list[DictRow]] = defaultdict(list)
    for row in connection.execute(_INCIDENTS, names):
        groups[tuple(row[name] for name in ("head", "base", "cause", "fixed", "acceptance"))].append(row)
    firsts = [rows[0] for rows in groups.values()]
    positions = {row[name] for row in firsts for name in ("head", "base", "fixed") if row[name] is not None}
    commits = main_branch.commits(connection, repo, list(positions))
    return [_incident(connection, rows, commits) for rows in groups.values()]


def _incident(connection: Connection, rows: list[DictRow], commits: dict[int, Commit]) -> Incident:
    first = rows[0]
    bisection, culprits = _bisection(connection, rows) if first["cause"] in ("range", "creep") else (None, ())
    return Incident(
        cause=first["cause"],
        state=first["state"],
        position=first["head"],
        head=commits[first["head"]],
        base=commits.get(first["base"]),
        commits=0 if first["base"] is None else first["head"] - first["base"],
        fixed_in=commits.get(first["fixed"]),
        acceptance=first["acceptance"],
        bisection=bisection,
        culprits=culprits,
        regressions=tuple(RegressionRow(**{name: row[name] for name in RegressionRow.model_fields}) for row in rows),
    )


def _bisection(connection: Connection, regressions: list[DictRow]) -> tuple[int | None, tuple[Commit, ...]]:
    """Return the newest bisection of these regressions' runs, and the culprits that any has found for them."""
    rows = connection.execute(
        "SELECT id FROM runs WHERE parent = ANY(%s) AND kind = 'bisect' ORDER BY id",
        [[regression["run"] for regression in regressions]],
    )
    searches = [row["id"] for row in rows]
    found = reversed(reports.reports(connection, searches, results=False)) if searches else ()
    outcomes = [report.outcome for report in found if isinstance(report.outcome, BisectionOutcome)]
    ours = {(regression["benchmark"], regression["pool"]) for regression in regressions}
    blamed = {step.head for outcome in outcomes for step in outcome.steps if (step.benchmark, step.pool) in ours}
    culprits = dict.fromkeys(commit for outcome in outcomes for commit in outcome.culprits if commit in blamed)
    return max(searches, default=None), tuple(repos.commits(connection, list(culprits)))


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
