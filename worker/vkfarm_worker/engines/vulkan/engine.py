"""The `vulkan` engine runs any plan that the device can."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from vkfarm.model.device import Capabilities
from vkfarm.model.plan import Binding, Pass, Plan
from vkfarm.spirv.registry import Version
from vkfarm_worker.engines.interface import Arrays, LoadedPlan, UnsupportedPlanError
from vkfarm_worker.engines.shared_pipelines import SharedPipelines
from vkfarm_worker.engines.vulkan.description import timing_fault
from vkfarm_worker.engines.vulkan.executable_properties import plan_statistics
from vkfarm_worker.engines.vulkan.features import is_unnamed
from vkfarm_worker.engines.vulkan.loaded_plan import DeviceTools, VulkanLoadedPlan
from vkfarm_worker.engines.vulkan.logical_device import DeviceRequirements, LogicalDevice
from vkfarm_worker.engines.vulkan.physical_device import USUAL, PhysicalDevice
from vkfarm_worker.engines.vulkan.resources import image_fault, texel_buffer_fault

KEPT_DEVICES = 3
"""Logical devices are slow to create and large to keep. Beyond this many, idle ones go, the oldest first."""


class VulkanEngine:
    name = "vulkan"

    def __init__(
        self, declaring: Callable[[Version], PhysicalDevice], capabilities: Capabilities, pipelines: SharedPipelines
    ) -> None:
        """Open the engine. `declaring` returns the device as an instance of the given Vulkan version sees it."""
        self._declaring, self._pipelines = declaring, pipelines
        self._physical = declaring(USUAL)
        self._capabilities = capabilities
        self._timing_fault = timing_fault(self._physical)
        self._tools: dict[DeviceRequirements, DeviceTools] = {}
        self._shares_places = False

    def refusal(self, plan: Plan) -> str:
        return self._timing_fault or next(self._compiling_faults(plan), "") or next(self._running_faults(plan), "")

    def load(
        self, plan: Plan, modules: Mapping[str, bytes], contents: Arrays, beside: Sequence[Plan] = ()
    ) -> LoadedPlan:
        if reason := self.refusal(plan):
            raise UnsupportedPlanError(f"the vulkan engine cannot run this: {reason}")
        tools = self._tools_for(plan, beside)
        for other in self._tools.values():
            if other is not tools:
                other.shared.drop_unused()
        tools.share_places(self._shares_places)
        tools.contents.keep_for([plan, *beside])
        if any(buffer.kind == "shared" for buffer in plan.buffers) and self._are_apart([plan, *beside]):
            plan = _unshared(plan)  # A lasting copy for each would give one side a lasting advantage.
        return VulkanLoadedPlan(tools, plan, modules, contents, beside)

    def reopen_if_apart(self, plans: Sequence[Plan]) -> None:
        if self._are_apart(plans):
            self.close()

    def share_places(self, on: bool) -> None:
        self._shares_places = on
        for tools in self._tools.values():
            tools.share_places(on)

    def warm_up(self) -> None:
        if not self._timing_fault:
            self._tools_for(Plan(buffers=(), passes=())).staging.upload([])

    def submit_nothing(self) -> None:
        """Wait for an empty submission, on the logical device that was used last."""
        with next(reversed(self._tools.values())).context.running():
            pass

    def statistics(self, plan: Plan, modules: Mapping[str, bytes], beside: Sequence[Plan] = ()) -> dict[str, float]:
        if reason := next(self._compiling_faults(plan), ""):
            raise UnsupportedPlanError(reason)
        if "pipelineExecutableInfo" not in self._physical.features:
            return {}
        return plan_statistics(self._tools_for(plan, beside).context, plan, modules)

    def close(self) -> None:
        while self._tools:
            self._tools.popitem()[1].close()

    def _are_apart(self, plans: Sequence[Plan]) -> bool:
        return len({DeviceRequirements.of(plan, self._physical).compilation for plan in plans}) > 1

    def _tools_for(self, plan: Plan, beside: Sequence[Plan] = ()) -> DeviceTools:
        """Return the plan's logical device. A plan beside it that the device must refuse adds nothing to that."""
        others = (DeviceRequirements.of(other, self._physical) for other in beside)
        needs = DeviceRequirements.of(plan, self._physical).shared_with(
            other for other in others if not self._lacking(other)
        )
        tools = self._tools.pop(needs, None)
        if tools is None:
            idle = [key for key, tools in self._tools.items() if not tools.loaded_plans]
            for key in idle[: max(len(self._tools) + 1 - KEPT_DEVICES, 0)]:
                self._tools.pop(key).close()
            tools = DeviceTools(LogicalDevice(self._declaring(needs.declared), needs), self._pipelines)
        self._tools[needs] = tools
        return tools

    def _lacking(self, needs: DeviceRequirements) -> list[str]:
        named = {feature for feature in needs.features - self._physical.features if not is_unnamed(feature)}
        return sorted(named | (needs.extensions - self._physical.extensions))

    def _compiling_faults(self, plan: Plan) -> Iterator[str]:
        physical = self._physical
        if plan.api_version > physical.version:
            yield "the device lacks Vulkan {}.{}".format(*plan.api_version)
        needs = DeviceRequirements.of(plan, physical)
        if not physical.compute_families.get(needs.queue_family) and plan.queue_family is not None:
            yield f"the device's queue family {needs.queue_family} cannot time compute work"
        if lacking := self._lacking(needs):
            yield f"the device lacks {', '.join(lacking)}"
        for step in plan.passes:
            if step.subgroup_size and step.subgroup_size not in self._capabilities.subgroup_sizes:
                yield f"the device lacks subgroups of {step.subgroup_size}"
            yield from self._beyond("the push constants", len(step.push_constants) // 2, "maxPushConstantsSize")

    def _running_faults(self, plan: Plan) -> Iterator[str]:
        sizes = {buffer.name: buffer.size for buffer in plan.buffers}
        for step in plan.passes:
            yield from self._grid_faults(step)
            for binding in step.bindings:
                yield from self._binding_faults(binding, sizes.get(binding.buffer, 0))
        for buffer in plan.buffers:
            if buffer.kind == "image":
                yield from filter(None, [image_fault(self._physical, plan, buffer)])

    def _binding_faults(self, binding: Binding, buffer_size: int) -> Iterator[str]:
        limits, kind = self._physical.limits, binding.descriptor.partition("_")[0].title()
        if binding.set >= limits.maxBoundDescriptorSets:
            yield f"set {binding.set} is beyond the device's maxBoundDescriptorSets ({limits.maxBoundDescriptorSets})"
        if not binding.descriptor.endswith("_buffer"):
            return
        if "texel" in binding.descriptor:
            yield from filter(None, [texel_buffer_fault(self._physical, binding)])
            return
        size = binding.size or buffer_size - binding.offset
        yield from self._beyond(f"buffer {binding.buffer}", size, f"max{kind}BufferRange")
        if binding.offset % (alignment := getattr(limits, f"min{kind}BufferOffsetAlignment")):
            yield f"the offset into {binding.buffer} ({binding.offset}) is not a multiple of the device's {alignment}"

    def _grid_faults(self, step: Pass) -> Iterator[str]:
        for axis, count in enumerate(step.groups):
            yield from self._beyond("the grid", count, f"maxComputeWorkGroupCount[{axis}]")

    def _beyond(self, what: str, value: int, limit: str) -> Iterator[str]:
        if value > self._capabilities.limits[limit]:
            yield f"{what} ({value}) is beyond the device's {limit} ({self._capabilities.limits[limit]})"


def _unshared(plan: Plan) -> Plan:
    own = (
        buffer.model_copy(update={"kind": "storage"}) if buffer.kind == "shared" else buffer for buffer in plan.buffers
    )
    return plan.model_copy(update={"buffers": tuple(own)})
