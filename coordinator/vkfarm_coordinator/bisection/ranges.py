"""This route posts a run for each commit of a range that has none."""

from fastapi import APIRouter

from vkfarm.git.repository import check_revision
from vkfarm.model.run import Priority, RangeRequest, Request
from vkfarm.store import repos, runs
from vkfarm_coordinator.context import ContextDependency

MOST_COMMITS = 500

router = APIRouter(prefix="/api")


@router.post("/ranges", status_code=202)
def post_range(request: RangeRequest, context: ContextDependency) -> dict[str, list[int]]:
    """Answer with `runs`, one for each commit and the oldest first, and `posted`, those of them that are new."""
    ends = [check_revision(revision) for revision in (request.base, request.commit)]
    with context.database.transaction() as connection:
        repo = repos.find(connection, request.repo)
    mirror = context.mirrors.open(repo)
    mirror.fetch()
    base, head = map(mirror.commit, ends)
    commits = mirror.repository.between(base, head, MOST_COMMITS)
    first_parent = mirror.repository.commit(commits[0].parents[0]) if commits[0].parents else None
    posted = []
    with context.database.transaction() as connection:
        found = runs.existing(connection, repo.name, commits, request.selection)
        for parent, commit in zip([first_parent, *commits], commits, strict=False):
            if commit.hash not in found:
                one = Request(
                    repo=repo.name, commit=commit.hash, base=parent and parent.hash, selection=request.selection
                )
                found[commit.hash] = run = runs.create(connection, one, Priority.BACKGROUND)
                runs.resolve(connection, run, commit, parent)
                posted.append(run)
    context.wake_planner()
    return {"runs": [found[commit.hash] for commit in commits], "posted": posted}
