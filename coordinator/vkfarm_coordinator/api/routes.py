"""These routes post and read runs, and list devices."""

from typing import Any

from fastapi import APIRouter

from vkfarm.git.repository import check_revision
from vkfarm.model.run import Request
from vkfarm.report.document import document
from vkfarm.report.model import Report
from vkfarm.store import reports, runs
from vkfarm.store.fleet import inventory
from vkfarm_coordinator.context import ContextDependency

router = APIRouter(prefix="/api")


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
