"""A gap is a stretch of the main branch that no comparison covers, though a later commit has been run.

It counts if it follows an open regression, which it may fix, or a recent run of the whole suite, or the last
one before those.
"""

from dataclasses import dataclass

from vkfarm.model.run import Priority, Request, Selection
from vkfarm.store.database import Connection
from vkfarm.store.fragments import REFUSED_FOR_GOOD
from vkfarm.store.history.main_branch import HISTORIC

_WHOLE = """'{"only": [], "devices": []}'::jsonb"""
_FILTERS = "(runs.request -> 'selection') - '{all,engine,cache}'::text[]"

_LIVE_POOLS = "(SELECT pool FROM devices JOIN pools ON pools.key = pool WHERE retired_at IS NULL)"
_LATELY = "greatest(now() - interval '30 days', (SELECT applied_at FROM migrations WHERE number = 16))"
"""Gaps were left open before this migration, and an upgrade does not set off runs of them all."""

_AFTER_REGRESSIONS = f"""
    SELECT runs.repo, regressions.head AS since, CASE kind WHEN 'compare' THEN {_FILTERS} ELSE {_WHOLE} END AS filters
    FROM regressions JOIN runs ON id = run WHERE state = 'open' AND line IN {_LIVE_POOLS}"""


def _whole_runs(among: str) -> str:
    """Return the query for the positions of those runs of a row of `repos` that took the whole suite."""
    return f"""
        SELECT position FROM (SELECT * FROM runs WHERE repo = repos.name AND {among}) AS runs, LATERAL (
            SELECT position FROM main_commits WHERE (repo, commit) = (runs.repo, runs.head) OFFSET 0) AS m
        WHERE {HISTORIC} AND stage = 'planned' AND source = 'fleet' AND {_FILTERS} = {_WHOLE}
          AND (SELECT true FROM run_pools WHERE run = id AND pool IN {_LIVE_POOLS} LIMIT 1)"""


_AFTER_RECENT_RUNS = f"""
    SELECT name AS repo, position AS since, {_WHOLE} AS filters FROM repos, LATERAL (
        {_whole_runs(f"created_at > {_LATELY}")}
        UNION ALL ({_whole_runs(f"created_at <= {_LATELY} ORDER BY created_at DESC LIMIT 500")}
                   ORDER BY created_at DESC LIMIT 1)) AS recent"""


def _gaps(starts: str) -> str:
    """Return the query for the gaps that follow these starts.

    A check for creep closes none: it cannot tell a gain after a regression from one before it. Nor does a run without
    a base, such as a ranking, though it makes its commit look measured.
    """
    return f"""
        WITH open AS (SELECT repo, filters, min(since) AS since FROM ({starts}) AS starts
                      WHERE coalesce(repo = %(repo)s, true) GROUP BY 1, 2)
        SELECT open.repo, filters, gap,
               (SELECT commit FROM main_commits WHERE (repo, position) = (open.repo, lower(gap))) AS base,
               (SELECT commit FROM main_commits WHERE (repo, position) = (open.repo, upper(gap))) AS head
        FROM open CROSS JOIN LATERAL (
            SELECT int4multirange(int4range(since, coalesce(max(h.position), since)))
                   - coalesce(range_agg(int4range(base, h.position)) FILTER (WHERE base < h.position), '{{}}') AS gaps
            FROM main_commits h, LATERAL (
                SELECT (SELECT position FROM main_commits WHERE (repo, commit) = (runs.repo, runs.base)) AS base
                FROM runs WHERE (repo, head) = (h.repo, h.commit) AND {HISTORIC} AND stage = 'planned'
                  AND source = 'fleet' AND {_FILTERS} IN (filters, {_WHOLE})
                  AND NOT EXISTS (SELECT FROM creep_checks WHERE run = id) OFFSET 0) AS found
            WHERE h.repo = open.repo AND since < h.position) AS compared
        CROSS JOIN unnest(gaps) AS gap"""


