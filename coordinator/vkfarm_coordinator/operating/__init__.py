"""Running a fleet: workers' credentials, steering of runs and devices, and metrics."""

from functools import partial

from vkfarm_coordinator.context import Context, Feature
from vkfarm_coordinator.duty import Duty
from vkfarm_coordinator.operating import metrics, routes
from vkfarm_coordinator.operating.access import Access


def feature(context: Context) -> Feature:
    access = Access(context.database)
    return Feature(
        guarded=[routes.router, routes.workers_router(access), metrics.router],
        duties=[
            Duty("access", access.step, every=1),
            Duty("totalling jobs", partial(metrics.fold_totals, context.database), every=60),
        ],
    )
