"""A run passes through these stages, from its request until its jobs exist.

planning -> planned | refused | waiting (for a first pool, and then planned)
searching -> planned | refused
any of these but refused -> cancelled
"""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from psycopg.rows import DictRow
from psycopg.types.json import Jsonb

from vkfarm.errors import ErrorCode, InputError, NotFoundError
from vkfarm.git.repository import Commit
from vkfarm.model.record import Record
from vkfarm.model.run import ManifestFallback, Origin, Priority, Request, RunKind, Selection
from vkfarm.store import locks, repos
from vkfarm.store.database import Connection, storable
from vkfarm.store.locks import Lock

_OPEN = "(stage IN ('planning', 'waiting') OR stage = 'searching')"
"""This selects the runs on which the coordinator has work left. Each half of the condition has an index."""


class DueRun(Record):
    """The coordinator has to plan this run, or to advance this search."""

    id: int
    repo: str
    request: dict[str, Any]
    """This is the request as it was posted, whose form depends on the run's kind."""
    priority: Priority
    parent: int | None
    head: str | None
    base: str | None
    age: timedelta


def create(
    connection: Connection, request: Request, priority: Priority = Priority.INTERACTIVE, parent: int | None = None
) -> int:
    repo = repos.find(connection, request.repo)
    (row,) = connection.execute(
        "INSERT INTO runs (kind, repo, request, priority, parent) VALUES (%s, %s, %s, %s, %s) RETURNING id",
        [request.kind, repo.name, Jsonb(request.model_dump(mode="json")), int(priority), parent],
    )
    return int(row["id"])


def existing(connection: Connection, repo: str, commits: Sequence[Commit], selection: Selection) -> dict[str, int]:
    """Return each commit's newest run against its first parent that covers the selection, where it has one."""
    locks.acquire(connection, Lock.COMMIT_RUNS, repo)
    rows = connection.execute(
        """SELECT coalesce(head, request ->> 'commit') AS commit, max(id) AS id
           FROM runs LEFT JOIN commits ON hash = head
           WHERE repo = %(repo)s AND kind = 'compare' AND source = 'fleet' AND parent IS NULL
             AND stage NOT IN ('refused', 'cancelled') AND request -> 'selection' IN (%(same)s, %(wider)s)
             AND (head = ANY(%(commits)s) AND base IS NOT DISTINCT FROM parents[1]
                  OR stage = 'planning' AND head IS NULL AND request ->> 'commit' = ANY(%(commits)s)
                     AND coalesce(request ->> 'base', request ->> 'target', request ->> 'patch') IS NULL)
           GROUP BY 1""",
        {
            "repo": repo,
            "commits": [commit.hash for commit in commits],
            "same": Jsonb(selection.model_dump(mode="json")),
            "wider": Jsonb(selection.model_copy(update={"only": (), "devices": ()}).model_dump(mode="json")),
        },
    )
    return {row["commit"]: row["id"] for row in rows}


def take_due(connection: Connection, kinds: Sequence[RunKind]) -> DueRun | None:
    """Return the next run of these kinds that nobody else holds. It is the caller's until the transaction ends.

    Runs are planned in order of urgency, and searches take turns. A run that waits for a first pool is due only after a
    device has joined. The lock is an advisory one, so that cancelling a run need not wait for its compiler.
    """
    due = f"{_OPEN} AND plan_after <= now()"
    candidates = connection.execute(
        f"""SELECT id FROM runs
            WHERE {due} AND kind = ANY(%s) AND (stage <> 'waiting' OR EXISTS (
                SELECT FROM devices WHERE devices.created_at > runs.plan_after - interval '10 s'))
            ORDER BY CASE WHEN stage = 'searching' THEN plan_after END, priority, id LIMIT 20""",
        [list(kinds)],
    ).fetchall()
    for candidate in candidates:
        if not locks.try_acquire(connection, Lock.RUN, candidate["id"]):
            continue
        row = connection.execute(
            f"""SELECT id, repo, request, priority, parent, head, base, now() - created_at AS age
                FROM runs WHERE id = %(id)s AND {due}""",
            candidate,
        ).fetchone()
        if row:
            return DueRun(**row)
    return None


def request(connection: Connection, run: int) -> Request:
    """Return what a `compare` or `bench` run asks for."""
    (row,) = connection.execute("SELECT request FROM runs WHERE id = %s", [run])
    return Request.model_validate(row["request"])


def manifest_fallback(connection: Connection, run: int) -> ManifestFallback | None:
    """Return where the run borrowed its manifest from, if it did."""
    row = connection.execute("SELECT branch, commit FROM manifest_fallbacks WHERE run = %s", [run]).fetchone()
    return ManifestFallback(**row) if row else None


def set_manifest_fallback(connection: Connection, run: int, fallback: ManifestFallback) -> None:
    connection.execute(
        "INSERT INTO manifest_fallbacks VALUES (%s, %s, %s) ON CONFLICT DO NOTHING",
        [run, fallback.branch, fallback.commit],
    )


def resolve(connection: Connection, run: int, head: Commit, base: Commit | None) -> None:
    repos.add_commits(connection, filter(None, (head, base)))
    connection.execute("UPDATE runs SET head = %s, base = %s WHERE id = %s", [head.hash, base and base.hash, run])


