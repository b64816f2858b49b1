"""A partial output starts as zeros, which a kernel may also write. A run over poison tells the two apart."""

import math
from dataclasses import replace

import numpy as np

from vkfarm.arrays.lazy import Array
from vkfarm.spirv.dataflow import Use
from vkfarm_worker.runners.shader.child.check.traits import Traits
from vkfarm_worker.runners.shader.child.contents import poison
from vkfarm_worker.runners.shader.child.parts import taken_apart
from vkfarm_worker.runners.shader.child.plan_loader import PlanLoader


def extent(values: Array) -> int:
    """Return the number of elements up to the last that is not zero."""
    return int(np.trim_zeros(values != 0, "b").size)


def packed_size(loader: PlanLoader, arm: int, name: str) -> int | None:
    """Return how many elements of an output the arm writes, or None if it leaves holes or cannot be asked."""
    plan = loader.plans[arm]
    traits, buffer = Traits(plan, loader.modules), next(buffer for buffer in plan.outputs if buffer.name == name)
    if not (buffer.zeroed or buffer.value == "0") or Use.READ in traits.use(traits.holder(buffer)):
        return None
    poisoned = buffer.model_copy(update={"zeroed": False, "value": None})
    plan = plan.model_copy(update={"buffers": tuple(poisoned if other == buffer else other for other in plan.buffers)})
    loader = replace(loader, plans=[*loader.plans[:arm], plan, *loader.plans[arm + 1 :]])
    written = np.zeros(math.prod(buffer.shape), bool)
    for other in (False, True):  # Either integer pattern may also be an answer.
        values = taken_apart(plan, loader.outputs(arm, other_poison=other))[name].reshape(-1)
        written |= ~np.isnan(values) if values.dtype.kind == "f" else values != poison(buffer.dtype, other)
    size = extent(written)
    return size if written[:size].all() else None
