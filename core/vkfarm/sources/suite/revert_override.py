"""The override that would take head back to base, where a change is one of parameters, defines or variant."""

from collections.abc import Mapping
from typing import Any, TypeVar

from vkfarm.manifest.schema import KernelOverride
from vkfarm.sources.suite.kernel_case import Instance, KernelCase, ResolvedVariant

_Value = TypeVar("_Value")


def revert_override(base: Instance, head: Instance) -> tuple[dict[str, Any], Instance] | None:
    """An override's keys, and head's draft under it. Only a plan equal to base's proves that it is the whole change."""
    problem = head.problem
    start = problem.draft(base.variant) if base.variant in problem.ways else head
    parameters, defines = _former(base.parameters, start.parameters), _former(base.defines, start.defines)
    if not parameters and not defines and start is head:
        return None
    override = KernelOverride(variant=start.variant or None, parameters=parameters, defines=defines)
    ways = {start.variant: ResolvedVariant(start.recipe, [*start.way.overrides, override])}
    draft = KernelCase(problem.suite, problem.name, ways, problem.case, problem.pool, {}).draft(start.variant)
    return (override.model_dump(exclude_defaults=True), draft) if draft.serves else None


def _former(before: Mapping[str, _Value], after: Mapping[str, _Value]) -> dict[str, _Value]:
    """As text, because `==` overlooks 1 against 1.0."""
    return {name: value for name, value in before.items() if repr(value) != repr(after.get(name))}
