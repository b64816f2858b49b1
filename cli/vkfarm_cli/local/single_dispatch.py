"""`vkfarm bench --once` dispatches one benchmark a single time, for a profiler to capture."""

from vkfarm.errors import InputError
from vkfarm.git.repository import Commit
from vkfarm.model.device import Pool
from vkfarm.model.run import Selection
from vkfarm.util.text import listed
from vkfarm_cli.local.runner import local_devices
from vkfarm_cli.local.workspace import Workspace
from vkfarm_cli.toolchain.provision import provide
from vkfarm_worker.devices.locks import device_lock
from vkfarm_worker.runners.shader.parent.single_dispatch import dispatch_once


def dispatch_benchmark(workspace: Workspace, head: Commit | None, selection: Selection) -> tuple[str, Pool]:
    """Dispatch the selected benchmark on the first selected device. Return its name and the device's pool."""
    provide("glslc")
    device = local_devices(selection)[0]
    preparation = workspace.prepare(None, head, [device.pool], selection, "bench")
    work = preparation.work[device.pool.key]
    arms = [arm for measurement in work.measurements for arm in measurement.arms]
    if not arms:
        raise InputError(f"{work.results[0].benchmark} is {work.results[0].verdict}: {work.results[0].detail}")
    names = [arm.benchmarks[0] for arm in arms]
    if len(arms) > 1:
        raise InputError(f"--once takes one benchmark: choose with --only among {listed(names)}")
    with device_lock(device):
        dispatch_once(device, arms[0].plan, preparation.modules, selection.engine)
    return names[0], device.pool
