"""These queries keep results and their raw samples."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from psycopg.rows import DictRow
from psycopg.types.json import Jsonb
from pydantic_core import to_json

from vkfarm.model.gap import Gap, GapKind
from vkfarm.model.result import Result, Samples, Verdict
from vkfarm.store.database import Connection, storable
from vkfarm.store.fragments import VERDICTS
from vkfarm.store.jobs import Claim

_PLAIN = [name for name in Result.model_fields if name not in ("interval", "samples")]
COLUMNS = ", ".join([*_PLAIN, "low", "high"])


def result_from(row: DictRow) -> Result:
    interval = None if row["low"] is None else (row["low"], row["high"])
    return Result(interval=interval, **{name: row[name] for name in _PLAIN} | {"gaps": row["gaps"] or ()})


def _stored_gaps(result: Result) -> list[dict[str, str]]:
    return [{"kind": gap.kind, "message": storable(gap.message)} for gap in result.gaps]


def _values(result: Result) -> list[Any]:
    def column(value: Any) -> Any:
        if isinstance(value, tuple):
            return Jsonb(_stored_gaps(result))
        return Jsonb(value) if isinstance(value, dict) else storable(value) if isinstance(value, str) else value

    return [*(column(getattr(result, name)) for name in _PLAIN), *(result.interval or (None, None))]


def append(connection: Connection, run: int, pool: str, result: Result) -> None:
    """Store a result that no job gave, with its samples, unless the run has it already."""
    connection.execute("SELECT add_result(%s::jsonb || %s)", [as_json(result), Jsonb({"run": run, "pool": pool})])


def deliver(connection: Connection, claim: Claim, *results: Result, last: bool = False) -> bool:
    """Store a worker's results, and with `last` finish the job. Return False if it is no longer this attempt's."""
    (row,) = connection.execute(
        "SELECT worker_deliver(%s, %s, %s, %s, %s) AS held",
        [claim.id, claim.attempt, claim.device, f"[{','.join(map(as_json, results))}]", last],
    )
    return bool(row["held"])


def as_json(result: Result) -> str:
    """Return a result as the SQL function `add_result` reads it."""
    fields = {name: storable(value) if isinstance(value, str) else value for name, value in result.model_dump().items()}
    fields["low"], fields["high"] = result.interval or (None, None)
    fields["gaps"] = _stored_gaps(result)
    return to_json(fields, inf_nan_mode="strings").decode()


def add_settled(connection: Connection, run: int, pool: str, results: Sequence[Result], engine: str | None) -> None:
    """Store what planning settled without a device. `unchanged` gets its plan's last known time, or fault."""
    plans = list({result.head_plan for result in results if result.verdict == Verdict.UNCHANGED})
    rows = connection.execute(
        """SELECT plan, last.* FROM unnest(%(plans)s::text[]) AS plan, LATERAL (
               SELECT run, verdict, head_us, engine, detail, gaps FROM results
               WHERE pool = %(pool)s AND head_plan = plan AND job IS NOT NULL
                 AND (%(engine)s::text IS NULL OR engine = %(engine)s)
                 AND (head_us IS NOT NULL OR verdict = ANY(%(faults)s))
               ORDER BY id DESC LIMIT 1) AS last""",
        {**VERDICTS, "plans": plans, "pool": pool, "engine": engine},
    )
    known = {row["plan"]: row for row in rows}
    with connection.cursor().copy(f"COPY results (run, pool, {COLUMNS}) FROM STDIN") as copy:
        for result in results:
            last = known.get(result.head_plan) if result.verdict == Verdict.UNCHANGED else None
            copy.write_row([run, pool, *_values(_with_last_known(result, last) if last else result)])


def has_run(connection: Connection, pool: str, plan: str) -> bool:
    """Return whether a worker of the pool has timed the plan, or found it at fault or beyond the device."""
    query = """SELECT FROM results WHERE pool = %(pool)s AND head_plan = %(plan)s AND job IS NOT NULL
                 AND (head_us IS NOT NULL OR verdict = ANY(%(faults)s) OR verdict = %(unsupported)s) LIMIT 1"""
    return bool(connection.execute(query, {**VERDICTS, "pool": pool, "plan": plan}).rowcount)


def _with_last_known(result: Result, last: DictRow) -> Result:
    update: dict[str, Any]
    if last["head_us"] is None:
        detail = f"{last['verdict']} in run {last['run']}: {last['detail']}"
        update = {"detail": detail, "conditions": {"last_verdict": last["verdict"], "last_run": last["run"]}}
    else:
        update = {"head_us": last["head_us"], "conditions": {"last_run": last["run"]}}
    if last["verdict"] == Verdict.UNCHANGED:  # A first check had nothing to compare with, and nothing has had since.
        gaps = (Gap(**gap) for gap in last["gaps"] or () if gap["kind"] == GapKind.UNCHECKED)
        update["gaps"] = (*result.gaps, *gaps)
    return result.model_copy(update={**update, "engine": last["engine"]})


def samples(connection: Connection, run: int, pool: str, benchmark: str) -> list[Samples]:
    rows = connection.execute(
        """SELECT samples.base, samples.head FROM results JOIN samples ON result = id
           WHERE run = %s AND pool = %s AND benchmark = %s ORDER BY set_up""",
        [run, pool, benchmark],
    )
    return [Samples(**row) for row in rows]


def prune_samples(connection: Connection, age: timedelta, *, dry_run: bool = False) -> int:
    """Delete the raw samples that the fleet took in runs older than this, and count their replicates."""
    old = """FROM samples WHERE result IN (
                 SELECT results.id FROM results JOIN runs ON runs.id = run
                 WHERE job IS NOT NULL AND runs.created_at < now() - %s)"""
    if dry_run:
        (row,) = connection.execute(f"SELECT count(*) {old}", [age])
        return int(row["count"])
    return connection.execute(f"DELETE {old}", [age]).rowcount
