"""This module dispatches a plan once, for an outside profiler to capture."""

from collections.abc import Mapping

from vkfarm.errors import InputError, VkfarmError
from vkfarm.model.device import Device
from vkfarm.model.job import EngineName
from vkfarm.model.plan import Plan
from vkfarm.settings import Settings
from vkfarm_worker.runners.shader.messages import ChildFaultError, ChooseRequest, Chosen, DispatchRequest, Done
from vkfarm_worker.runners.shader.parent.process import ChildProcess


def dispatch_once(device: Device, plan: Plan, modules: Mapping[str, bytes], engine: EngineName | None = None) -> str:
    """Run each pass once, unchecked and untimed, in a child that the profiler must follow. Return the engine's name.

    The default is `vulkan`, since kp's start-up would add dispatches of its own to the capture.
    """
    engine = engine or "vulkan"
    try:
        child = ChildProcess(device, Settings.read().time_limit, profiled=True)
        try:
            if refusal := child.ask(ChooseRequest(plans=(plan,), engine=engine), Chosen).refusals[0]:
                raise InputError(f"the {engine} engine cannot run it: {refusal}")
            needed = {step.spirv: modules[step.spirv] for step in plan.passes}
            child.ask(DispatchRequest(plans=(plan,), modules=needed, engine=engine), Done)
            child.finish()
        finally:
            child.stop()
    except ChildFaultError as error:
        raise VkfarmError(f"{error.fault.text}\n{error.fault.log}".strip()) from None
    return engine
