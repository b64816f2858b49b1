"""Runs each new commit of a main branch against its first parent. It asks git, so any remote will do."""

import logging
from functools import partial

from vkfarm.errors import NotFoundError
from vkfarm.git.repository import Commit
from vkfarm.model.repo import Repo
from vkfarm.model.run import Priority, Request, Selection
from vkfarm.store import repos, runs
from vkfarm.store.database import Connection
from vkfarm_coordinator.forge import cursors, watches
from vkfarm_coordinator.forge.context import BotContext
from vkfarm_coordinator.mirror import Mirror

log = logging.getLogger(__name__)

LARGEST_PUSH = 50


def follow_branches(hub: BotContext) -> bool:
    with hub.database.transaction() as connection:
        followed = [repo for repo in repos.listing(connection) if repo.poll or hub.serves(repo)]
        due = cursors.due(connection, "branch", followed)
    for repo in due:
        cursors.advance(hub.database, repo, "branch", hub.poll_interval, partial(_read, hub))
        hub.context.wake_planner()
    return False


def _read(hub: BotContext, connection: Connection, repo: Repo, seen: str) -> str:
    mirror, branch = hub.context.mirrors.open(repo), f"refs/heads/{repo.main_branch}"
    mirror.fetch(f"+{branch}:{branch}")
    tip = mirror.repository.commit(branch).hash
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
        if hub.serves(repo):
            watches.add(connection, run, repo.name, commit.hash, None, remark if commit.hash == tip else "")
    return tip


def _new_commits(mirror: Mirror, seen: str, tip: str) -> tuple[list[Commit], int]:
    """The oldest first, and how many older ones are left out. Where nothing was seen before, just the tip."""
    try:
        span = f"{mirror.commit(seen).hash}..{tip}" if seen else ""
    except NotFoundError:
        span = ""
    if not span:
        return [mirror.repository.commit(tip)], 0
    commits = mirror.repository.commits("--first-parent", f"--max-count={LARGEST_PUSH}", span)
    return commits[::-1], int(mirror.repository.git("rev-list", "--first-parent", "--count", span)) - len(commits)
