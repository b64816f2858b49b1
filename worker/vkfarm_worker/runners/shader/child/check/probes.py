"""This module tries a kernel on inputs that the usual draw never gives: all zeros, tied, all low, small, and large."""

from dataclasses import dataclass

import numpy as np

from vkfarm.arrays import syntax
from vkfarm.arrays.lazy import Array
from vkfarm.model.plan import Buffer
from vkfarm.spirv.dataflow import Use
from vkfarm_worker.runners.shader.child.check.judge import Judge
from vkfarm_worker.runners.shader.child.check.traits import Traits
from vkfarm_worker.runners.shader.child.contents import Alteration, is_random
from vkfarm_worker.runners.shader.child.draws import SMALL_INTEGERS, float_range
from vkfarm_worker.runners.shader.messages import InputDraw

LARGEST = 16 << 20
COSTLIEST = 5e6
"""A plan with more bytes of buffers than this, or whose reference takes more element operations, is costly to probe."""
ENLARGEMENT = 128
"""This is a power of two, which changes no rounding, and `exp` of it overflows."""


@dataclass(frozen=True)
class Probe:
    name: str
    alteration: Alteration
    judges_values: bool
    """Otherwise an output need only be written, and finite wherever it should be."""
    is_screened: bool
    """The references are computed only if a first look, without them, finds a fault."""
    follows_base: bool = False
    """The inputs may be beyond what the manifest promises, so head must pass only if base does."""


def probes_for(judge: Judge, base: Traits | None, draw: InputDraw) -> list[Probe]:
    """Return the probes that are fair for this plan. A costly plan gets those to which its code could be sensitive."""
    plan, references, standard = judge.traits.plan, judge.references, base or judge.traits
    outputs = {buffer.name for buffer in plan.outputs}
    if not outputs <= {*references, *judge.baselines} or standard.has_open_loop:
        return []
    is_cheap = sum(buffer.size for buffer in plan.buffers) <= LARGEST and all(
        reference.work <= COSTLIEST and reference.sample is None for reference in references.values()
    )
    sides = (standard, judge.traits)
    compares, approximates = any(side.compares for side in sides), any(side.approximates for side in sides)
    data = {buffer.name for buffer in standard.plan.buffers if Use.STEERS not in standard.fate(buffer)}

    def zeros(buffer: Buffer, contents: Array) -> Array:
        low, high = float_range(buffer)
        is_free = contents.dtype.kind == "f" or buffer.name in data
        return np.zeros_like(contents) if is_free and low <= 0 < high else contents

    def paired(buffer: Buffer, contents: Array) -> Array:
        is_free = contents.dtype.kind == "f" and buffer.name in data
        return np.resize(contents.reshape(-1)[::2].repeat(2), contents.shape) if is_free else contents

    def low_half(buffer: Buffer, contents: Array) -> Array:
        if contents.dtype.kind == "f":
            return ((contents.astype(np.float64) + float_range(buffer)[0]) / 2).astype(contents.dtype)
        is_free = contents.dtype.kind == "i" and buffer.range is None and buffer.name in data
        return np.minimum(contents, -contents) if is_free else contents

    def small(buffer: Buffer, contents: Array) -> Array:
        return contents * (np.abs(contents) <= SMALL_INTEGERS) if buffer.name in draw.converted else contents

    # Indices that a `value` works out from floats are in bounds only for the usual ones.
    derives_indices = any(
        buffer.value and buffer.name not in data and syntax.names(buffer.value) - standard.plan.values.keys()
        for buffer in standard.plan.buffers
    )

    def is_enlarged(buffer: Buffer) -> bool:
        has_room = buffer.dtype[0] == "f" and buffer.encoding in (None, "bf16")
        return has_room and buffer.range is None and is_random(buffer) and buffer.name in data

    def enlarged(buffer: Buffer, contents: Array) -> Array:
        return contents * ENLARGEMENT if is_enlarged(buffer) else contents

    # A stated tolerance is a share of the outputs' size, which these inputs change. Zeros all tie, so that only a
    # reference can say which answers are right. Terms of one sign, or large ones, overwhelm a sum in half precision.
    # Vulkan bounds the error of a function such as sin only near zero.
    is_derived, has_baseline = not plan.check.is_stated, outputs <= judge.baselines.keys()
    probes = []
    if is_cheap or compares or approximates or any(side.divides for side in sides):
        judges_values = is_derived and is_cheap and outputs <= references.keys()
        probes.append(Probe("all zeros", zeros, judges_values, is_screened=not judges_values))
        # A ranking that gives two places one rank leaves another unwritten, which shows whichever way ties fall.
        if compares and not judges_values and any(buffer.dtype[0] in "iu" for buffer in plan.outputs):
            probes.append(Probe("equal in pairs", paired, False, is_screened=True, follows_base=has_baseline))
    if is_derived and judge.precision.sums.slack > 1 and (is_cheap or (compares and has_baseline)):
        probes.append(Probe("in the lower half of their range", low_half, judges_values=True, is_screened=not is_cheap))
    if draw.converted:  # The few large integers widen a sum's allowance, until it may hide a whole small term.
        probes.append(Probe("small integers", small, judges_values=True, is_screened=has_baseline and not is_cheap))
    is_fair = base and has_baseline and judge.precision.sums.slack > 1 and any(map(is_enlarged, plan.buffers))
    if is_fair and not derives_indices and (compares or approximates):
        name = f"{ENLARGEMENT} times as large, where base is right (a `range` in base's manifest rules them out)"
        judges_values = is_derived and not approximates
        probes.append(Probe(name, enlarged, judges_values, not (judges_values and is_cheap), follows_base=True))
    return probes
