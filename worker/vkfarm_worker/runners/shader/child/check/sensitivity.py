"""Without a reference, the baseline itself shows how well each element is conditioned.

It runs again on inputs that are nudged by a few ulps. An element that then moves far is the small difference of large
terms, or lies on a step, and a right rewrite may move it too.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from vkfarm.arrays.lazy import Array
from vkfarm.arrays.rounding import FORMATS, Precision
from vkfarm.model.plan import TOLERANCES, Buffer
from vkfarm_worker.runners.shader.child.check.differences import Allowance
from vkfarm_worker.runners.shader.child.check.elements import Elements
from vkfarm_worker.runners.shader.child.check.traits import coarsest
from vkfarm_worker.runners.shader.child.contents import Alteration
from vkfarm_worker.runners.shader.child.draws import float_range

NUDGES = (16, -16, 32, -32, 64, -64)
"""Each run moves every input by up to this many ulps. The runs of a pair move it in opposite ways."""
PATTERN = 65_521
WIDEST = 16
"""An element's scale is at most this many times the output's root mean square."""
FUNCTION_SCALE = 1 / 32
"""In 1 + tanh(x) the error does not shrink with the result, which no nudge shows. So a scale has a floor up to this."""
STEPS = 4
"""An integer that the nudges move may be off by as much, up to this."""


def own_allowance(got: Elements, precision: Precision) -> Allowance:
    """Return the part of the allowance that needs no nudges."""
    return Allowance(TOLERANCES[precision.operations.name] + (1.5 * got.form.ulp if got.form else 0.0))


def unexplained(
    got: Elements,
    expected: Array,
    scale: float,
    precision: Precision,
    nudges: Sequence[float],
    rerun: Callable[[Alteration], Array],
    floor: float = 0.0,
) -> Array:
    """Return which of these elements differ by more than the baseline's conditioning explains.

    `rerun` gives the baseline's values for them on altered inputs. An element that never moves gets the output's scale.
    """
    allowance, tolerance = own_allowance(got, precision), TOLERANCES[precision.operations.name]
    tolerance *= 2 if precision.sums.slack > 1 else 16
    wrong, own_scale = np.ones(expected.size, bool), np.zeros(expected.size)
    for run, nudge in enumerate(nudges):
        moved = rerun(partial(_nudged, nudge=nudge, seed=run // 2))
        with np.errstate(all="ignore"):
            response = np.nan_to_num(np.abs(moved.astype(np.float64) - expected), posinf=0)
            own_scale = np.maximum(own_scale, np.minimum(response / abs(nudge), WIDEST * scale))
        more = np.where(got.is_integer, np.minimum(response, STEPS), tolerance * (own_scale + floor))
        wrong &= allowance.rejects(got, expected, more)
        wrong &= allowance.rejects(got, moved, np.where(got.is_integer, 0.0, more))
        if not wrong.any():
            return wrong
    unmoved = (own_scale == 0) & ~got.is_integer
    return np.asarray(wrong & allowance.rejects(got, expected, unmoved * TOLERANCES[precision.operations.name] * scale))


def nudges_for(inputs: Sequence[Buffer], precision: Precision, counts: bool) -> list[float]:
    """Return the shares by which the runs move these random inputs, or none if no input holds floats.

    `counts` says that the output counts many inputs, of which wide nudges would always move some.
    """
    if not (types := [buffer.dtype for buffer in inputs if buffer.dtype in FORMATS]):
        return []
    form = coarsest([*types, precision.operations.name], "f32")
    most = 2 if form.slack == 1 else 4 if counts else max(NUDGES)
    return [form.ulp * max(-most, min(ulps, most)) for ulps in NUDGES * 2]


def _nudged(buffer: Buffer, contents: Array, nudge: float, seed: int) -> Array:
    if buffer.dtype not in FORMATS:
        return contents
    flat, nudged = contents.reshape(-1), np.empty(contents.size, contents.dtype)
    factors = 1 + nudge * np.random.default_rng([seed, *buffer.name.encode()]).uniform(-1, 1, min(flat.size, PATTERN))
    for start in range(0, flat.size, PATTERN):
        part = flat[start : start + PATTERN]
        moved = (part * factors[: part.size]).astype(contents.dtype)
        low, high = float_range(buffer)
        leaves = (low <= part) & (part < high) & ~((low <= moved) & (moved < high))
        nudged[start : start + PATTERN] = np.where(leaves, part, moved)
    return nudged.reshape(contents.shape)
