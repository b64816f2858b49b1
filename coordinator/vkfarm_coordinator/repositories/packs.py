"""A run's commits are kept in the database, since a backup has no mirror and the remote may delete their branch."""

from collections.abc import Iterable

from vkfarm.store import repos
from vkfarm.store.database import Connection
from vkfarm_coordinator.mirror import Mirror


def keep(connection: Connection, mirror: Mirror, commits: Iterable[str]) -> None:
    """Store those of the commits that are not on the main branch."""
    for commit in sorted(commits):
        if pack := mirror.pack(commit):
            repos.add_pack(connection, mirror.repo.name, commit, pack)


def recover(connection: Connection, mirror: Mirror, commits: Iterable[str]) -> list[str]:
    """Bring the commits into a mirror that lacks them, from the remote or the database. Return those still missing."""
    missing = [commit for commit in commits if not mirror.repository.has(commit)]
    if missing:
        mirror.fetch()
    for commit in missing:
        if not mirror.repository.has(commit) and (pack := repos.pack(connection, mirror.repo.name, commit)):
            mirror.unpack(pack)
    return [commit for commit in missing if not mirror.repository.has(commit)]
