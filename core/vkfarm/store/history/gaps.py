"""A gap is a stretch of the main branch, after an open regression, that no comparison covers."""

from vkfarm.model.run import Priority, Request, Selection
from vkfarm.store.database import Connection
from vkfarm.store.fragments import REFUSED_FOR_GOOD
from vkfarm.store.history.main_branch import HISTORIC

_WHOLE = """'{"only": [], "devices": []}'::jsonb"""
_FILTERS = "(runs.request -> 'selection') - '{all,engine,cache}'::text[]"

# A run that is being planned has no commits yet, and may be the one that closes a gap.
# A check for creep closes none: it cannot tell a gain after a regression from one before it.
_OLDEST_GAPS = f"""
    WITH open AS (
        SELECT runs.repo, min(regressions.head) AS since,
               CASE kind WHEN 'compare' THEN {_FILTERS} ELSE {_WHOLE} END AS filters
        FROM regressions JOIN runs ON id = run
        WHERE state = 'open' AND line IN (SELECT pool FROM devices JOIN pools ON pools.key = pool
                                          WHERE retired_at IS NULL)
          AND NOT EXISTS (SELECT FROM runs WHERE repo = regressions.repo AND stage IN ('planning', 'waiting'))
        GROUP BY 1, 3)
    SELECT DISTINCT ON (open.repo) open.repo, filters, base.commit AS base, head.commit AS head
    FROM open CROSS JOIN LATERAL (
        SELECT int4multirange(int4range(since, coalesce(max(h.position), since)))
               - range_agg(int4range(b.position, h.position)) AS gaps
        FROM runs JOIN main_commits h ON (h.repo, h.commit) = (runs.repo, runs.head)
                  JOIN main_commits b ON (b.repo, b.commit) = (runs.repo, runs.base)
        WHERE runs.repo = open.repo AND {HISTORIC} AND stage = 'planned' AND source = 'fleet'
          AND since <= b.position AND b.position < h.position AND {_FILTERS} IN (filters, {_WHOLE})
          AND id NOT IN (SELECT run FROM creep_checks)) AS compared
    CROSS JOIN unnest(gaps) AS gap
    JOIN main_commits base ON (base.repo, base.position) = (open.repo, lower(gap))
    JOIN main_commits head ON (head.repo, head.position) = (open.repo, upper(gap))
    WHERE head.commit NOT IN (SELECT coalesce(runs.head, request ->> 'commit', '') FROM runs
                              WHERE stage IN ('refused', 'cancelled') AND created_at > now() - interval '1 day')
      AND (open.repo, base.commit, head.commit) NOT IN (
          SELECT repo, request ->> 'base', request ->> 'commit' FROM runs
          WHERE {REFUSED_FOR_GOOD} AND priority = {Priority.BACKGROUND:d} AND request ->> 'base' IS NOT NULL
            AND parent IS NULL AND repo IS NOT NULL)
      AND open.repo IN (SELECT name FROM repos WHERE removed_at IS NULL)
    ORDER BY open.repo, gap, filters = {_WHOLE} DESC"""


def oldest(connection: Connection) -> list[Request]:
    """Return, for each repository that has a gap, the comparison that spans its oldest one."""
    return [
        Request(repo=gap["repo"], commit=gap["head"], base=gap["base"], selection=Selection(**gap["filters"]))
        for gap in connection.execute(_OLDEST_GAPS, prepare=False)
    ]
