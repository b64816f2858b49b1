"""These tasks keep the main branch's history: its order, regressions, gaps, changes of driver, and creep."""

from datetime import timedelta
from functools import partial

from pydantic import Field

from vkfarm.settings import Variables
from vkfarm_coordinator.context import CoordinatorContext, Feature
from vkfarm_coordinator.history import acceptance
from vkfarm_coordinator.history.creep import CreepChecker
from vkfarm_coordinator.history.drivers import DriverWatcher
from vkfarm_coordinator.history.gaps import close_gaps
from vkfarm_coordinator.history.order import BranchRecorder
from vkfarm_coordinator.history.regression_indexer import RegressionIndexer
from vkfarm_coordinator.history.requeue import Requeuer
from vkfarm_coordinator.periodic import PeriodicTask


class HistorySettings(Variables):
    creep_hours: float = Field(default=24.0, ge=0, le=24 * 365)
    """This many hours pass between two checks for creep; 0 turns them off."""


def feature(context: CoordinatorContext) -> Feature:
    database, mirrors = context.database, context.mirrors
    tasks = [
        PeriodicTask("recording the main branch", BranchRecorder(database, mirrors).step, every=2),
        PeriodicTask("indexing regressions", RegressionIndexer(database).step, every=1),
        PeriodicTask("closing gaps", partial(close_gaps, database, context.wake_planner), every=15),
        PeriodicTask("noticing drivers", DriverWatcher(database, context.wake_planner).step, every=2),
        PeriodicTask("requeuing", Requeuer(database, mirrors, context.wake_dispatcher).step, every=2),
    ]
    if hours := HistorySettings.read().creep_hours:
        creep = CreepChecker(database, timedelta(hours=hours), context.wake_planner)
        tasks.append(PeriodicTask("checking for creep", creep.step, every=min(60, max(1, hours * 360))))
    return Feature(guarded=[acceptance.router], tasks=tasks)
