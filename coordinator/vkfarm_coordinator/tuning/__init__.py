"""Tuning on each pool of the fleet."""

from functools import partial
from typing import Any

from fastapi import APIRouter

from vkfarm.git import check_revision
from vkfarm.report.document import document
from vkfarm.run import Priority, TuneRequest
from vkfarm.store import reports, searches
from vkfarm_coordinator.context import Context, Farm, Feature
from vkfarm_coordinator.duty import Duty
from vkfarm_coordinator.searching import take_turn
from vkfarm_coordinator.tuning.tuner import Tuner

router = APIRouter(prefix="/api")


@router.post("/tunings", status_code=202)
def post_tuning(request: TuneRequest, farm: Farm) -> dict[str, Any]:
    check_revision(request.commit)
    with farm.database.transaction() as connection:
        return document(reports.report(connection, searches.create(connection, "tune", request, Priority.BACKGROUND)))


def feature(context: Context) -> Feature:
    turn = partial(take_turn, context, "tune", Tuner(context).advance)
    return Feature(guarded=[router], duties=[Duty("tuning", turn, every=0.3)])