def mark_planned(connection: Connection, run: int, notes: Sequence[str], uncovered: Sequence[str]) -> bool:
    """Mark the run as planned, or return False if it was cancelled meanwhile."""
    changed = connection.execute(
        """UPDATE runs SET stage = 'planned', error = '', notes = %s::text[] || notes, uncovered = %s
           WHERE id = %s AND stage IN ('planning', 'waiting')""",
        [[storable(note) for note in notes], [storable(path) for path in uncovered], run],
    )
    return bool(changed.rowcount)


def mark_on_main_branch(connection: Connection, run: int) -> None:
    connection.execute("UPDATE runs SET on_main_branch = true WHERE id = %s", [run])


def describe(connection: Connection, run: int, compiler: str, diffs: Mapping[str, str]) -> None:
    connection.execute("UPDATE runs SET compiler = %s WHERE id = %s", [compiler, run])
    connection.cursor().executemany(
        "INSERT INTO diffs VALUES (%s, %s, %s)", [(run, kernel, storable(diff)) for kernel, diff in diffs.items()]
    )


def wait_for_a_pool(connection: Connection, run: int) -> None:
    connection.execute(
        """UPDATE runs SET stage = 'waiting', error = '', plan_after = now() + interval '1 s'
           WHERE id = %s AND stage IN ('planning', 'waiting')""",
        [run],
    )


def postpone(connection: Connection, run: int, delay: timedelta, error: str = "") -> None:
    """Make an open run due again after the delay."""
    connection.execute(
        f"""UPDATE runs SET stage = CASE stage WHEN 'waiting' THEN 'planning' ELSE stage END,
                            error = %s, plan_after = clock_timestamp() + %s
            WHERE id = %s AND {_OPEN}""",
        [storable(error), delay, run],
    )


def refuse(connection: Connection, run: int, error: str, code: ErrorCode | None = None) -> None:
    connection.execute(
        f"UPDATE runs SET stage = 'refused', error = %s, error_code = %s WHERE id = %s AND {_OPEN}",
        [storable(error), code, run],
    )


def expect(connection: Connection, run: int, pool: str, results: int, source: Origin = "fleet") -> None:
    """Note that a pool owes the run this many results."""
    connection.execute(
        "INSERT INTO run_pools (run, pool, expected, source) VALUES (%s, %s, %s, %s)", [run, pool, results, source]
    )


def add_note(connection: Connection, run: int, note: str) -> None:
    connection.execute("UPDATE runs SET notes = notes || %s::text WHERE id = %s", [storable(note), run])


def cancel(connection: Connection, run: int) -> bool:
    """Stop what is left of a run, and keep the results that it has. Return False if nothing was left."""
    row = connection.execute("SELECT stage FROM runs WHERE id = %s FOR NO KEY UPDATE", [run]).fetchone()
    if row is None:
        raise NotFoundError(f"there is no run {run}")
    stopped = connection.execute(
        "UPDATE jobs SET state = 'cancelled', lease_until = NULL WHERE run = %s AND state IN ('queued', 'running')",
        [run],
    )
    if not stopped.rowcount and row["stage"] not in ("planning", "waiting", "searching"):
        return False
    connection.execute("UPDATE runs SET stage = 'cancelled', error = '' WHERE id = %s", [run])
    for step in connection.execute("SELECT id FROM runs WHERE parent = %s ORDER BY id", [run]).fetchall():
        cancel(connection, step["id"])
    return True


def retry(connection: Connection, run: int) -> None:
    """Take up again what a run left undone. Results that it has are kept, and not measured again."""
    row = _lock_row(connection, run)
    if row["kind"] not in ("compare", "bench") or row["source"] != "fleet" or row["parent"]:
        raise InputError(f"run {run} is a search, a step of one, or was not measured here: post it again instead")
    if row["stage"] in ("refused", "cancelled") and not row["planned"]:
        connection.execute("UPDATE runs SET stage = 'planning', error = '', plan_after = now() WHERE id = %s", [run])
        return
    revived = connection.execute(
        """UPDATE jobs SET state = 'queued', failures = 0, error = '', sent_at = NULL
           WHERE run = %s AND state IN ('abandoned', 'cancelled')
             AND pool IN (SELECT key FROM pools WHERE retired_at IS NULL)""",
        [run],
    )
    if not revived.rowcount:
        raise InputError(f"run {run} has nothing to retry: to measure its commit afresh, post it with `vkfarm run`")
    connection.execute("UPDATE runs SET stage = 'planned' WHERE id = %s", [run])
    connection.execute(
        "UPDATE run_pools SET excused = false FROM pools WHERE run = %s AND key = pool AND retired_at IS NULL", [run]
    )


def prioritize(connection: Connection, run: int) -> None:
    """Put a run, and a search's steps, ahead of main-branch and background work."""
    _lock_row(connection, run)
    names = {"run": run, "first": int(Priority.INTERACTIVE)}
    connection.execute("UPDATE runs SET priority = %(first)s WHERE %(run)s IN (id, parent)", names)
    connection.execute(
        """UPDATE jobs SET priority = %(first)s, sent_at = NULL
           WHERE run IN (SELECT id FROM runs WHERE %(run)s IN (id, parent)) AND priority > %(first)s""",
        names,
    )


def _lock_row(connection: Connection, run: int) -> DictRow:
    row = connection.execute(
        """SELECT kind, source, parent, stage, EXISTS (SELECT FROM run_pools WHERE run = id) AS planned
           FROM runs WHERE id = %s FOR NO KEY UPDATE""",
        [run],
    ).fetchone()
    if row is None:
        raise NotFoundError(f"there is no run {run}")
    return row
