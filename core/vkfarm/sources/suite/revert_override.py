"""An override can take head back to base, where the change is one of parameters, defines or variant."""

from collections.abc import Mapping
from typing import Any, TypeVar

from vkfarm.manifest.schema import KernelOverride
from vkfarm.sources.suite.kernel_case import Instance, KernelCase, ResolvedVariant

_Value = TypeVar("_Value")


def revert_override(base: Instance, head: Instance) -> tuple[dict[str, Any], Instance] | None:
    """Return an override's keys and head's instance under it. Only a plan equal to base's proves it complete."""
    kernel_case = head.kernel_case
    start = kernel_case.instance(base.variant) if base.variant in kernel_case.variants else head
    parameters, defines = _former(base.parameters, start.parameters), _former(base.defines, start.defines)
    if not parameters and not defines and start is head:
        return None
    override = KernelOverride(variant=start.variant or None, parameters=parameters, defines=defines)
    variants = {start.variant: ResolvedVariant(start.recipe, [*start.resolved.overrides, override])}
    instance = KernelCase(
        kernel_case.suite, kernel_case.name, variants, kernel_case.case, kernel_case.pool, {}
    ).instance(start.variant)
    return (override.model_dump(exclude_defaults=True), instance) if instance.serves else None


def _former(before: Mapping[str, _Value], after: Mapping[str, _Value]) -> dict[str, _Value]:
    """Return the values that head has changed. It compares text, since `==` overlooks 1 against 1.0."""
    return {name: value for name, value in before.items() if repr(value) != repr(after.get(name))}
