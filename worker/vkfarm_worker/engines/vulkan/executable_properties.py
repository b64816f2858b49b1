"""This module reads a compiler's statistics through VK_KHR_pipeline_executable_properties."""

from collections.abc import Hashable, Mapping
from contextlib import ExitStack

from vkfarm.model.plan import Plan
from vkfarm_worker.engines.vulkan.api import Handle, extension, listing, text, vk
from vkfarm_worker.engines.vulkan.logical_device import LogicalDevice
from vkfarm_worker.engines.vulkan.pipeline import Pipeline, pipeline_key

_MEMBERS = ("b32", "i64", "u64", "f64")
"""This names the member of the value's union for each `VkPipelineExecutableStatisticFormatKHR`."""


def plan_statistics(context: LogicalDevice, plan: Plan, modules: Mapping[str, bytes]) -> dict[str, float]:
    """Return the statistics under the driver's names, each prefixed with `pass N: ` if there are several passes."""
    found: dict[str, float] = {}
    compiled: dict[Hashable, dict[str, float]] = {}
    for number, step in enumerate(dict.fromkeys(plan.passes), 1):
        if (key := pipeline_key(step)) not in compiled:
            with ExitStack() as owner:
                flags = vk.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR
                compiled[key] = _read(context, Pipeline(context, step, modules[step.spirv], owner, flags).handle)
        prefix = f"pass {number}: " if len(plan.passes) > 1 else ""
        found |= {prefix + name: value for name, value in compiled[key].items()}
    return found


def is_measure(name: str, value: float) -> bool:
    """Return whether a statistic is a real quantity. Drivers also report hashes, and NVIDIA's a size of 2^36."""
    return 0 <= value < 2**32 and "hash" not in name.casefold()


def _read(context: LogicalDevice, pipeline: Handle) -> dict[str, float]:
    instance, device = context.physical.instance, context.device
    query = extension(instance, "vkGetPipelineExecutablePropertiesKHR")
    executables = listing("VkPipelineExecutablePropertiesKHR", query, device, vk.VkPipelineInfoKHR(pipeline=pipeline))
    if len(executables) == 0:
        return {}
    query = extension(instance, "vkGetPipelineExecutableStatisticsKHR")
    info = vk.VkPipelineExecutableInfoKHR(pipeline=pipeline, executableIndex=0)
    statistics = listing("VkPipelineExecutableStatisticKHR", query, device, info)
    values = {
        text(statistic.name): float(getattr(statistic.value, _MEMBERS[statistic.format])) for statistic in statistics
    }
    return {name: value for name, value in values.items() if is_measure(name, value)}
