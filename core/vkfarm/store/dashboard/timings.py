"""One commit's times on every pool, and the most that each pool has ever been seen to do."""

from dataclasses import dataclass

from psycopg.rows import class_row

from vkfarm.model.run import Origin
from vkfarm.store.database import Connection
from vkfarm.store.history.main_branch import HISTORIC

UNITS = {"flops": "GFLOP/s", "bytes": "GB/s"}
TIME = """coalesce(nullif(results.head_us, 0),
    CASE WHEN results.verdict = 'unchanged' AND run_pools.source <> 'fleet' THEN (
    SELECT head_us FROM results known
    WHERE (known.pool, known.benchmark, known.head_plan) = (results.pool, results.benchmark, results.head_plan)
      AND known.verdict NOT IN ('unchanged', 'unsupported') AND known.head_us > 0
    ORDER BY known.id DESC LIMIT 1) END)"""
"""A result's time. An `unchanged` result from outside the fleet was made with no memory of its plan's last time."""


@dataclass(frozen=True)
class Timing:
    pool: str
    source: Origin
    run: int
    ranked: bool
    """Timed together with the case's other variants."""
    benchmark: str
    variant: str
    case: str
    verdict: str
    time: float | None
    flops: float | None
    bytes: float | None

    def rate(self, work: str) -> float | None:
        """In `UNITS[work]`."""
        amount = self.flops if work == "flops" else self.bytes
        return amount / self.time / 1e3 if amount and self.time else None


@dataclass(frozen=True)
class Peak:
    rate: float
    benchmark: str
    run: int


_OF_COMMIT = f"""
    FROM runs JOIN results ON run = runs.id JOIN run_pools USING (run, pool) JOIN pools ON key = pool
    WHERE repo = %s AND head = %s AND {HISTORIC} AND verdict <> 'removed' AND retired_at IS NULL"""


def kernels(connection: Connection, repo: str, head: str) -> list[str]:
    rows = connection.execute(f"SELECT DISTINCT split_part(benchmark, '/', 1) AS kernel {_OF_COMMIT}", [repo, head])
    return sorted(row["kernel"] for row in rows)


def timings(connection: Connection, repo: str, head: str, kernel: str) -> list[Timing]:
    """A fault counts before any time, a ranking before a comparison, and a fresh time before a remembered one."""
    query = f"""
        SELECT DISTINCT ON (pool, benchmark) pool, run_pools.source, run, kind = 'bench' AS ranked, benchmark,
               split_part(benchmark, '/', 2) AS variant, regexp_replace(benchmark, '^[^/]*/[^/]*/?', '') AS case,
               coalesce(conditions ->> 'last_verdict', verdict) AS verdict, {TIME} AS time, flops, bytes
        {_OF_COMMIT} AND starts_with(benchmark, %s)
        ORDER BY pool, benchmark, verdict <> 'wrong', head_us IS NULL, kind <> 'bench', verdict = 'unchanged',
                 run DESC"""
    with connection.cursor(row_factory=class_row(Timing)) as cursor:
        return cursor.execute(query, [repo, head, f"{kernel}/"]).fetchall()


def owing(connection: Connection, repo: str, head: str) -> dict[str, Origin]:
    """The pools that have not finished their newest ranking, or their newest comparison, of this commit."""
    rows = connection.execute(
        f"""SELECT pool, source FROM (
                SELECT DISTINCT ON (pool, kind) pool, run, run_pools.source
                FROM runs JOIN run_pools ON run = runs.id JOIN pools ON key = pool
                WHERE repo = %s AND head = %s AND {HISTORIC} AND retired_at IS NULL
                ORDER BY pool, kind, run DESC) AS newest
            WHERE (SELECT true FROM jobs WHERE (jobs.run, jobs.pool) = (newest.run, newest.pool)
                     AND state <> 'done' LIMIT 1)""",
        [repo, head],
    )
    return {row["pool"]: row["source"] for row in rows}


def peaks(connection: Connection, pools: list[str]) -> dict[str, dict[str, Peak]]:
    """By the kind of work, then by pool. The conditions are those of the indexes that answer this."""
    found: dict[str, dict[str, Peak]] = {}
    for work in UNITS:
        rows = connection.execute(
            f"""SELECT key, best.* FROM unnest(%s::text[]) AS key, LATERAL (
                    SELECT {work} / head_us / 1e3 AS rate, benchmark, run FROM results
                    WHERE pool = key AND verdict <> 'unchanged' AND head_us BETWEEN 1e-6 AND 1e15
                      AND {work} BETWEEN 1 AND 1e30 ORDER BY {work} / head_us DESC LIMIT 1) AS best""",
            [pools],
        )
        found[work] = {row["key"]: Peak(row["rate"], row["benchmark"], row["run"]) for row in rows}
    return found
