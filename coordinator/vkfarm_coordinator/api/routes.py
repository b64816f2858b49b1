"""These routes add and read repositories and runs, and list devices."""

from typing import Any

from fastapi import APIRouter

from vkfarm.errors import InputError, UnavailableError
from vkfarm.git.repository import check_revision
from vkfarm.model.repo import Repo, check_name, check_url
from vkfarm.model.run import Request
from vkfarm.report.document import document
from vkfarm.report.model import Report
from vkfarm.store import reports, repos, runs
from vkfarm.store.fleet import inventory
from vkfarm_coordinator.context import ContextDependency

router = APIRouter(prefix="/api")


@router.post("/repos", status_code=201)
def add_repo(repo: Repo, context: ContextDependency) -> Repo:
    check_name(repo.name)
    check_url(repo.url)
    try:
        repo = repo.model_copy(update={"main_branch": context.mirrors.open(repo).main_branch()})
    except UnavailableError as error:
        raise InputError(str(error)) from None
    with context.database.transaction() as connection:
        repos.add(connection, repo)
    return repo


@router.get("/repos")
def list_repos(context: ContextDependency) -> list[Repo]:
    with context.database.transaction() as connection:
        return repos.listing(connection)


@router.post("/runs", status_code=202)
def post_run(request: Request, context: ContextDependency) -> dict[str, Any]:
    for revision in (request.commit, request.base, request.target):
        if revision is not None:
            check_revision(revision)
    with context.database.transaction() as connection:
        report = reports.report(connection, runs.create(connection, request))
    context.wake_planner()
    return document(report)


@router.get("/runs/{run}")
def get_run(run: int, context: ContextDependency) -> dict[str, Any]:
    return document(get_report(run, context))


@router.get("/runs/{run}/report")
def get_report(run: int, context: ContextDependency, results: bool = True) -> Report:
    """Return the report as the command line reads it."""
    with context.database.transaction() as connection:
        return reports.report(connection, run, results=results)


@router.get("/devices")
def list_devices(context: ContextDependency) -> list[inventory.DeviceStatus]:
    with context.database.transaction() as connection:
        return inventory.devices(connection)
