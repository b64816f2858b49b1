"""Operators manage workers' credentials, runs and devices through this feature, and read its metrics."""

from functools import partial

from vkfarm_coordinator.admin import metrics, routes
from vkfarm_coordinator.admin.access import AccessManager
from vkfarm_coordinator.context import CoordinatorContext, Feature
from vkfarm_coordinator.periodic import PeriodicTask


def feature(context: CoordinatorContext) -> Feature:
    access = AccessManager(context.database)
    return Feature(
        guarded=[routes.router, routes.workers_router(access), metrics.router],
        tasks=[
            PeriodicTask("syncing credentials", access.step, every=1),
            PeriodicTask("totalling jobs", partial(metrics.fold_totals, context.database), every=60),
        ],
    )
