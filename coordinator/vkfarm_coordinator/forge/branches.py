"""Each new commit of a main branch is run against its first parent. Only git is asked, so any remote will do."""

import logging

from vkfarm.errors import NotFoundError
from vkfarm.git.repository import Commit
from vkfarm.model.repo import Repo
from vkfarm.model.run import Priority, Request, Selection
from vkfarm.store import repos, runs
from vkfarm.store.database import Connection
from vkfarm.store.forge import watches
from vkfarm_coordinator.context import CoordinatorContext
from vkfarm_coordinator.forge import feeds, merge_queue
from vkfarm_coordinator.forge.interface import Forge
from vkfarm_coordinator.mirror import Mirror

log = logging.getLogger(__name__)

LARGEST_PUSH = 50


def follow_branches(context: CoordinatorContext, forge: Forge) -> bool:
    """Follow the repositories that ask for it, and those that the forge serves, with their merge queues."""

    def read(connection: Connection, repo: Repo, seen: str) -> str:
        mirror = context.mirrors.open(repo)
        mirror.fetch()
        if forge.serves(repo):
            merge_queue.follow(connection, forge, mirror)
        return _run_new_commits(connection, mirror, seen, watched=forge.serves(repo))

    with context.database.transaction() as connection:
        followed = [repo for repo in repos.listing(connection) if repo.poll or forge.serves(repo)]
    if feeds.read_due(context.database, followed, "branch", forge.poll_interval, read):
        context.wake_planner()
    return False


def _run_new_commits(connection: Connection, mirror: Mirror, seen: str, *, watched: bool) -> str:
    """Post a run for each commit after `seen` that has none, and return the tip."""
    repo, tip = mirror.repo, mirror.main_tip().hash
    if tip == seen:
        return tip
    commits, skipped = _new_commits(mirror, seen, tip)
    remark = f"{skipped:,} earlier commits of this push were not run" if skipped else ""
    if remark:
        log.warning("%s: at %s, %s", repo.name, tip[:10], remark)
    earlier = runs.existing(connection, repo.name, commits, Selection())
    for commit in commits:
        request = Request(repo=repo.name, commit=commit.hash)
        run = earlier.get(commit.hash) or runs.create(connection, request, Priority.MAIN_BRANCH)
        if watched:
            watches.add(connection, run, repo.name, commit.hash, None, remark if commit.hash == tip else "")
    return tip


def _new_commits(mirror: Mirror, seen: str, tip: str) -> tuple[list[Commit], int]:
    """Return the new commits, oldest first, and how many older ones are left out. At first only the tip is new."""
    try:
        span = f"{mirror.commit(seen).hash}..{tip}" if seen else ""
    except NotFoundError:
        span = ""
    if not span:
        return [mirror.repository.commit(tip)], 0
    commits = mirror.repository.commits("--first-parent", f"--max-count={LARGEST_PUSH}", span)
    return commits[::-1], int(mirror.repository.git("rev-list", "--first-parent", "--count", span)) - len(commits)
