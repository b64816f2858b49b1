"""The main branch's first-parent order is copied from the mirror whenever a fetch has moved it."""

import logging

from vkfarm.errors import NotFoundError, VkfarmError
from vkfarm.model.repo import Repo
from vkfarm.store import locks, repos
from vkfarm.store.database import Database
from vkfarm.store.history import main_branch
from vkfarm.store.locks import Lock
from vkfarm_coordinator.mirror import Mirror, Mirrors

log = logging.getLogger(__name__)


class BranchRecorder:
    def __init__(self, database: Database, mirrors: Mirrors) -> None:
        self._database, self._mirrors = database, mirrors
        self._opened: dict[str, Mirror] = {}
        self._seen: dict[str, object] = {}

    def step(self) -> bool:
        with self._database.transaction() as connection:
            known = repos.listing(connection)
        for repo in known:
            mirror = self._mirror(repo)
            stamp = _stamp(mirror)
            if self._seen.get(repo.name) == stamp:
                continue
            try:
                self._follow(mirror)
            except NotFoundError:
                pass  # The branch has not been fetched yet.
            except VkfarmError as error:
                log.debug("the order of %s waits: %s", repo.name, error)
                continue
            self._seen[repo.name] = stamp
        return False

    def _mirror(self, repo: Repo) -> Mirror:
        if repo.name not in self._opened or self._opened[repo.name].repo != repo:
            self._opened[repo.name] = self._mirrors.open(repo)
        return self._opened[repo.name]

    def _follow(self, mirror: Mirror) -> None:
        name = mirror.repo.name
        order = _first_parents(mirror)
        with self._database.transaction() as connection:
            stored = main_branch.hashes(connection, name)
        if order == stored:
            return
        if order[: len(stored)] != stored:
            mirror.fetch()  # It is a force-push, unless another coordinator's mirror is newer than this one.
            order = _first_parents(mirror)
        with self._database.transaction() as connection:
            locks.acquire(connection, Lock.HISTORY)
            pairs = zip(order, main_branch.hashes(connection, name), strict=False)
            kept = sum(ours == theirs for ours, theirs in pairs)
            added = mirror.repository.commits("--first-parent", f"--max-count={len(order) - kept}", order[-1])
            main_branch.rewrite(connection, name, kept, added[::-1])


def _first_parents(mirror: Mirror) -> list[str]:
    tip = mirror.main_tip()
    return mirror.repository.git("rev-list", "--first-parent", "--reverse", tip.hash, "--").split()


def _stamp(mirror: Mirror) -> object:
    """Return a value that changes whenever the branch may have moved. It reads files that git replaces whole."""
    branch = mirror.repo.main_branch
    stamps: list[object] = [branch]
    for name in (f"refs/heads/{branch}", "packed-refs", "reftable/tables.list"):
        try:
            status = (mirror.repository.path / name).stat()
            stamps.append((name, status.st_ino, status.st_mtime_ns))
        except OSError:
            continue
    return stamps
