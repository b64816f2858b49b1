"""These queries keep a tuning's studies, and the trials that later tunings can reuse."""

from collections.abc import Mapping, Sequence

from psycopg.types.json import Json, Jsonb
from pydantic import TypeAdapter

from vkfarm.model.record import Record
from vkfarm.model.run import Priority
from vkfarm.report.searches import RuleSummary, StudySummary
from vkfarm.store.database import Connection, storable
from vkfarm.tuning import outcome
from vkfarm.tuning.study import AnyStudy, Screening

_STUDY: TypeAdapter[AnyStudy] = TypeAdapter(AnyStudy)
_ENTRY: TypeAdapter[StudySummary | RuleSummary] = TypeAdapter(StudySummary | RuleSummary)


class Unfinished(Record):
    number: int
    step: int | None
    label: str
    waiting: bool
    """Its step has a job left."""
    online: bool
    retired: bool


def add(connection: Connection, run: int, studies: Sequence[AnyStudy]) -> None:
    connection.cursor().executemany(
        "INSERT INTO studies (run, number, pool, study, entry) VALUES (%s, %s, %s, %s, %s)",
        [(run, number, study.pool.key, *_columns(study)) for number, study in enumerate(studies)],
    )


def _columns(study: AnyStudy) -> tuple[Json, Json]:
    return Json(study.model_dump(mode="json")), Json(outcome.entry(study).model_dump(mode="json"))


def count(connection: Connection, run: int) -> int:
    (row,) = connection.execute("SELECT count(*) FROM studies WHERE run = %s", [run])
    return int(row["count"])


def unfinished(connection: Connection, run: int) -> list[Unfinished]:
    """Return the studies that are not finished. The one that has waited longest comes first."""
    rows = connection.execute(
        """SELECT number, step, pools.name AS label, retired_at IS NOT NULL AS retired,
                  EXISTS (SELECT FROM jobs WHERE jobs.run = step AND state IN ('queued', 'running')) AS waiting,
                  EXISTS (SELECT FROM devices WHERE devices.pool = pools.key AND online_until > now()) AS online
           FROM studies JOIN pools ON pools.key = pool WHERE run = %s AND NOT finished
           ORDER BY step NULLS FIRST, number""",
        [run],
    )
    return [Unfinished(**row) for row in rows]


def read(connection: Connection, run: int, number: int) -> AnyStudy:
    (row,) = connection.execute("SELECT study FROM studies WHERE run = %s AND number = %s", [run, number])
    return _STUDY.validate_python(row["study"])


def write(connection: Connection, run: int, number: int, study: AnyStudy, step: int | None) -> None:
    connection.execute(
        "UPDATE studies SET study = %s, entry = %s, finished = %s, step = %s WHERE run = %s AND number = %s",
        [*_columns(study), study.finished, step, run, number],
    )


def entries(connection: Connection, run: int) -> list[StudySummary | RuleSummary]:
    rows = connection.execute("SELECT entry FROM studies WHERE run = %s ORDER BY number", [run])
    return [_ENTRY.validate_python(row["entry"]) for row in rows]


def add_step(connection: Connection, run: int, priority: Priority) -> int:
    """Create a run of the same commit, to which the caller adds a job."""
    (row,) = connection.execute(
        """INSERT INTO runs (kind, repo, request, priority, parent, stage, head)
           SELECT kind, repo, request, %s, id, 'planned', head FROM runs WHERE id = %s RETURNING id""",
        [int(priority), run],
    )
    return int(row["id"])


def recall(connection: Connection, pool: str, engine: str, plans: Sequence[str]) -> dict[str, Screening]:
    rows = connection.execute(
        "SELECT plan, screening FROM trials WHERE pool = %s AND engine = %s AND plan = ANY(%s)",
        [pool, engine, list(plans)],
    )
    return {row["plan"]: Screening.model_validate(row["screening"]) for row in rows}


def keep(connection: Connection, pool: str, engine: str, screenings: Mapping[str, Screening]) -> None:
    connection.cursor().executemany(
        """INSERT INTO trials VALUES (%s, %s, %s, %s)
           ON CONFLICT (pool, engine, plan) DO UPDATE SET screening = excluded.screening""",
        [
            (pool, engine, plan, Jsonb(screening.model_dump(mode="json") | {"detail": storable(screening.detail)}))
            for plan, screening in sorted(screenings.items())
        ],
    )
