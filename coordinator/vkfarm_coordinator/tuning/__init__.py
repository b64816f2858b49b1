"""The coordinator tunes kernels on each pool of the fleet."""

from functools import partial
from typing import Any

from fastapi import APIRouter

from vkfarm.git.repository import check_revision
from vkfarm.model.run import Priority, TuneRequest
from vkfarm.report.document import document
from vkfarm.store import reports
from vkfarm.store.search import searches
from vkfarm_coordinator.context import ContextDependency, CoordinatorContext, Feature
from vkfarm_coordinator.periodic import PeriodicTask
from vkfarm_coordinator.scheduler.turns import take_turn
from vkfarm_coordinator.tuning.runner import TuningRunner

router = APIRouter(prefix="/api")


@router.post("/tunings", status_code=202)
def post_tuning(request: TuneRequest, context: ContextDependency) -> dict[str, Any]:
    check_revision(request.commit)
    with context.database.transaction() as connection:
        return document(reports.report(connection, searches.create(connection, "tune", request, Priority.BACKGROUND)))


def feature(context: CoordinatorContext) -> Feature:
    turn = partial(take_turn, context.database, ["tune"], TuningRunner(context).advance)
    return Feature(guarded=[router], tasks=[PeriodicTask("tuning", turn, every=0.3)])
