"""These queries read stored runs back as reports."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from psycopg.rows import DictRow

from vkfarm.errors import NotFoundError
from vkfarm.model.result import Result, Samples
from vkfarm.report.model import PoolReport, Report
from vkfarm.store.database import Connection
from vkfarm.store.fleet.inventory import pool_from
from vkfarm.store.fragments import IN_REPO, IS_DEFAULT, VERDICTS
from vkfarm.store.history.acceptances import OF_RUN
from vkfarm.store.results import COLUMNS, result_from


def report(connection: Connection, run: int, *, results: bool = True) -> Report:
    """Return a run's report. Without `results` it shows only progress, and its headline and status mean nothing."""
    found = reports(connection, [run], results=results) if 0 < run < 2**63 else []
    if not found:
        raise NotFoundError(f"there is no run {run}")
    return found[0]


def filters(connection: Connection, run: int) -> tuple[str, ...]:
    """Return the globs of `--only` that limited a comparison. Other kinds of run have none."""
    query = "SELECT request #> '{selection,only}' AS globs FROM runs WHERE id = %s AND kind = 'compare'"
    row = connection.execute(query, [run]).fetchone()
    return tuple(row["globs"] or ()) if row else ()


def has_edits(connection: Connection, run: int) -> bool:
    """Return whether the sources or the manifest changed, of a kernel that is not `unchanged`."""
    return bool(connection.execute("SELECT FROM diffs WHERE run = %s AND diff <> '' LIMIT 1", [run]).rowcount)


def with_samples(connection: Connection, run: int) -> Report:
    """Return a run's report with the raw samples of every result."""
    bare = report(connection, run)
    found: dict[tuple[str, str], list[Samples]] = defaultdict(list)
    for row in connection.execute(
        """SELECT pool, benchmark, base, head FROM results JOIN samples ON result = id
           WHERE run = %s ORDER BY result, set_up""",
        [run],
    ):
        found[row["pool"], row["benchmark"]].append(Samples(base=row["base"], head=row["head"]))

    def filled(part: PoolReport) -> PoolReport:
        key = part.pool.key
        whole = tuple(
            result.model_copy(update={"samples": tuple(found[key, result.benchmark])}) for result in part.results
        )
        return part.model_copy(update={"results": whole, "finished": len(whole)})

    return bare.model_copy(update={"pools": tuple(map(filled, bare.pools))})


def recent(connection: Connection, most: int, before: int | None = None, repo: str | None = None) -> list[int]:
    """Return the newest runs, of one repository or of all, leaving out the steps of searches."""
    rows = connection.execute(
        f"SELECT id FROM runs WHERE parent IS NULL AND id < %(before)s AND {IN_REPO} ORDER BY id DESC LIMIT %(most)s",
        {"before": before or 2**62, "most": most, "repo": repo},
    )
    return [row["id"] for row in rows]


def reports(connection: Connection, runs: Sequence[int], *, results: bool = True, brief: bool = False) -> list[Report]:
    """Return these runs' reports, newest first. A `brief` one has only enough results for its headline and status."""
    # Runs are read before pools, and pools before results, so whatever is read as finished has all its parts.
    heads = connection.execute(
        f"""SELECT runs.*, request ->> 'commit' AS revision, to_jsonb(h) AS head_commit, to_jsonb(b) AS base_commit,
                  (SELECT fetch_progress FROM repos WHERE name = repo AND stage = 'planning'
                     AND fetch_progress_at > now() - interval '1 min') AS fetch_progress,
                  {OF_RUN} AS acceptance
           FROM runs LEFT JOIN commits h ON h.hash = head LEFT JOIN commits b ON b.hash = base
           WHERE id = ANY(%s) ORDER BY id DESC""",
        [list(runs)],
    ).fetchall()
    pools: dict[int, list[DictRow]] = defaultdict(list)
    for row in connection.execute(_POOLS, [list(runs)]):
        pools[row["run"]].append(row)
    found: dict[tuple[int, str], list[Result]] = defaultdict(list)
    if results and brief:
        accepted = [row["id"] for row in heads if row["acceptance"]]
        for row in connection.execute(_BRIEF, {**VERDICTS, "runs": list(runs), "accepted": accepted}):
            found[row.pop("run"), row.pop("pool")].append(Result(**row))
    elif results:
        query = f"SELECT run, pool, {COLUMNS} FROM results WHERE run = ANY(%s) ORDER BY id"
        for row in connection.execute(query, [list(runs)]):
            found[row["run"], row["pool"]].append(result_from(row))
    return [_report(row, pools[row["id"]], found) for row in heads]


