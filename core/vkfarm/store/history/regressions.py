"""These queries rewrite the table of regressions from the runs that have changed.

The table `untraced` lists those dirty runs. The view `lines` gives each pool's lineage: the pool that carries on its
history, which is itself until it retires in favour of a successor.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.record import Record
from vkfarm.model.result import Verdict
from vkfarm.store.database import Connection
from vkfarm.store.fragments import KERNEL, VERDICTS
from vkfarm.store.history.main_branch import HISTORIC


@dataclass(frozen=True)
class DirtyRun:
    """A run has results on a pool that the table does not reflect. With neither, the acceptances have changed."""

    run: int | None
    pool: str | None


class Series(Record):
    """A series is one benchmark's results on the pools of one lineage."""

    repo: str
    lineage: str
    benchmark: BenchmarkName
    pools: list[str]


@dataclass(frozen=True)
class CommitResult:
    """This is a result whose `base` and `head` are positions on the main branch."""

    id: int
    pool: str
    verdict: Verdict
    head: int
    base: int | None = None
    change: float | None = None
    low: float | None = None
    threshold: float | None = None
    base_plan: str | None = None
    head_plan: str | None = None
    timed: bool = True


@dataclass(frozen=True)
class Regression:
    cause: CommitResult
    base: int | None
    """This is None where the fault was there before anything was compared."""
    change: float | None = None
    fixed: int | None = None


# A result touches its series if it is a problem, or if the series already has a regression that it may fix.
_TOUCHED = f"""
    SELECT repo, line AS lineage, benchmark, ARRAY(SELECT pool FROM lines WHERE line = touched.line) AS pools FROM (
        SELECT DISTINCT runs.repo, line, name AS benchmark
        FROM (SELECT DISTINCT * FROM unnest(%(runs)s::bigint[], %(pools)s::text[]) AS dirty (run, pool)) AS dirty
        JOIN runs ON runs.id = run JOIN results USING (run, pool) JOIN lines USING (pool),
        unnest(ARRAY[benchmark, {KERNEL} || %(summary_suffix)s]) AS name
        WHERE {HISTORIC} AND runs.repo IS NOT NULL AND verdict <> %(unchanged)s
          AND (name = benchmark AND verdict = ANY(%(problems)s)
               OR EXISTS (SELECT FROM regressions r WHERE repo = runs.repo AND r.benchmark = name
                            AND (results.verdict <> %(unsupported)s OR r.line = lines.line AND fixed IS NULL)))
    ) AS touched"""

_RESULTS = f"""
    SELECT results.id, pool, change, low, threshold, base_plan, head_plan, head_us IS NOT NULL AS timed,
           h.position AS head, CASE WHEN b.position < h.position THEN b.position END AS base, verdict
    FROM results JOIN runs ON runs.id = run
    JOIN main_commits h ON (h.repo, h.commit) = (runs.repo, runs.head)
    LEFT JOIN main_commits b ON (b.repo, b.commit) = (runs.repo, runs.base)
    WHERE pool = ANY(%(pools)s) AND verdict <> %(unchanged)s
      AND (verdict <> %(unsupported)s OR request #>> '{{selection,engine}}' IS NULL)
      AND (benchmark = %(benchmark)s OR %(summary)s AND starts_with(benchmark, %(kernel)s) AND head_us IS NOT NULL)
      AND runs.repo = %(repo)s AND {HISTORIC}"""


def successors(connection: Connection) -> dict[str, str]:
    """Return the lineage of each pool that has retired in favour of another."""
    return {row["pool"]: row["line"] for row in connection.execute("SELECT * FROM lines WHERE pool <> line")}


def mark_moved_dirty(connection: Connection) -> None:
    """Mark as dirty the runs whose regressions are filed under a lineage that their pool has left."""
    connection.execute(
        """INSERT INTO untraced SELECT DISTINCT run, pool FROM regressions JOIN lines USING (pool)
           WHERE regressions.line <> lines.line"""
    )


def has_dirty_runs(connection: Connection) -> bool:
    return bool(connection.execute("SELECT FROM untraced LIMIT 1").rowcount)


def take_dirty_runs(connection: Connection, most: int) -> list[DirtyRun]:
    rows = connection.execute(
        "DELETE FROM untraced WHERE ctid = ANY(ARRAY(SELECT ctid FROM untraced LIMIT %s)) RETURNING run, pool", [most]
    )
    return [DirtyRun(**row) for row in rows]


def touched_series(connection: Connection, dirty_runs: Sequence[DirtyRun], summary_suffix: str) -> list[Series]:
    """Return the series whose regressions these runs may change.

    A kernel's name with the suffix names its summary series, which a result for any of its benchmarks touches.
    """
    names = {"runs": [dirty.run for dirty in dirty_runs], "pools": [dirty.pool for dirty in dirty_runs]}
    rows = connection.execute(_TOUCHED, {**VERDICTS, **names, "summary_suffix": summary_suffix}, prepare=False)
    return [Series(**row) for row in rows]


def results_of(connection: Connection, series: Series, *, summary: bool) -> list[CommitResult]:
    """Return the series' results on the main branch. A summary series also has every time of its kernel."""
    names = {**VERDICTS, **series.model_dump(), "summary": summary, "kernel": f"{series.benchmark.kernel}/"}
    rows = connection.execute(_RESULTS, names, prepare=False)
    return [CommitResult(verdict=Verdict(row.pop("verdict")), **row) for row in rows]


def replace(connection: Connection, series: Series, found: Iterable[Regression]) -> None:
    names = series.model_dump()
    connection.execute(
        "DELETE FROM regressions WHERE repo = %(repo)s AND benchmark = %(benchmark)s AND pool = ANY(%(pools)s)", names
    )
    connection.cursor().executemany(
        """INSERT INTO regressions (repo, line, benchmark, result, run, pool, verdict, change, base, head, fixed)
           SELECT %(repo)s, %(lineage)s, benchmark, id, run, pool, verdict, %(change)s, %(base)s, %(head)s, %(fixed)s
           FROM results WHERE id = %(id)s""",
        [
            {**names, **vars(regression), "head": regression.cause.head, "id": regression.cause.id}
            for regression in found
        ],
    )
