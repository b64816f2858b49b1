"""The coordinator imports and exports run files, and gives out the sources for bundles."""

from vkfarm_coordinator.context import CoordinatorContext, Feature
from vkfarm_coordinator.exchange.routes import router


def feature(context: CoordinatorContext) -> Feature:
    return Feature(guarded=[router])
