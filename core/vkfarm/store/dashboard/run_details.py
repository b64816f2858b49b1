"""These queries find runs, and tell what a run's page shows besides its report."""

from typing import Any

from vkfarm.model.record import Record
from vkfarm.store.database import Connection
from vkfarm.store.fragments import IN_REPO


class Trigger(Record):
    """This tells what started a run. A run that a user posted has none of these."""

    parent: int | None
    pull_request: int | None
    creep_check: bool
    first_measurement: bool


class KernelDetails(Record):
    """This tells how a run built one kernel, so that a reader can reproduce it."""

    request: dict[str, Any]
    compiler: str
    suite: str | None
    external_manifest: bool
    diff: str | None


def trigger(connection: Connection, run: int) -> Trigger:
    (row,) = connection.execute(
        """SELECT parent, (SELECT max(number) FROM watches WHERE run = runs.id) AS pull_request,
                  EXISTS (SELECT FROM creep_checks WHERE run = id) AS creep_check,
                  EXISTS (SELECT FROM first_measurements WHERE run = id) AS first_measurement
           FROM runs WHERE id = %s""",
        [run],
    )
    return Trigger(**row)


def kernel_details(connection: Connection, run: int, kernel: str) -> KernelDetails:
    (row,) = connection.execute(
        """SELECT request, compiler, suite, manifest IS NOT NULL AS external_manifest,
                  (SELECT diff FROM diffs WHERE run = id AND kernel = %s) AS diff
           FROM runs LEFT JOIN repos ON name = repo WHERE id = %s""",
        [kernel, run],
    )
    return KernelDetails(**row)


def newest_children(connection: Connection, run: int, most: int) -> list[int]:
    rows = connection.execute("SELECT id FROM runs WHERE parent = %s ORDER BY id DESC LIMIT %s", [run, most])
    return [row["id"] for row in rows]


def of_commit(connection: Connection, repo: str | None, name: str, most: int, before: int | None) -> list[int]:
    """Return the newest runs whose head starts with the name or was posted as it, but for the steps of searches."""
    rows = connection.execute(
        f"""SELECT id FROM runs WHERE parent IS NULL AND id < %(before)s AND {IN_REPO} AND (
                head >= %(prefix)s AND head < %(prefix)s || 'g' AND starts_with(head, %(prefix)s)
                OR request ->> 'commit' = %(name)s) ORDER BY id DESC LIMIT %(most)s""",
        {"repo": repo, "name": name, "prefix": name.lower(), "before": before or 2**62, "most": most},
    )
    return [row["id"] for row in rows]


def posted_as(connection: Connection, repo: str, name: str) -> str | None:
    """Return the commit that a branch or a tag stood for when it was last run."""
    row = connection.execute(
        """SELECT head FROM runs WHERE repo = %s AND request ->> 'commit' = %s AND head IS NOT NULL
           ORDER BY id DESC LIMIT 1""",
        [repo, name],
    ).fetchone()
    return row["head"] if row else None


def newest_repo(connection: Connection) -> str | None:
    """Return the name of the repository that has the newest run."""
    row = connection.execute("SELECT repo FROM runs WHERE repo IS NOT NULL ORDER BY id DESC LIMIT 1").fetchone()
    return row["repo"] if row else None
