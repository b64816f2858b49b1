"""These queries read one commit's times on every pool, and the highest rates that each pool has ever reached."""

from dataclasses import dataclass

from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.result import Verdict
from vkfarm.model.run import Origin
from vkfarm.store.database import Connection
from vkfarm.store.fragments import KERNEL, VERDICTS
from vkfarm.store.history.main_branch import HISTORIC

UNITS = {"flops": "GFLOP/s", "bytes": "GB/s"}


def _last_time(side: str, condition: str = "true") -> str:
    """Return the query for the last time of a result's plan as this side of another. It repeats its index's terms."""
    return f"""(SELECT known.id, known.{side}_us AS us FROM results known
                WHERE (known.pool, left(known.{side}_plan, 64)) = (results.pool, left(results.head_plan, 64))
                  AND known.{side}_plan = results.head_plan AND known.benchmark = results.benchmark AND {condition}
                  AND known.verdict <> '{Verdict.UNCHANGED}' AND known.{side}_us > 0 ORDER BY known.id DESC LIMIT 1)"""


TIME = f"""coalesce(nullif(results.head_us, 0),
    CASE WHEN results.verdict = %(unchanged)s AND NOT results.conditions ? 'last_verdict' THEN coalesce(
        (SELECT head_us FROM results known
         WHERE (known.pool, known.head_plan) = (results.pool, results.head_plan)
           AND known.job IS NOT NULL AND known.head_us > 0 ORDER BY known.id DESC LIMIT 1),
        (SELECT us FROM ({_last_time("head", "known.job IS NULL")} UNION ALL {_last_time("base")}) AS times
         ORDER BY id DESC LIMIT 1)) END)"""
"""This is a result's time. An `unchanged` result has none of its own if it came from outside the fleet, or if its plan
was first timed after its run was planned."""


@dataclass(frozen=True)
class Timing:
    pool: str
    source: Origin
    run: int
    ranked: bool
    """It was timed together with the case's other variants."""
    benchmark: BenchmarkName
    verdict: str
    time: float | None
    flops: float | None
    bytes: float | None

    @property
    def variant(self) -> str:
        return self.benchmark.variant

    @property
    def case(self) -> str:
        return self.benchmark.case

    def rate(self, work: str) -> float | None:
        """Return the rate in `UNITS[work]`."""
        amount = self.flops if work == "flops" else self.bytes
        return amount / self.time / 1e3 if amount and self.time else None


@dataclass(frozen=True)
class Peak:
    rate: float
    benchmark: str
    run: int


_OF_COMMIT = f"""
    FROM runs JOIN results ON run = runs.id JOIN run_pools USING (run, pool) JOIN pools ON key = pool
    WHERE repo = %(repo)s AND head = %(head)s AND {HISTORIC}
      AND verdict <> %(removed)s AND retired_at IS NULL"""


def kernels(connection: Connection, repo: str, head: str) -> list[str]:
    rows = connection.execute(
        f"SELECT DISTINCT {KERNEL} AS kernel {_OF_COMMIT}", {**VERDICTS, "repo": repo, "head": head}
    )
    return sorted(row["kernel"] for row in rows)


def timings(connection: Connection, repo: str, head: str, kernel: str) -> list[Timing]:
    """Return one timing for each pool and benchmark of the kernel.

    Wrong output counts before any time, a ranking before a comparison, and a fresh time before a remembered one.
    """
    query = f"""
        SELECT DISTINCT ON (pool, benchmark) pool, run_pools.source, run, kind = 'bench' AS ranked, benchmark,
               coalesce(conditions ->> 'last_verdict', verdict) AS verdict, {TIME} AS time, flops, bytes
        {_OF_COMMIT} AND starts_with(benchmark, %(prefix)s)
        ORDER BY pool, benchmark, verdict <> %(wrong)s, head_us IS NULL, kind <> 'bench',
                 verdict = %(unchanged)s, run DESC"""
    rows = connection.execute(query, {**VERDICTS, "repo": repo, "head": head, "prefix": f"{kernel}/"})
    return [Timing(benchmark=BenchmarkName(row.pop("benchmark")), **row) for row in rows]


def owing(connection: Connection, repo: str, head: str) -> dict[str, Origin]:
    """Return the pools that have not finished their newest ranking, or their newest comparison, of this commit."""
    rows = connection.execute(
        f"""SELECT pool, source FROM (
                SELECT DISTINCT ON (pool, kind) pool, run, run_pools.source
                FROM runs JOIN run_pools ON run = runs.id JOIN pools ON key = pool
                WHERE repo = %(repo)s AND head = %(head)s AND {HISTORIC} AND retired_at IS NULL
                ORDER BY pool, kind, run DESC) AS newest
            WHERE (SELECT true FROM jobs WHERE (jobs.run, jobs.pool) = (newest.run, newest.pool)
                     AND state <> 'done' LIMIT 1)""",
        {**VERDICTS, "repo": repo, "head": head},
    )
    return {row["pool"]: row["source"] for row in rows}


def peaks(connection: Connection, pools: list[str]) -> dict[str, dict[str, Peak]]:
    """Return the peaks by the kind of work, then by pool. The conditions are those of the indexes that answer this."""
    found: dict[str, dict[str, Peak]] = {}
    for work in UNITS:
        rows = connection.execute(
            f"""SELECT key, best.* FROM unnest(%(pools)s::text[]) AS key, LATERAL (
                    SELECT {work} / head_us / 1e3 AS rate, benchmark, run FROM results
                    WHERE pool = key AND verdict <> %(unchanged)s AND head_us BETWEEN 1e-6 AND 1e15
                      AND {work} BETWEEN 1 AND 1e30 ORDER BY {work} / head_us DESC LIMIT 1) AS best""",
            {**VERDICTS, "pools": pools},
        )
        found[work] = {row["key"]: Peak(row["rate"], row["benchmark"], row["run"]) for row in rows}
    return found