# A headline counts some verdicts by benchmark. Of the rest it asks only whether a pool has one, by default or not.
_BRIEF = f"""
    WITH found AS MATERIALIZED (
        SELECT run, pool, benchmark, verdict, coverage_lost, coalesce(gaps, '[]') AS gaps,
               conditions -> 'last_verdict' AS last_verdict,
               CASE WHEN verdict = %(broken)s AND base_plan = head_plan THEN head_plan END AS plan,
               CASE WHEN verdict IN (%(unsupported)s, %(broken)s) THEN left(detail, 300) ELSE '' END AS detail
        FROM results WHERE run = ANY(%(runs)s))
    SELECT run, pool, verdict, coverage_lost, gaps, detail, plan AS base_plan, plan AS head_plan,
           min(benchmark COLLATE "C") AS benchmark,
           jsonb_strip_nulls(jsonb_build_object('last_verdict', last_verdict)) AS conditions FROM found
    GROUP BY run, pool, verdict, coverage_lost, gaps, detail, plan, last_verdict, {IS_DEFAULT},
             CASE WHEN coverage_lost OR gaps <> '[]' OR last_verdict IS NOT NULL
                    OR run = ANY(%(accepted)s) AND verdict = ANY(%(problems)s)
                    OR verdict IN (%(undecided)s, %(broken)s, %(new)s) THEN benchmark END"""

_POOLS = """
    SELECT pools.*, run, source, expected, excused, work.*,
           (SELECT count(*) FROM results WHERE results.run = run_pools.run AND results.pool = key) AS finished,
           EXISTS (SELECT FROM devices WHERE devices.pool = pools.key AND online_until > now()) AS online
    FROM run_pools JOIN pools ON pools.key = run_pools.pool, LATERAL (
        SELECT count(*) FILTER (WHERE state = 'running' OR state = 'queued' AND EXISTS (
                   SELECT FROM devices WHERE devices.pool = jobs.pool AND online_until > now()
                     AND payload ->> 'kind' = ANY(job_kinds))) AS open,
               max(error) FILTER (WHERE state = 'abandoned') AS abandoned,
               array_agg(progress ORDER BY id) FILTER (WHERE state = 'running' AND progress_at >= started_at) AS steps
        FROM jobs WHERE jobs.run = run_pools.run AND jobs.pool = run_pools.pool) AS work
    WHERE run = ANY(%s) ORDER BY software, vendor, name, driver"""


def _pool_state(pool: DictRow) -> Literal["done", "running", "missing"]:
    if pool["finished"] >= pool["expected"]:
        return "done"
    return "running" if pool["open"] and pool["online"] else "missing"


def _report(row: DictRow, pools: list[DictRow], results: dict[tuple[int, str], list[Result]]) -> Report:
    parts = tuple(
        PoolReport(
            pool=pool_from(pool),
            state=_pool_state(pool),
            results=tuple(results[row["id"], pool["key"]]),
            required=pool["required"] and not pool["excused"],
            **{name: pool[name] for name in ("source", "expected", "finished")},
        )
        for pool in pools
    )
    state = row["stage"]
    if state == "searching":
        state = "running"
    elif state == "planned":
        state = "running" if any(part.state == "running" for part in parts) else "done"
    abandoned = [f"{pool['name']} gave up on a job: {pool['abandoned']}" for pool in pools if pool["abandoned"]]
    return Report(
        run=row["id"],
        state=state,
        revision=row["revision"] or "",
        head=row["head_commit"],
        base=row["base_commit"],
        notes=(*row["notes"], *abandoned),
        progress=tuple(f"{pool['name']}: {step}" for pool in pools for step in pool["steps"] or ()),
        pools=parts,
        error_code=row["error_code"],
        acceptance=row["acceptance"],
        on_main_branch=row["on_main_branch"],
        summary=row["fetch_progress"] or row["summary"],
        **{name: row[name] for name in ("kind", "source", "repo", "created_at", "error", "uncovered", "outcome")},
    )
