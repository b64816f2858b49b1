"""This program prints the devices that its environment lets it see. A broken driver crashes only this process."""

import socket
import sys

from vkfarm.errors import UnavailableError, VkfarmError
from vkfarm.model.device import Device
from vkfarm_worker.devices.probing import Survey
from vkfarm_worker.engines.interface import VulkanCallError
from vkfarm_worker.engines.kp.loader import load_kp

# The loader says with these that it has no driver, or that its drivers have no hardware.
_NOTHING_THERE = (
    ("vkCreateInstance", "VK_ERROR_INCOMPATIBLE_DRIVER"),
    ("vkEnumeratePhysicalDevices", "VK_ERROR_INITIALIZATION_FAILED"),
)


def find_devices() -> Survey:
    from vkfarm_worker.engines.vulkan import description
    from vkfarm_worker.engines.vulkan.physical_device import VulkanInstance

    try:
        found = VulkanInstance().devices()
    except VulkanCallError as error:
        if (error.command, error.result) in _NOTHING_THERE:
            return Survey()
        raise
    has_kp, faults = _try_kp() if found else (False, [])
    devices = []
    for index, physical in enumerate(found):
        if physical.version < (1, 1):
            faults.append(f"{physical.name}: it has Vulkan 1.0, and vkfarm needs 1.1")
            continue
        engines = ("kp", "vulkan") if has_kp and physical.limits.timestampComputeAndGraphics else ("vulkan",)
        pool = description.pool(physical)
        if fault := description.timing_fault(physical):
            faults.append(f"{pool.name}: {fault}")
        devices.append(
            Device(
                pool=pool,
                host=socket.gethostname(),
                slot=description.slot(physical),
                index=index,
                engines=() if fault else engines,
                integrated=physical.integrated,
                queue_family=description.queue_family(physical),
            )
        )
    return Survey(devices=tuple(devices), faults=tuple(faults))


def _try_kp() -> tuple[bool, list[str]]:
    try:
        return load_kp() is not None, []
    except UnavailableError as error:
        return False, [str(error)]


def main() -> None:
    try:
        survey = find_devices()
    except VkfarmError as error:
        survey = Survey(faults=(str(error),))
    # Drivers print to standard output too, so the answer takes a line of its own.
    sys.stdout.write(f"\n{survey.model_dump_json()}\n")


if __name__ == "__main__":
    main()
