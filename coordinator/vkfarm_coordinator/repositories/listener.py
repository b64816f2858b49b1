"""What a mirror learns while it fetches is stored here, for all coordinators and for those who wait."""

import logging

from vkfarm.model.repo import Repo
from vkfarm.store import repos
from vkfarm.store.database import Database
from vkfarm.store.history import main_branch
from vkfarm_coordinator.mirror import Mirror, MirrorListener

log = logging.getLogger(__name__)


class StoringListener(MirrorListener):
    def __init__(self, database: Database) -> None:
        self._database = database

    def show_progress(self, repo: Repo, progress: str) -> None:
        log.info("%s", progress or f"The fetch of {repo.name} has ended.")
        with self._database.transaction() as connection:
            repos.set_fetch_progress(connection, repo.name, progress)

    def follow_rename(self, mirror: Mirror, branch: str) -> bool:
        """Follow a branch that holds all that is known of the old one. Any other is not the same under a new name."""
        repo, repository = mirror.repo, mirror.repository
        with self._database.transaction() as connection:
            for tip in main_branch.hashes(connection, repo.name)[-1:]:
                if not (repository.has(tip) and repository.is_ancestor(tip, f"refs/heads/{branch}")):
                    return False
            repos.rename_main_branch(connection, repo, branch)
        log.info("%s: the main branch %s is now called %s", repo.name, repo.main_branch, branch)
        return True
