"""A regression on the main branch that spans several commits starts a bisection."""

import logging

from vkfarm.errors import VkfarmError
from vkfarm.model.run import Priority, RangeRequest, Selection
from vkfarm.store import repos
from vkfarm.store.search import searches
from vkfarm_coordinator.context import CoordinatorContext
from vkfarm_coordinator.mirror import Mirror

log = logging.getLogger(__name__)


def start_bisections(context: CoordinatorContext) -> bool:
    with context.database.transaction() as connection:
        suspects, more = searches.examine(connection)
        for run in suspects:
            if _on_the_main_branch(context.mirrors.open(repos.find(connection, run.repo)), run):
                selection = Selection.model_validate(run.selection or {})
                request = RangeRequest(repo=run.repo, base=run.base, commit=run.head, selection=selection)
                search = searches.create(connection, "bisect", request, Priority.BACKGROUND, parent=run.id)
                log.info("run=%d is slower over several commits, and run=%d bisects them", run.id, search)
    return more


def _on_the_main_branch(mirror: Mirror, run: searches.Suspect) -> bool:
    """Return whether head is in the main branch, and several of its commits lead there from base."""
    repository = mirror.repository
    try:
        if not repository.has(run.head):  # Another coordinator planned the run.
            mirror.fetch()
        return (
            repository.is_ancestor(run.head, f"refs/heads/{mirror.repo.main_branch}")
            and repository.is_ancestor(run.base, run.head)
            and len(repository.commits("--first-parent", "--max-count=2", run.head, f"^{run.base}")) > 1
        )
    except VkfarmError as error:
        log.warning("run=%d is not bisected: %s", run.id, error)
        return False
