"""This module has the measuring child's code imported ahead of need. It must itself be quick to import."""

from vkfarm_worker.devices.environment import inherited_environment
from vkfarm_worker.processes.launching import start_fork_server

PRELOADED = (
    "vkfarm_worker.runners.shader.child.main",
    "vkfarm_worker.runners.shader.child.server",
    "vkfarm_worker.sensors.nvml",
    "numpy.random",
    "cffi",
)


def preload_children() -> None:
    start_fork_server(PRELOADED, inherited_environment())
