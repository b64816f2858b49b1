"""Repositories and their commits."""

from collections.abc import Iterable

from psycopg.rows import DictRow

from vkfarm.errors import InputError, NotFoundError
from vkfarm.git.repository import Commit
from vkfarm.model.repo import Repo, check_accounts
from vkfarm.store.database import Connection, storable


def add(connection: Connection, repo: Repo) -> None:
    """Adding the same name and URL again updates the rest."""
    check_accounts(repo)
    added = connection.execute(
        """INSERT INTO repos (name, url, main_branch, suite, manifest, github, poll, trusted)
           VALUES (%(name)s, %(url)s, %(main_branch)s, %(suite)s, %(manifest)s, %(github)s, %(poll)s, %(trusted)s)
           ON CONFLICT (name) DO UPDATE
           SET main_branch = excluded.main_branch, suite = excluded.suite, manifest = excluded.manifest,
               github = excluded.github, poll = excluded.poll, trusted = excluded.trusted
           WHERE repos.url = excluded.url""",
        repo.model_dump(mode="json"),
    )
    if not added.rowcount:
        raise InputError(f"{repo.name!r} already names another URL: choose another name")


def listing(connection: Connection) -> list[Repo]:
    rows = connection.execute(f"SELECT {', '.join(Repo.model_fields)} FROM repos ORDER BY name")
    return [Repo(**row) for row in rows]


def find(connection: Connection, name: str | None) -> Repo:
    """The named repository, or the only one."""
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
            (each.hash, storable(each.subject), storable(each.author), each.committed_at, list(each.parents))
            for each in sorted(commits, key=lambda each: each.hash)
        ],
    )
