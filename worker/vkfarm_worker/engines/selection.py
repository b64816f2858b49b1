"""This module opens a device's engines and chooses between them. The process must have the device's environment."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache, cached_property
from typing import TYPE_CHECKING

from vkfarm.errors import UnavailableError, VkfarmError
from vkfarm.model.device import Device
from vkfarm.model.job import EngineName
from vkfarm.model.plan import Plan
from vkfarm_worker.engines.interface import Engine, UnsupportedPlanError
from vkfarm_worker.engines.kp.loader import load_kp
from vkfarm_worker.engines.shared_pipelines import SharedPipelines

if TYPE_CHECKING:
    from vkfarm_worker.engines.vulkan.physical_device import PhysicalDevice

KP_BYTES = 32 << 20
"""kp mirrors every buffer in host memory and is slow to do so, so a larger measurement goes to `vulkan`."""


class Engines:
    """This holds a device's engines. Making the first loads Vulkan, so any process may import this module."""

    def __init__(self, device: Device) -> None:
        from vkfarm_worker.engines.vulkan.engine import VulkanEngine
        from vkfarm_worker.engines.vulkan.physical_device import USUAL, VulkanInstance

        @cache
        def declaring(version: tuple[int, int]) -> "PhysicalDevice":
            instance = VulkanInstance(version)
            instances.callback(instance.close)
            return _verified(instance.devices(), device)

        self._device = device
        with ExitStack() as owner:
            instances = owner.enter_context(ExitStack())  # Entered first, so they outlive their devices.
            self._physical = declaring(USUAL)
            self.vulkan = VulkanEngine(declaring, device.pool.capabilities, SharedPipelines(device))
            owner.callback(self.vulkan.close)
            self._objects = owner.pop_all()

    def choose(self, plans: Sequence[Plan], forced: EngineName | None = None) -> Engine:
        """Return one engine for all the plans: kp where it can express them, else `vulkan`."""
        if forced is None:
            # kp adds to the time of each dispatch, which would show as a change where their numbers differ.
            alike = len({plan.timed_passes for plan in plans}) <= 1
            suits_kp = "kp" in self._device.engines and alike and _bytes(plans) <= KP_BYTES
            return self._kp if suits_kp and not any(map(self._kp.refusal, plans)) else self.vulkan
        engine = self._kp if forced == "kp" else self.vulkan
        for plan in plans:
            if reason := engine.refusal(plan):
                raise UnsupportedPlanError(f"the {forced} engine cannot run this: {reason}")
        return engine

    def statistics(self, plan: Plan, modules: Mapping[str, bytes], beside: Sequence[Plan] = ()) -> dict[str, float]:
        """Return what the driver's compiler reports of the plan, if anything, from pipelines that are never timed."""
        return self.vulkan.statistics(plan, modules, beside)

    def warm_up(self) -> None:
        """Create the logical devices that most plans need. A software device's would take the cores of other work."""
        self.vulkan.warm_up()
        if "kp" in self._device.engines and not self._device.pool.software:
            with suppress(VkfarmError):  # A plan that needs it will say so.
                self._kp.warm_up()

    def close(self) -> None:
        self._objects.close()

    @cached_property
    def _kp(self) -> Engine:
        from vkfarm_worker.engines.kp.engine import KpEngine

        kp = load_kp() if "kp" in self._device.engines else None
        if kp is None:
            raise UnsupportedPlanError(
                f"{self._device.pool.label} has no kp engine on this host; `vkfarm setup` builds it"
            )
        engine = KpEngine(kp, self._physical, self._device.index, self.vulkan.refusal)
        self._objects.callback(engine.close)
        return engine


def _bytes(plans: Sequence[Plan]) -> int:
    return sum(buffer.size for plan in plans for buffer in plan.buffers if buffer.kind != "host")


def _verified(found: Sequence["PhysicalDevice"], device: Device) -> "PhysicalDevice":
    """Return the physical device at the device's index, unless a new card or driver has changed what is there."""
    from vkfarm_worker.engines.vulkan import description

    expected = f"{device.pool.name} ({device.pool.driver}) at {device.slot}"
    if device.index >= len(found):
        raise UnavailableError(f"{expected} is no longer there")
    physical = found[device.index]
    pool, slot = description.pool(physical), description.slot(physical)
    if (pool.key, slot) != (device.pool.key, device.slot):
        raise UnavailableError(f"{expected} has given way to {pool.name} ({pool.driver}) at {slot}")
    return physical
