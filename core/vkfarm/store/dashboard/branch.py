"""These queries tell how far along the main branch the farm has got."""

from dataclasses import dataclass

from vkfarm.model.result import Result
from vkfarm.model.run import Origin
from vkfarm.store.database import Connection
from vkfarm.store.fragments import IN_REPO, IS_DEFAULT, VERDICTS
from vkfarm.store.history.main_branch import HISTORIC
from vkfarm.store.results import COLUMNS, result_from

RECENT = 30
"""This many commits at the tip count as the present."""


@dataclass(frozen=True)
class BranchRun:
    id: int
    position: int
    commit: str


@dataclass(frozen=True)
class UndecidedCommit:
    lineage: str
    position: int
    commit: str


def newest_runs(connection: Connection, repo: str, most: int = RECENT, *, whole: bool = False) -> list[BranchRun]:
    """Return the runs of the newest main-branch commits that have results, or only those of the `whole` suite."""
    rows = connection.execute(
        f"""SELECT position, commit, unnest(ids) AS id FROM (
                SELECT position, commit, ids FROM main_commits m, LATERAL (
                    SELECT array_agg(id ORDER BY id DESC) AS ids FROM runs
                    WHERE head = m.commit AND runs.repo = m.repo AND {HISTORIC}
                      AND (NOT %s OR request #> '{{selection,only,0}}' IS NULL)
                      AND (SELECT true FROM results WHERE run = runs.id LIMIT 1)) AS found
                WHERE repo = %s AND ids IS NOT NULL ORDER BY position DESC LIMIT %s) AS measured""",
        [whole, repo, most],
    )
    return [BranchRun(**row) for row in rows]


def reached(connection: Connection, runs: list[BranchRun]) -> dict[str, tuple[int | None, Origin]]:
    """Return, for each pool of the fleet or of these runs, the newest position at which it has finished one.

    A run of which the pool could run nothing does not count; nor does a part of the suite, where others have it whole.
    """
    rows = connection.execute(
        """WITH asked AS (
               SELECT run, pool, position, source,
                      (SELECT request #> '{selection,only,0}' FROM runs WHERE id = newest.run) IS NULL AS whole
               FROM unnest(%(runs)s::bigint[], %(positions)s::int[]) AS newest (run, position)
               JOIN run_pools USING (run)
           ), answered AS (
               SELECT pool, max(position) AS position, min(source) AS source FROM asked
               WHERE (whole OR pool NOT IN (SELECT pool FROM asked WHERE whole))
                 AND (SELECT true FROM jobs WHERE (jobs.run, jobs.pool) = (asked.run, asked.pool)
                        AND state <> 'done' LIMIT 1) IS NULL
                 AND (SELECT true FROM results WHERE (results.run, results.pool) = (asked.run, asked.pool)
                        AND verdict <> ALL(%(absent)s) LIMIT 1)
               GROUP BY pool)
           SELECT key, position, coalesce(source, 'fleet') AS source FROM pools LEFT JOIN answered ON pool = key
           WHERE retired_at IS NULL AND (position IS NOT NULL OR key IN (SELECT pool FROM devices))""",
        _parameters(runs),
    )
    return {row["key"]: (row["position"], row["source"]) for row in rows}


def undecided(connection: Connection, runs: list[BranchRun]) -> list[UndecidedCommit]:
    """Return the commits of these runs at which a default benchmark is `undecided` on a lineage, newest first.

    That is settled by any of them that decides the benchmark across the same commits, or removes it, and a check for
    creep also by a later one. As for regressions, only a run against an earlier commit of the main branch counts.
    """
    rows = connection.execute(
        f"""SELECT DISTINCT line AS lineage, position, commit FROM (
               SELECT line, newest.position, newest.commit, verdict, base, creep,
                      bool_or(creep AND verdict <> %(undecided)s) OVER since AS checked_again,
                      min(CASE verdict WHEN %(undecided)s THEN NULL WHEN %(removed)s THEN -1 ELSE base END)
                          OVER since AS settled_after
               FROM (SELECT newest.*, m.position AS base, run IN (SELECT run FROM creep_checks) AS creep
                     FROM unnest(%(runs)s::bigint[], %(positions)s::int[], %(commits)s::text[])
                          AS newest (run, position, commit)
                     JOIN runs ON id = run JOIN main_commits m ON (m.repo, m.commit) = (runs.repo, runs.base)
                     WHERE m.position < newest.position) AS newest
               JOIN results USING (run) JOIN lines USING (pool)
               WHERE (verdict = ANY(%(decided)s) OR verdict IN (%(undecided)s, %(removed)s))
                 AND {IS_DEFAULT}
               WINDOW since AS (PARTITION BY line, benchmark ORDER BY newest.position DESC)) AS said
           WHERE verdict = %(undecided)s AND coalesce(settled_after > base, true) AND NOT (creep AND checked_again)
           ORDER BY position DESC""",
        _parameters(runs),
    )
    return [UndecidedCommit(**row) for row in rows]


def latest_remarkable(connection: Connection, runs: list[BranchRun]) -> list[tuple[str, Result]]:
    """Return each lineage's results at the newest commit that it has run, but for those that are plainly sound."""
    rows = connection.execute(
        f"""WITH newest AS (
                SELECT run, pool, line, rank() OVER (PARTITION BY line ORDER BY position DESC) AS age
                FROM unnest(%(runs)s::bigint[], %(positions)s::int[]) AS newest (run, position)
                JOIN run_pools USING (run) JOIN lines USING (pool)
                WHERE (SELECT true FROM results r WHERE (r.run, r.pool) = (newest.run, run_pools.pool) LIMIT 1))
            SELECT * FROM (
                SELECT DISTINCT ON (line, benchmark) line, {COLUMNS} FROM newest JOIN results USING (run, pool)
                WHERE age = 1 ORDER BY line, benchmark, run DESC) AS latest
            WHERE verdict = ANY(%(problems)s) OR coverage_lost OR gaps <> '[]' OR conditions ? 'last_verdict'""",
        _parameters(runs),
    )
    return [(row["line"], result_from(row)) for row in rows]


def benchmarks(connection: Connection, runs: list[BranchRun]) -> list[str]:
    rows = connection.execute("SELECT DISTINCT benchmark FROM results WHERE run = ANY(%(runs)s)", _parameters(runs))
    return [row["benchmark"] for row in rows]


def unfinished(connection: Connection, repo: str, most: int) -> list[int]:
    """Return the runs that are being planned, are searching or have jobs left, the most urgent first."""
    rows = connection.execute(
        f"""SELECT id FROM runs WHERE {IN_REPO} AND id = ANY(ARRAY(
               SELECT id FROM runs WHERE stage IN ('planning', 'waiting')
               UNION SELECT id FROM runs WHERE stage = 'searching'
               UNION SELECT run FROM jobs WHERE state = 'queued' UNION SELECT run FROM jobs WHERE state = 'running'))
           ORDER BY priority, id DESC LIMIT %(most)s""",
        {"repo": repo, "most": most},
    )
    return [row["id"] for row in rows]


def _parameters(runs: list[BranchRun]) -> dict[str, object]:
    return {
        **VERDICTS,
        "runs": [run.id for run in runs],
        "positions": [run.position for run in runs],
        "commits": [run.commit for run in runs],
    }
