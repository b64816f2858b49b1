"""What an operator can do to a run, besides cancelling it."""

from psycopg.rows import DictRow

from vkfarm.errors import InputError, NotFoundError
from vkfarm.model.run import Priority
from vkfarm.store.database import Connection


def retry(connection: Connection, run: int) -> None:
    """Take up again what a run left undone. Results that it has are kept, and not measured again."""
    row = _locked(connection, run)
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


def prioritize(connection: Connection, run: int) -> None:
    """Put a run, and a search's steps, ahead of main-branch and background work."""
    _locked(connection, run)
    names = {"run": run, "first": int(Priority.INTERACTIVE)}
    connection.execute("UPDATE runs SET priority = %(first)s WHERE %(run)s IN (id, parent)", names)
    connection.execute(
        """UPDATE jobs SET priority = %(first)s, sent_at = NULL
           WHERE run IN (SELECT id FROM runs WHERE %(run)s IN (id, parent)) AND priority > %(first)s""",
        names,
    )


def _locked(connection: Connection, run: int) -> DictRow:
    row = connection.execute(
        """SELECT kind, source, parent, stage, EXISTS (SELECT FROM run_pools WHERE run = id) AS planned
           FROM runs WHERE id = %s FOR NO KEY UPDATE""",
        [run],
    ).fetchone()
    if row is None:
        raise NotFoundError(f"there is no run {run}")
    return row
