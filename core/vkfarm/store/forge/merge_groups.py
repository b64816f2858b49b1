"""A merge group is the commit that a merge queue makes of a pull request and all that is ahead of it."""

from vkfarm.store.database import Connection


def queued(connection: Connection, repo: str) -> dict[str, int]:
    """Return the commits that were in the queue when it was last read, each with its run."""
    rows = connection.execute("SELECT commit, run FROM merge_groups WHERE repo = %s AND queued", [repo])
    return {row["commit"]: row["run"] for row in rows}


def save(connection: Connection, repo: str, commit: str, number: int, run: int) -> None:
    connection.execute(
        """INSERT INTO merge_groups (repo, commit, number, run) VALUES (%s, %s, %s, %s)
           ON CONFLICT (repo, commit) DO UPDATE SET number = excluded.number, run = excluded.run, queued = true""",
        [repo, commit, number, run],
    )


def mark_left(connection: Connection, repo: str, commit: str) -> None:
    connection.execute("UPDATE merge_groups SET queued = false WHERE repo = %s AND commit = %s", [repo, commit])


def set_run(connection: Connection, repo: str, commit: str, run: int) -> None:
    connection.execute("UPDATE merge_groups SET run = %s WHERE repo = %s AND commit = %s", [run, repo, commit])


def has(connection: Connection, repo: str, commit: str) -> bool:
    return bool(connection.execute("SELECT FROM merge_groups WHERE repo = %s AND commit = %s", [repo, commit]).rowcount)


def run_of_pull(connection: Connection, repo: str, commit: str) -> int | None:
    """Return the run of the pull request for which the queue made this commit, if it did."""
    row = connection.execute(
        "SELECT pulls.run FROM merge_groups JOIN pulls USING (repo, number) WHERE repo = %s AND commit = %s",
        [repo, commit],
    ).fetchone()
    return row["run"] if row else None
