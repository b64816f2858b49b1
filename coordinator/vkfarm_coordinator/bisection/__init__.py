"""The coordinator bisects on the affected pools, on request or after a regression, and fills in ranges."""

from functools import partial
from typing import Any

from fastapi import APIRouter

from vkfarm.git.repository import check_revision
from vkfarm.model.run import Priority, RangeRequest
from vkfarm.report.document import document
from vkfarm.store import reports
from vkfarm.store.search import searches
from vkfarm_coordinator.bisection import ranges
from vkfarm_coordinator.bisection.runner import BisectionRunner
from vkfarm_coordinator.bisection.trigger import start_bisections
from vkfarm_coordinator.context import ContextDependency, CoordinatorContext, Feature
from vkfarm_coordinator.periodic import PeriodicTask
from vkfarm_coordinator.scheduler.turns import take_turn

router = APIRouter(prefix="/api")


@router.post("/bisections", status_code=202)
def post_bisection(request: RangeRequest, context: ContextDependency) -> dict[str, Any]:
    check_revision(request.base)
    check_revision(request.commit)
    with context.database.transaction() as connection:
        run = searches.create(connection, "bisect", request, Priority.MAIN_BRANCH)
        return document(reports.report(connection, run))


def feature(context: CoordinatorContext) -> Feature:
    tasks = [
        PeriodicTask(
            "bisecting", partial(take_turn, context.database, ["bisect"], BisectionRunner(context).advance), every=0.3
        ),
        PeriodicTask("examining", partial(start_bisections, context), every=2),
    ]
    return Feature(guarded=[router, ranges.router], tasks=tasks)
