"""A gap is a stretch of the main branch that no comparison covers, though a later commit has been run.

It counts if it follows an open regression, which it may fix, or a recent run of the whole suite.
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

# A check for creep closes none: it cannot tell a gain after a regression from one before it.
_GAPS = f"""
    WITH starts AS (
        SELECT runs.repo, regressions.head AS since,
               CASE kind WHEN 'compare' THEN {_FILTERS} ELSE {_WHOLE} END AS filters
        FROM regressions JOIN runs ON id = run WHERE state = 'open' AND line IN {_LIVE_POOLS}
        UNION ALL SELECT runs.repo, position, {_WHOLE}
        FROM runs JOIN main_commits m ON (m.repo, m.commit) = (runs.repo, runs.head)
        WHERE runs.created_at > {_LATELY} AND {HISTORIC} AND stage = 'planned' AND source = 'fleet'
          AND {_FILTERS} = {_WHOLE} AND (SELECT true FROM run_pools WHERE run = id AND pool IN {_LIVE_POOLS} LIMIT 1)
    ), open AS (SELECT repo, filters, min(since) AS since FROM starts
                WHERE coalesce(repo = %(repo)s, true) GROUP BY 1, 2)
    SELECT open.repo, filters, gap, base.commit AS base, head.commit AS head
    FROM open CROSS JOIN LATERAL (
        SELECT int4multirange(int4range(since, coalesce(max(h.position), since)))
               - range_agg(int4range(b.position, h.position)) AS gaps
        FROM runs JOIN main_commits h ON (h.repo, h.commit) = (runs.repo, runs.head)
                  JOIN main_commits b ON (b.repo, b.commit) = (runs.repo, runs.base)
        WHERE runs.repo = open.repo AND {HISTORIC} AND stage = 'planned' AND source = 'fleet'
          AND since < h.position AND b.position < h.position AND {_FILTERS} IN (filters, {_WHOLE})
          AND id NOT IN (SELECT run FROM creep_checks)) AS compared
    CROSS JOIN unnest(gaps) AS gap
    JOIN main_commits base ON (base.repo, base.position) = (open.repo, lower(gap))
    JOIN main_commits head ON (head.repo, head.position) = (open.repo, upper(gap))"""

# A run that is being planned has no commits yet, and may be the one that closes a gap.
_OLDEST_GAPS = f"""
    SELECT DISTINCT ON (repo) * FROM ({_GAPS}) AS gaps
    WHERE NOT EXISTS (SELECT FROM runs WHERE repo = gaps.repo AND stage IN ('planning', 'waiting'))
      AND head NOT IN (SELECT coalesce(runs.head, request ->> 'commit', '') FROM runs
                       WHERE stage IN ('refused', 'cancelled') AND created_at > now() - interval '1 day')
      AND (repo, base, head) NOT IN (
          SELECT repo, request ->> 'base', request ->> 'commit' FROM runs
          WHERE {REFUSED_FOR_GOOD} AND priority = {Priority.BACKGROUND:d} AND request ->> 'base' IS NOT NULL
            AND parent IS NULL AND repo IS NOT NULL)
      AND repo IN (SELECT name FROM repos WHERE removed_at IS NULL)
    ORDER BY repo, gap, filters = {_WHOLE} DESC"""


@dataclass(frozen=True)
class SkippedCommits:
    """The commits after `base`, up to `head`, have not been compared with anything."""

    base: str
    head: str
    count: int


def skipped_commits(connection: Connection, repo: str) -> list[SkippedCommits]:
    """Return the gaps in the runs of the whole suite, newest first."""
    rows = connection.execute(
        f"""SELECT base, head, upper(gap) - lower(gap) AS count FROM ({_GAPS}) AS gaps
            WHERE filters = {_WHOLE} ORDER BY gap DESC""",
        {"repo": repo},
        prepare=False,
    )
    return [SkippedCommits(**row) for row in rows]


def oldest(connection: Connection) -> list[Request]:
    """Return, for each repository that has a gap, the comparison that spans its oldest one."""
    return [
        Request(repo=gap["repo"], commit=gap["head"], base=gap["base"], selection=Selection(**gap["filters"]))
        for gap in connection.execute(_OLDEST_GAPS, {"repo": None}, prepare=False)
    ]
