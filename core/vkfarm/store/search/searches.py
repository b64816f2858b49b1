"""A search (tune, bisect) is a run that makes runs of its own, its steps, until it has an outcome."""

from collections.abc import Sequence
from typing import Any, Literal

from psycopg.types.json import Jsonb

from vkfarm.model.record import Record
from vkfarm.model.run import Priority, RangeRequest, TuneRequest
from vkfarm.report.searches import SearchOutcome
from vkfarm.store import repos, runs
from vkfarm.store.database import Connection, storable
from vkfarm.store.fragments import IS_DEFAULT, VERDICTS

SearchKind = Literal["tune", "bisect"]


class Suspect(Record):
    """In this comparison a default variant is slower, and the base is not the head's parent."""

    id: int
    repo: str
    base: str
    head: str
    selection: dict[str, Any] | None


class Cancelled(Exception):
    """The search was cancelled while it was being worked on."""


def create(
    connection: Connection,
    kind: SearchKind,
    request: TuneRequest | RangeRequest,
    priority: Priority,
    parent: int | None = None,
) -> int:
    (row,) = connection.execute(
        """INSERT INTO runs (kind, repo, request, priority, parent, stage, summary)
           VALUES (%s, %s, %s, %s, %s, 'searching', 'starting') RETURNING id""",
        [
            kind,
            repos.find(connection, request.repo).name,
            Jsonb(request.model_dump(mode="json")),
            int(priority),
            parent,
        ],
    )
    return int(row["id"])


def hold(connection: Connection, search: int) -> None:
    """Lock the search before a step is added. A cancellation then either came first, or waits and finds the step."""
    query = "SELECT FROM runs WHERE id = %s AND stage = 'searching' FOR NO KEY UPDATE"
    if not connection.execute(query, [search]).rowcount:
        raise Cancelled


def tell(
    connection: Connection, search: int, summary: str, outcome: SearchOutcome, notes: Sequence[str], *, finished: bool
) -> None:
    connection.execute(
        """UPDATE runs SET summary = %s, outcome = %s, notes = %s, stage = %s, error = ''
           WHERE id = %s AND stage = 'searching'""",
        [
            storable(summary),
            Jsonb(_storable(outcome.model_dump(mode="json"))),
            [storable(note) for note in notes],
            "planned" if finished else "searching",
            search,
        ],
    )


def _storable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(item) for item in value]
    return storable(value) if isinstance(value, str) else value


def wait_for(connection: Connection, search: int, labels: Sequence[str]) -> None:
    """Name the pools without which the search cannot go on, or none."""
    connection.execute(
        "UPDATE runs SET outcome = outcome || %(key)s WHERE id = %(id)s AND outcome -> 'waiting_for' "
        "IS DISTINCT FROM %(key)s -> 'waiting_for'",
        {"key": Jsonb({"waiting_for": list(labels)}), "id": search},
    )


def cancel_steps(connection: Connection, search: int) -> None:
    for step in steps(connection, search):
        runs.cancel(connection, step)


def steps(connection: Connection, search: int) -> dict[int, dict[str, Any]]:
    """Return the request of each of the search's steps, oldest first."""
    rows = connection.execute("SELECT id, request FROM runs WHERE parent = %s ORDER BY id", [search])
    return {row["id"]: row["request"] for row in rows}


def _is_busy(run: str) -> str:
    return f"""EXISTS (SELECT FROM jobs JOIN devices ON devices.pool = jobs.pool
                       WHERE jobs.run = {run} AND state IN ('queued', 'running') AND online_until > now())"""


def has_busy_step(connection: Connection, search: int) -> bool:
    """Return whether a step is being planned, or has a job that a live device will take."""
    query = f"SELECT FROM runs WHERE parent = %s AND (stage = 'planning' OR {_is_busy('runs.id')}) LIMIT 1"
    return bool(connection.execute(query, [search]).rowcount)


def open_steps(connection: Connection, search: int) -> set[int]:
    """Return the steps that have a job left, for a pool that is not retired."""
    rows = connection.execute(
        """SELECT DISTINCT runs.id FROM runs JOIN jobs ON jobs.run = runs.id JOIN pools ON pools.key = jobs.pool
           WHERE parent = %s AND state IN ('queued', 'running') AND retired_at IS NULL""",
        [search],
    )
    return {row["id"] for row in rows}


def examine(connection: Connection, most: int = 200) -> tuple[list[Suspect], bool]:
    """Return the suspects among the comparisons that have ended, each only once, and whether there may be more.

    A comparison in which nothing is slower stays unexamined while a missing pool still owes it results.
    """
    slower = f"""EXISTS (SELECT FROM results WHERE results.run = runs.id AND job IS NOT NULL
                         AND verdict = %(slower)s AND {IS_DEFAULT})"""
    owed = "EXISTS (SELECT FROM jobs WHERE jobs.run = runs.id AND state IN ('queued', 'running'))"
    rows = connection.execute(
        f"""WITH ended AS (
                SELECT id, spans AND {slower} AS suspect
                FROM runs LEFT JOIN commits ON hash = head,
                     LATERAL (SELECT coalesce(base <> parents[1], false) AND request ->> 'target' IS NULL AS spans) AS _
                WHERE NOT examined AND kind = 'compare' AND stage = 'planned' AND parent IS NULL
                  AND NOT EXISTS (SELECT FROM repos WHERE name = repo AND removed_at IS NOT NULL)
                  AND (NOT spans OR NOT {owed} OR (NOT {_is_busy("runs.id")} AND {slower}))
                ORDER BY id LIMIT %(most)s FOR NO KEY UPDATE OF runs SKIP LOCKED)
            UPDATE runs SET examined = true FROM ended WHERE runs.id = ended.id
            RETURNING runs.id, repo, base, head, request -> 'selection' AS selection, suspect""",
        {**VERDICTS, "most": most},
    ).fetchall()
    return [Suspect(**row) for row in rows if row.pop("suspect") and row["repo"]], len(rows) == most
