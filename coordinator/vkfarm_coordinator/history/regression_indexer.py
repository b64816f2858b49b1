"""Keeps the table of regressions in step with results, the main branch and acceptances."""

from psycopg.rows import DictRow

from vkfarm.model.benchmark import DEFAULT
from vkfarm.sources.harness.names import WHOLE
from vkfarm.store.database import Connection, Database
from vkfarm.store.history.main_branch import HISTORIC
from vkfarm_coordinator.history.lock import take_turn
from vkfarm_coordinator.history.regression import CommitResult, trace

BATCH = 2000
WHOLE_HARNESS = f"/{DEFAULT}/{WHOLE}"
"""Ends the name under which a harness fails as a whole. A time for any of its rows mends that."""


class RegressionIndexer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lines: list[DictRow] | None = None

    def step(self) -> bool:
        self._follow_lines()
        with self._database.transaction() as connection:
            if not connection.execute("SELECT FROM untraced LIMIT 1").rowcount:
                return False
            take_turn(connection)
            taken = connection.execute(
                "DELETE FROM untraced WHERE ctid = ANY(ARRAY(SELECT ctid FROM untraced LIMIT %s)) RETURNING run, pool",
                [BATCH],
            ).fetchall()
            news = {"runs": [row["run"] for row in taken], "pools": [row["pool"] for row in taken]}
            touched = connection.execute(_TOUCHED, news, prepare=False).fetchall()
            for series in touched:
                _retrace(connection, series)
            if touched or None in news["runs"]:
                connection.execute(_ACCEPT)
        return len(taken) == BATCH

    def _follow_lines(self) -> None:
        """When a pool retires in favour of another, or comes back, its regressions move with it."""
        with self._database.transaction() as connection:
            lines = connection.execute("SELECT * FROM lines WHERE pool <> line ORDER BY pool").fetchall()
            if lines != self._lines:
                connection.execute(
                    """INSERT INTO untraced SELECT DISTINCT run, pool FROM regressions JOIN lines USING (pool)
                       WHERE regressions.line <> lines.line"""
                )
        self._lines = lines


_TOUCHED = f"""
    SELECT *, ARRAY(SELECT pool FROM lines WHERE line = touched.line) AS pools FROM (
        SELECT DISTINCT runs.repo, line, name AS benchmark
        FROM (SELECT DISTINCT * FROM unnest(%(runs)s::bigint[], %(pools)s::text[]) AS news (run, pool)) AS news
        JOIN runs ON runs.id = run JOIN results USING (run, pool) JOIN lines USING (pool),
        unnest(ARRAY[benchmark, split_part(benchmark, '/', 1) || '{WHOLE_HARNESS}']) AS name
        WHERE {HISTORIC} AND runs.repo IS NOT NULL AND verdict <> 'unchanged'
          AND (name = benchmark AND verdict IN ('slower', 'wrong', 'failed', 'broken')
               OR EXISTS (SELECT FROM regressions r WHERE repo = runs.repo AND r.benchmark = name
                            AND (results.verdict <> 'unsupported' OR r.line = lines.line AND fixed IS NULL)))
    ) AS touched"""

_STEPS = f"""
    SELECT results.id AS result, pool, change, low, threshold, base_plan, head_plan, head_us IS NOT NULL AS timed,
           h.position AS head, CASE WHEN b.position < h.position THEN b.position END AS base, verdict
    FROM results JOIN runs ON runs.id = run
    JOIN main_commits h ON (h.repo, h.commit) = (runs.repo, runs.head)
    LEFT JOIN main_commits b ON (b.repo, b.commit) = (runs.repo, runs.base)
    WHERE pool = ANY(%(pools)s) AND verdict <> 'unchanged'
      AND (verdict <> 'unsupported' OR request #>> '{{selection,engine}}' IS NULL)
      AND (benchmark = %(benchmark)s OR %(whole)s AND starts_with(benchmark, %(kernel)s) AND head_us IS NOT NULL)
      AND runs.repo = %(repo)s AND {HISTORIC}"""

# A merge has the accepted commit as a parent. A squash or a rebase has another hash, but the same two plans.
_ACCEPT = """
    WITH found AS (
        SELECT result, coalesce(
            (SELECT a.commit FROM runs JOIN commits ON hash = runs.head
             JOIN acceptances a ON a.repo = runs.repo AND a.commit = ANY(hash || parents[2:])
             WHERE runs.id = regressions.run LIMIT 1),
            (SELECT a.commit FROM results ours
             JOIN results theirs ON (theirs.pool, theirs.head_plan, theirs.benchmark, theirs.verdict)
                                  = (ours.pool, ours.head_plan, ours.benchmark, ours.verdict)
             JOIN runs ON runs.id = theirs.run
             JOIN acceptances a ON (a.repo, a.commit) = (regressions.repo, runs.head)
             WHERE ours.id = result AND theirs.job IS NOT NULL AND theirs.base_plan IS NOT DISTINCT FROM ours.base_plan
               AND NOT EXISTS (SELECT FROM main_commits m WHERE (m.repo, m.commit) = (a.repo, a.commit))
             LIMIT 1)) AS commit
        FROM regressions WHERE fixed IS NULL)
    UPDATE regressions SET accepted_in = commit FROM found
    WHERE found.result = regressions.result AND accepted_in IS DISTINCT FROM commit"""


def _retrace(connection: Connection, series: DictRow) -> None:
    kernel, variant, *_ = f"{series['benchmark']}/".split("/")
    whole = series["benchmark"] == kernel + WHOLE_HARNESS
    rows = connection.execute(_STEPS, series | {"whole": whole, "kernel": f"{kernel}/"}, prepare=False)
    found = trace([CommitResult(**row) for row in rows], default=variant == DEFAULT and not whole)
    connection.execute(
        """DELETE FROM regressions WHERE repo = %(repo)s AND benchmark = %(benchmark)s AND pool = ANY(%(pools)s)""",
        series,
    )
    connection.cursor().executemany(
        """INSERT INTO regressions (repo, line, benchmark, result, run, pool, verdict, change, base, head, fixed)
           SELECT %s, %s, benchmark, id, run, pool, %s, %s, %s, %s, %s FROM results WHERE id = %s""",
        [
            (
                *(series["repo"], series["line"], each.step.verdict, each.change),
                *(each.base, each.step.head, each.fixed, each.step.result),
            )
            for each in found
        ],
    )
