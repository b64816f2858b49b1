from vkfarm_coordinator.context import Context, Feature


def feature(context: Context) -> Feature:
    return Feature()
