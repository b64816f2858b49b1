"""This module lists what kp 0.9.0 cannot express."""

from collections.abc import Iterator

from vkfarm.model.plan import Binding, Pass, Plan

_LARGEST_TENSOR = 2**32 - 4


def refusal(plan: Plan) -> str:
    """Return the first reason why kp cannot run the plan, or an empty string if it can."""
    return next(_plan_faults(plan), "")


def _plan_faults(plan: Plan) -> Iterator[str]:
    if plan.api_version > (1, 1):
        yield "it asks for Vulkan 1.1, and the plan needs {}.{}".format(*plan.api_version)
    if plan.features or plan.extensions:
        yield f"it enables no feature or extension, and the plan needs {', '.join(plan.features + plan.extensions)}"
    if plan.cache == "cold":
        yield "it has no cold mode"
    if plan.is_stateful:
        yield "it cannot restore the buffers between repeats"
    if plan.transfers or plan.queue_family is not None:
        yield "it has no timed copies or fills, and no choice of queue"
    for buffer in plan.buffers:
        if buffer.stored is not None:
            yield f"it reads no contents from files ({buffer.name})"
        elif buffer.kind == "image":
            yield f"it has no images ({buffer.name})"
        elif buffer.kind == "uniform":
            yield f"it has no uniform buffers ({buffer.name})"
        elif buffer.kind == "storage" and buffer.zeroed:
            yield f"it cannot clear a buffer between repeats ({buffer.name})"
        elif buffer.kind == "storage" and not 0 < buffer.size <= _LARGEST_TENSOR:
            yield f"its buffers hold between 1 byte and 4 GiB ({buffer.name})"
    for step in plan.passes:
        yield from _pass_faults(step)


def _pass_faults(step: Pass) -> Iterator[str]:
    if step.subgroup_size or step.full_subgroups or step.varying_subgroups:
        yield "it has no subgroup size control"
    if step.entry != "main" or step.robustness or step.flags or not step.waits:
        yield "it runs the entry point main, with a pipeline and barriers of its own choosing"
    if step.indirect or step.addresses:
        yield "it has no indirect dispatch and no buffer addresses"
    if any(binding != Binding(binding=binding.binding, buffer=binding.buffer) for binding in step.bindings):
        yield "it binds only whole storage buffers, one to a binding, in set 0"
    if sorted(binding.binding for binding in step.bindings) != list(range(max(len(step.bindings), 1))):
        yield "its bindings count from 0 without gaps"
    if [constant for constant, _ in step.spec_constants] != list(range(len(step.spec_constants))):
        yield "its specialisation constants count from 0 without gaps"
    if any(len(value) != 8 for _, value in step.spec_constants):
        yield "its specialisation constants all have 32 bits"
    if 0 in step.groups:
        yield "it replaces an empty grid with one of its own"
