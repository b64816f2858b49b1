"""These queries keep repositories and their commits."""

import re
from collections.abc import Iterable, Sequence

from psycopg.rows import DictRow

from vkfarm.errors import InputError, NotFoundError
from vkfarm.git.repository import Commit
from vkfarm.model.repo import Repo, check_accounts
from vkfarm.store.database import Connection, storable

_COLUMNS = ", ".join(Repo.model_fields)


def add(connection: Connection, repo: Repo) -> None:
    """Add a repository. Adding the same name and URL again updates the rest, and undoes a removal."""
    check_accounts(repo)
    added = connection.execute(
        """INSERT INTO repos (name, url, main_branch, suite, manifest, github, poll, trusted)
           VALUES (%(name)s, %(url)s, %(main_branch)s, %(suite)s, %(manifest)s, %(github)s, %(poll)s, %(trusted)s)
           ON CONFLICT (name) DO UPDATE
           SET main_branch = excluded.main_branch, suite = excluded.suite, manifest = excluded.manifest,
               github = excluded.github, poll = excluded.poll, trusted = excluded.trusted, removed_at = NULL
           WHERE repos.url = excluded.url""",
        repo.model_dump(mode="json"),
    )
    if not added.rowcount:
        raise InputError(
            f"{repo.name!r} already names another URL: choose another name, "
            f"or if the repository has moved, use `vkfarm repo set-url {repo.name} URL`"
        )


def set_location(connection: Connection, repo: Repo) -> None:
    """Store a repository's new URL and main branch, and undo its removal."""
    connection.execute(
        "UPDATE repos SET url = %s, main_branch = %s, removed_at = NULL WHERE name = %s",
        [repo.url, repo.main_branch, repo.name],
    )


def rename_main_branch(connection: Connection, repo: Repo, branch: str) -> None:
    connection.execute(
        "UPDATE repos SET main_branch = %s WHERE (name, url, main_branch) = (%s, %s, %s)",
        [branch, repo.name, repo.url, repo.main_branch],
    )


def remove(connection: Connection, name: str) -> list[int]:
    """Stop serving a repository, and return its unfinished runs. Nothing is deleted."""
    connection.execute("UPDATE repos SET removed_at = now() WHERE name = %s", [name])
    rows = connection.execute(
        """SELECT id FROM runs WHERE repo = %s AND (stage IN ('planning', 'waiting', 'searching')
               OR id IN (SELECT run FROM jobs WHERE state IN ('queued', 'running'))) ORDER BY id""",
        [name],
    )
    return [row["id"] for row in rows]


def set_fetch_progress(connection: Connection, name: str, progress: str) -> None:
    connection.execute(
        "UPDATE repos SET fetch_progress = %s, fetch_progress_at = now() WHERE name = %s", [storable(progress), name]
    )


def add_pack(connection: Connection, repo: str, commit: str, pack: bytes) -> None:
    connection.execute("INSERT INTO commit_packs VALUES (%s, %s, %s) ON CONFLICT DO NOTHING", [repo, commit, pack])


def pack(connection: Connection, repo: str, commit: str) -> bytes | None:
    """Return the git pack that holds a commit from outside the main branch, if one was kept."""
    query = "SELECT pack FROM commit_packs WHERE repo = %s AND commit = %s"
    row = connection.execute(query, [repo, commit], binary=True).fetchone()
    return bytes(row["pack"]) if row else None


def listing(connection: Connection) -> list[Repo]:
    rows = connection.execute(f"SELECT {_COLUMNS} FROM repos WHERE removed_at IS NULL ORDER BY name")
    return [Repo(**row) for row in rows]


def find_even_removed(connection: Connection, name: str) -> Repo:
    row = connection.execute(f"SELECT {_COLUMNS} FROM repos WHERE name = %s", [name]).fetchone()
    return Repo(**row) if row else find(connection, name)


def find(connection: Connection, name: str | None) -> Repo:
    """Return the named repository, or the only one."""
    known = {repo.name: repo for repo in listing(connection)}
    if name in known:
        return known[name]
    if name is None and len(known) == 1:
        return next(iter(known.values()))
    choices = f"the farm has {', '.join(known)}" if known else "add one with `vkfarm repo add NAME URL`"
    if name is None:
        raise InputError(f"{'say which repository with --repo' if known else 'the farm has no repository'}: {choices}")
    raise NotFoundError(f"unknown repository {name!r}: {choices}")


def commit_from(row: DictRow) -> Commit:
    return Commit(**{field: row[field] for field in Commit.model_fields})


def add_commits(connection: Connection, commits: Iterable[Commit]) -> None:
    connection.cursor().executemany(
        """INSERT INTO commits (hash, subject, author, committed_at, parents) VALUES (%s, %s, %s, %s, %s)
           ON CONFLICT DO NOTHING""",
        [
            (commit.hash, storable(commit.subject), storable(commit.author), commit.committed_at, list(commit.parents))
            for commit in sorted(commits, key=lambda commit: commit.hash)
        ],
    )


def find_commit(connection: Connection, repo: str, prefix: str) -> Commit:
    """Return the one commit with this prefix that has a run in the repository, or is on its main branch."""
    if not re.fullmatch(r"[0-9a-f]{4,64}", prefix):
        raise InputError(f"{prefix[:80]!r} is not a commit's hash: give at least four of its digits")
    rows = connection.execute(
        """SELECT * FROM commits WHERE hash >= %(prefix)s AND hash < %(prefix)s || 'g' AND starts_with(hash, %(prefix)s)
             AND (EXISTS (SELECT FROM runs WHERE head = hash AND repo = %(repo)s)
                  OR EXISTS (SELECT FROM main_commits WHERE (repo, commit) = (%(repo)s, hash))) LIMIT 2""",
        {"prefix": prefix, "repo": repo},
    ).fetchall()
    if not rows:
        raise NotFoundError(f"commit {prefix} has no run in {repo}")
    if len(rows) > 1:
        raise InputError(f"{prefix!r} is short for several commits: give more of the hash")
    return commit_from(rows[0])


def commits(connection: Connection, hashes: Sequence[str]) -> list[Commit]:
    """Return these commits in order. One that is not stored has only its hash."""
    rows = connection.execute("SELECT * FROM commits WHERE hash = ANY(%s)", [list(hashes)])
    stored = {row["hash"]: commit_from(row) for row in rows}
    return [stored.get(commit, Commit(hash=commit)) for commit in hashes]