# A run that is being planned has no commits yet, and may be the one that closes a gap.
_OLDEST_GAPS = f"""
    SELECT DISTINCT ON (repo) * FROM ({_gaps(f"{_AFTER_REGRESSIONS} UNION ALL {_AFTER_RECENT_RUNS}")}) AS gaps
    WHERE NOT EXISTS (SELECT FROM runs WHERE repo = gaps.repo AND stage IN ('planning', 'waiting'))
      AND head NOT IN (SELECT coalesce(runs.head, request ->> 'commit', '') FROM runs
                       WHERE stage IN ('refused', 'cancelled') AND created_at > now() - interval '1 day')
      AND (repo, base, head) NOT IN (
          SELECT repo, request ->> 'base', request ->> 'commit' FROM runs
          WHERE {REFUSED_FOR_GOOD} AND priority = {Priority.BACKGROUND:d} AND request ->> 'base' IS NOT NULL
            AND parent IS NULL AND repo IS NOT NULL)
      AND repo IN (SELECT name FROM repos WHERE removed_at IS NULL)
    ORDER BY repo, gap, filters = {_WHOLE} DESC"""


_UNANSWERED = f"""
    SELECT line, upper(gap) - lower(gap) AS count,
           (SELECT commit FROM main_commits WHERE (repo, position) = (%(repo)s, lower(gap))) AS base,
           (SELECT commit FROM main_commits WHERE (repo, position) = (%(repo)s, upper(gap))) AS head
    FROM (SELECT line, range_agg(span) FILTER (WHERE owes)
                       - coalesce(range_agg(span) FILTER (WHERE owes IS NULL), '{{}}') AS gaps
          FROM main_commits h, LATERAL (
              SELECT pool, int4range(b.position, h.position) AS span,
                     (SELECT true FROM jobs WHERE (jobs.run, jobs.pool) = (runs.id, run_pools.pool)
                        AND state <> 'done' LIMIT 1) AS owes
              FROM runs JOIN main_commits b ON (b.repo, b.commit) = (runs.repo, runs.base) JOIN run_pools ON run = id
              WHERE (runs.repo, runs.head) = (h.repo, h.commit) AND b.position < h.position AND {HISTORIC}
                AND stage = 'planned' AND request #> '{{selection,only,0}}' IS NULL
                AND NOT EXISTS (SELECT FROM creep_checks WHERE run = id) OFFSET 0) AS asked
          JOIN lines USING (pool)
          WHERE h.repo = %(repo)s AND h.position >= %(since)s GROUP BY line) AS found, unnest(gaps) AS gap
    ORDER BY gap DESC"""


@dataclass(frozen=True)
class SkippedCommits:
    """The commits after `base`, up to `head`, have not been compared with anything."""

    base: str
    head: str
    count: int


def skipped_commits(connection: Connection, repo: str) -> list[SkippedCommits]:
    """Return the recent gaps in the runs of the whole suite, newest first."""
    rows = connection.execute(
        f"""SELECT base, head, upper(gap) - lower(gap) AS count FROM ({_gaps(_AFTER_RECENT_RUNS)}) AS gaps
            ORDER BY gap DESC""",
        {"repo": repo},
        prepare=False,
    )
    return [SkippedCommits(**row) for row in rows]


def unanswered_commits(connection: Connection, repo: str, since: int) -> list[tuple[str, SkippedCommits]]:
    """Return each lineage's stretches, from this position on, whose comparison it has not finished, newest first."""
    rows = connection.execute(_UNANSWERED, {"repo": repo, "since": since}, prepare=False)
    return [(row.pop("line"), SkippedCommits(**row)) for row in rows]


def oldest(connection: Connection) -> list[Request]:
    """Return, for each repository that has a gap, the comparison that spans its oldest one."""
    return [
        Request(repo=gap["repo"], commit=gap["head"], base=gap["base"], selection=Selection(**gap["filters"]))
        for gap in connection.execute(_OLDEST_GAPS, {"repo": None}, prepare=False)
    ]
