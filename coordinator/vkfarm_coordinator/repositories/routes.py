"""These routes add, list, move and remove repositories."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter

from vkfarm.errors import InputError, NotFoundError, UnavailableError
from vkfarm.model.record import Record
from vkfarm.model.repo import Repo, check_name, check_url
from vkfarm.store import repos, runs
from vkfarm_coordinator.context import ContextDependency, CoordinatorContext

router = APIRouter(prefix="/api/repos")


class RepoLocation(Record):
    url: str
    main_branch: str = ""
    """If this is empty, the main branch stays, or is the remote's own where the remote has none of that name."""


@router.post("", status_code=201)
def add_repo(repo: Repo, context: ContextDependency) -> Repo:
    check_name(repo.name)
    repo = _reached(context, repo, repo.main_branch)
    with context.database.transaction() as connection:
        repos.add(connection, repo)
    return repo


@router.get("")
def list_repos(context: ContextDependency) -> list[Repo]:
    with context.database.transaction() as connection:
        return repos.listing(connection)


@router.patch("/{name}")
def move_repo(name: str, location: RepoLocation, context: ContextDependency) -> Repo:
    with context.database.transaction() as connection:
        repo = repos.find_even_removed(connection, name).model_copy(update={"url": location.url})
    repo = _reached(context, repo, location.main_branch, likely=repo.main_branch)
    with context.database.transaction() as connection:
        repos.set_location(connection, repo)
    context.wake_planner()
    return repo


@router.delete("/{name}")
def remove_repo(name: str, context: ContextDependency) -> dict[str, Any]:
    with context.database.transaction() as connection:
        repo = repos.find(connection, name)
        cancelled = [run for run in repos.remove(connection, name) if runs.cancel(connection, run)]
    return {"removed": name, "url": repo.url, "cancelled": cancelled}


def _reached(context: CoordinatorContext, repo: Repo, wanted: str, likely: str = "") -> Repo:
    """Return the repository with the main branch that its remote confirms."""
    check_url(repo.url)
    mirror, branch = context.mirrors.open(repo), ""
    try:
        if likely and not wanted:
            with suppress(NotFoundError):
                branch = mirror.main_branch(likely)
        return repo.model_copy(update={"main_branch": branch or mirror.main_branch(wanted)})
    except (UnavailableError, NotFoundError) as error:
        raise InputError(str(error)) from None
