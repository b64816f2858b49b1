"""The operator's harnesses: the routes that keep them, their place in planning, and the clearing of old sources."""

from datetime import timedelta

from vkfarm.store import harnesses
from vkfarm_coordinator.context import Context, Feature
from vkfarm_coordinator.duty import Duty
from vkfarm_coordinator.harnesses.routes import router

UNUSED = timedelta(days=1)


def feature(context: Context) -> Feature:
    def prune() -> bool:
        with context.database.transaction() as connection:
            harnesses.prune_archives(connection, UNUSED)
        return False

    return Feature(guarded=[router], duties=[Duty("pruning archives", prune, every=600)])
