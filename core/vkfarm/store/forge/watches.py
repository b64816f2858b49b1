"""A watch marks a run that the forge is told about."""

from vkfarm.model.record import Record
from vkfarm.store.database import Connection


class Watch(Record):
    run: int
    repo: str
    commit: str
    number: int | None
    remark: str
    seen: str


def add(connection: Connection, run: int, repo: str, commit: str, number: int | None, remark: str = "") -> None:
    connection.execute(
        "INSERT INTO watches (run, repo, commit, number, remark) VALUES (%s, %s, %s, %s, %s) ON CONFLICT DO NOTHING",
        [run, repo, commit, number, remark],
    )


def due(connection: Connection, repos: list[str], most: int) -> list[Watch]:
    rows = connection.execute(
        f"""SELECT {", ".join(Watch.model_fields)} FROM watches WHERE due <= now() AND repo = ANY(%s)
            ORDER BY due LIMIT %s""",
        [repos, most],
    )
    return [Watch(**row) for row in rows]


def mark_seen(connection: Connection, run: int, seen: str) -> None:
    connection.execute("UPDATE watches SET seen = %s, changed_at = now() WHERE run = %s", [seen, run])


def reschedule(connection: Connection, runs: list[int], busy: list[int], owed: list[int]) -> None:
    """Set the next look at these runs. The longer a run is quiet, the rarer the looks, but they never end.

    A run that is owed no results changes only by an import or an acceptance, and those `refresh` it.
    """
    connection.execute(
        """UPDATE watches SET due = now() + least((now() - changed_at) / 100, CASE
               WHEN run = ANY(%s) THEN interval '2 s'
               WHEN run <> ALL(%s) THEN interval '1 day'
               WHEN number IS NULL THEN interval '10 min' ELSE interval '1 min' END)
           WHERE run IN (SELECT run FROM watches WHERE run = ANY(%s) FOR NO KEY UPDATE SKIP LOCKED)""",
        [busy, owed, runs],
    )


def refresh(connection: Connection, repo: str, commit: str) -> None:
    """Have the commit's runs looked at now, however long they have been quiet."""
    connection.execute(
        "UPDATE watches SET due = now(), changed_at = now() WHERE repo = %s AND commit = %s", [repo, commit]
    )


def mark_unseen(connection: Connection, repo: str, commit: str) -> None:
    """Have the commit's runs reported again now, although they have not changed."""
    connection.execute("UPDATE watches SET seen = '' WHERE repo = %s AND commit = %s", [repo, commit])
    refresh(connection, repo, commit)


def of_pull(connection: Connection, repo: str, number: int, prefix: str) -> dict[str, int]:
    """Return the pull request's commits that start with the prefix, each with its latest run."""
    rows = connection.execute(
        """SELECT commit, max(run) AS run FROM watches
           WHERE repo = %s AND number = %s AND starts_with(commit, %s) GROUP BY commit""",
        [repo, number, prefix],
    )
    return {row["commit"]: row["run"] for row in rows}


def latest(connection: Connection, repo: str, commit: str) -> Watch | None:
    """Return the watch of the commit's latest run."""
    row = connection.execute(
        f"SELECT {', '.join(Watch.model_fields)} FROM watches WHERE repo = %s AND commit = %s ORDER BY run DESC",
        [repo, commit],
    ).fetchone()
    return Watch(**row) if row else None


def relied_on(connection: Connection, repo: str, commit: str) -> list[Watch]:
    """Return the watches of the commit's open pull requests, and its latest for the main branch or a merge queue."""
    rows = connection.execute(
        f"""WITH own AS (SELECT {", ".join(Watch.model_fields)} FROM watches
                         WHERE repo = %(repo)s AND commit = %(commit)s)
            SELECT * FROM own
            WHERE run IN (SELECT run FROM pulls WHERE repo = %(repo)s AND head = %(commit)s AND open)
               OR run = (SELECT max(run) FROM own WHERE number IS NULL OR run IN (
                             SELECT run FROM merge_groups WHERE repo = %(repo)s AND commit = %(commit)s))
            ORDER BY run DESC""",
        {"repo": repo, "commit": commit},
    )
    return [Watch(**row) for row in rows]
