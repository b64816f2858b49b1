"""This module tries a small kernel on inputs that random numbers never give: all zeros, and all low."""

from dataclasses import dataclass

import numpy as np

from vkfarm.arrays.lazy import Array
from vkfarm.model.plan import Buffer
from vkfarm.spirv.dataflow import Use
from vkfarm_worker.runners.shader.child.check.judge import Judge
from vkfarm_worker.runners.shader.child.check.traits import Traits
from vkfarm_worker.runners.shader.child.contents import Alteration
from vkfarm_worker.runners.shader.child.draws import float_range

LARGEST = 16 << 20
COSTLIEST = 5e6
"""A plan with more bytes of buffers than this is not probed, nor one whose reference takes more element operations."""


@dataclass(frozen=True)
class Probe:
    name: str
    alteration: Alteration
    judges_values: bool
    """Otherwise an output need only be written, and finite wherever it should be."""


def probes_for(judge: Judge, standard: Traits) -> list[Probe]:
    """Return the probes that are cheap and fair for this plan. `standard` is base, or else the plan itself."""
    plan, references = judge.traits.plan, judge.references
    outputs = {buffer.name for buffer in plan.outputs}
    is_small = sum(buffer.size for buffer in plan.buffers) <= LARGEST
    is_cheap = all(reference.work <= COSTLIEST and reference.sample is None for reference in references.values())
    if not (is_small and is_cheap and outputs <= {*references, *judge.baselines}) or standard.has_open_loop:
        return []
    data = {buffer.name for buffer in standard.plan.buffers if Use.STEERS not in standard.fate(buffer)}

    def zeros(buffer: Buffer, contents: Array) -> Array:
        low, high = float_range(buffer)
        is_free = contents.dtype.kind == "f" or buffer.name in data
        return np.zeros_like(contents) if is_free and low <= 0 < high else contents

    def low_half(buffer: Buffer, contents: Array) -> Array:
        if contents.dtype.kind == "f":
            return ((contents.astype(np.float64) + float_range(buffer)[0]) / 2).astype(contents.dtype)
        is_free = contents.dtype.kind == "i" and buffer.range is None and buffer.name in data
        return np.minimum(contents, -contents) if is_free else contents

    # A stated tolerance is a share of the outputs' size, which these inputs change. Zeros all tie, so that only a
    # reference can say which answers are right. Terms of one sign overwhelm a sum in half precision.
    is_derived = not plan.check.is_stated
    probes = [Probe("all zeros", zeros, is_derived and outputs <= references.keys())]
    if is_derived and judge.precision.sums.slack > 1:
        probes.append(Probe("in the lower half of their range", low_half, judges_values=True))
    return probes
