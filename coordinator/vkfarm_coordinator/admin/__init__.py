"""Running a fleet: workers' credentials, steering of runs and devices, and metrics."""

from functools import partial

from vkfarm_coordinator.admin import metrics, routes
from vkfarm_coordinator.admin.access import Access
from vkfarm_coordinator.context import CoordinatorContext, Feature
from vkfarm_coordinator.periodic import PeriodicTask


def feature(context: CoordinatorContext) -> Feature:
    access = Access(context.database)
    return Feature(
        guarded=[routes.router, routes.workers_router(access), metrics.router],
        tasks=[
            PeriodicTask("access", access.step, every=1),
            PeriodicTask("totalling jobs", partial(metrics.fold_totals, context.database), every=60),
        ],
    )
