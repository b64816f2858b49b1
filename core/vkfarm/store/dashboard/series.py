"""This query reads one benchmark's times along the main branch."""

from dataclasses import dataclass, replace

from psycopg.rows import DictRow, class_row

from vkfarm.model.result import Verdict
from vkfarm.model.run import Origin
from vkfarm.store.dashboard.timings import TIME
from vkfarm.store.database import Connection
from vkfarm.store.fragments import STEPS, VERDICTS
from vkfarm.store.history.main_branch import HISTORIC


@dataclass(frozen=True)
class Point:
    position: int
    pool: str
    lineage: str
    source: Origin
    run: int
    verdict: str
    time: float | None
    change: float | None
    engine: str | None
    compiler: str
    base: int | None
    base_time: float | None
    plan: str | None
    base_plan: str | None
    paired: bool
    explained: bool = False
    """Its run spans several commits, and a bisection has found which of them are to blame."""
    culprit: bool = False
    """A bisection blames this commit for a change that was found against `base`."""


# Of a commit's runs, one that found a regression speaks for it; or else the one against its nearest ancestor, and the
# last to have decided. A run over several commits raises no flag for what a narrower one has already explained.
_POINTS = f"""
    SELECT DISTINCT ON (results.pool, m.position) m.position, results.pool, line AS lineage,
           run_pools.source, runs.id AS run,
           CASE WHEN b.position < m.position - 1 AND result IS NULL AND (results.verdict = %(slower)s
                     OR results.verdict = %(faster)s AND runs.id IN (SELECT run FROM creep_checks))
                THEN 'timed' ELSE results.verdict END AS verdict,
           CASE WHEN kind = 'compare' THEN change END AS change,
           {TIME} AS time, engine, compiler, b.position AS base, base_us AS base_time, head_plan AS plan, base_plan,
           conditions ->> 'pairing' IS DISTINCT FROM 'unpaired' AS paired
    FROM main_commits m
    CROSS JOIN LATERAL (SELECT * FROM runs WHERE head = m.commit AND repo = m.repo AND {HISTORIC} OFFSET 0) AS runs
    LEFT JOIN LATERAL (SELECT position FROM main_commits WHERE (repo, commit) = (m.repo, runs.base)
                         AND position < m.position OFFSET 0) AS b ON true
    CROSS JOIN LATERAL (SELECT * FROM run_pools WHERE run = runs.id OFFSET 0) AS run_pools
    CROSS JOIN LATERAL (SELECT * FROM results
                        WHERE (run, pool, benchmark) = (runs.id, run_pools.pool, %(benchmark)s) OFFSET 0) AS results
    JOIN lines ON lines.pool = results.pool
    LEFT JOIN (SELECT result FROM regressions WHERE repo = %(repo)s AND benchmark = %(benchmark)s) AS flagged
        ON result = results.id
    WHERE m.repo = %(repo)s AND m.position >= %(start)s AND m.position < %(stop)s
      AND (runs.base IS NULL OR b.position IS NOT NULL)
      AND ({TIME} IS NOT NULL OR verdict = ANY(%(faults)s))
    ORDER BY results.pool, m.position, result IS NULL, results.verdict = %(unchanged)s,
             b.position DESC NULLS LAST, results.verdict = %(undecided)s, runs.id DESC"""

_CULPRITS = f"""
    SELECT pool, run, head, jsonb_agg(step ORDER BY position) AS steps, bool_or(has_remainder) AS has_remainder
    FROM regressions, LATERAL {STEPS} AS step
    WHERE repo = %(repo)s AND benchmark = %(benchmark)s AND head >= %(start)s AND head < %(stop)s
      AND finding = 'culprit' GROUP BY pool, run, head"""


def points(connection: Connection, repo: str, benchmark: str, window: range) -> list[Point]:
    """Return the points by pool, then position. A commit without a run has the time that it had as another's base."""
    names = {**VERDICTS, "repo": repo, "benchmark": benchmark, "start": window.start, "stop": window.stop}
    with connection.cursor(row_factory=class_row(Point)) as cursor:
        found = {(point.pool, point.position): point for point in cursor.execute(_POINTS, names)}
    for point in list(found.values()):
        if (
            point.base is not None
            and point.base in window
            and point.base_time
            and (point.pool, point.base) not in found
        ):
            base = replace(point, position=point.base, verdict="base", time=point.base_time, change=None, base=None)
            found[point.pool, point.base] = replace(base, plan=point.base_plan)
    _blame_culprits(found, connection.execute(_CULPRITS, names).fetchall())
    return [found[key] for key in sorted(found) if key[1] in window]


def _blame_culprits(found: dict[tuple[str, int], Point], ranges: list[DictRow]) -> None:
    """Move the flag of each bisected range from its last commit to its culprits."""
    for row in ranges:
        pool = row["pool"]
        last = found.get((pool, row["head"]))
        if last is None or last.run != row["run"]:
            continue
        verdict = "timed" if last.verdict == Verdict.SLOWER else last.verdict
        found[pool, last.position] = last if row["has_remainder"] else replace(last, verdict=verdict, explained=True)
        base = last.base
        for step in row["steps"]:
            known = found.get((pool, step["position"]))
            if known and known.run != last.run and known.verdict != "base":
                base = known.position
                continue
            change = last.change if step["change"] is None and len(row["steps"]) == 1 else step["change"]
            culprit = replace(last, position=step["position"], base=base, change=change, culprit=True, plan=None)
            found[pool, culprit.position] = replace(culprit, time=last.time and (step["head_us"] or last.time))
            base = culprit.position


def has_results(connection: Connection, repo: str, benchmark: str) -> bool:
    """Return whether any run of the repository has measured the benchmark, or tried to."""
    query = """SELECT FROM pools, LATERAL (
                   SELECT FROM results JOIN runs ON runs.id = run
                   WHERE pool = key AND benchmark = %(benchmark)s AND verdict <> %(unchanged)s AND repo = %(repo)s
                   LIMIT 1) AS found LIMIT 1"""
    return bool(connection.execute(query, {**VERDICTS, "repo": repo, "benchmark": benchmark}).rowcount)
