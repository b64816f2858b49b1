"""The operator's harnesses: the routes that keep them, and the pruning of their old source archives."""

from datetime import timedelta

from vkfarm.store import harnesses
from vkfarm_coordinator.context import CoordinatorContext, Feature
from vkfarm_coordinator.harness.routes import router
from vkfarm_coordinator.periodic import PeriodicTask

UNUSED = timedelta(days=1)


def feature(context: CoordinatorContext) -> Feature:
    def prune() -> bool:
        with context.database.transaction() as connection:
            harnesses.prune_archives(connection, UNUSED)
        return False

    return Feature(guarded=[router], tasks=[PeriodicTask("pruning archives", prune, every=600)])
