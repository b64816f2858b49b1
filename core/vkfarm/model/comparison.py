"""These rules say what a plan's outputs can be checked against."""

import math
from collections.abc import Hashable

from vkfarm.model.encodings import ENCODINGS
from vkfarm.model.gap import Gap, GapKind
from vkfarm.model.plan import Buffer, Plan
from vkfarm.util.text import listed


def is_comparable(plan: Plan, baseline: Plan, output: Buffer) -> bool:
    """Return whether both plans have this output, and draw the same numbers for the inputs that both have."""

    def drawn(buffer: Buffer) -> Hashable:
        blocks = buffer.encoding if buffer.encoding and ENCODINGS[buffer.encoding].elements > 1 else None
        return math.prod(buffer.shape), buffer.range, buffer.dtype[0] == "f" or buffer.dtype, blocks

    theirs = {buffer.name: buffer for buffer in baseline.buffers}
    shared = [
        (buffer, theirs[buffer.name])
        for buffer in plan.buffers
        if buffer.name in theirs and buffer.role != "scratch" and not buffer.parts
    ]
    random = [pair for pair in shared if not any(buffer.value or buffer.content for buffer in pair)]
    sizes = {buffer.name: math.prod(buffer.shape) for buffer in baseline.buffers if buffer.role == "output"}
    return sizes.get(output.name) == math.prod(output.shape) and all(drawn(a) == drawn(b) for a, b in random)


def unchecked(plan: Plan, baseline: Plan | None) -> list[Gap]:
    """Return a gap if any output has neither a reference nor a counterpart in the baseline."""
    names = [
        buffer.name
        for buffer in plan.outputs
        if buffer.name not in plan.check.references and not (baseline and is_comparable(plan, baseline, buffer))
    ]
    if not names or plan.check.external:
        return []
    message = (
        f"{listed(names)} had no reference, and base gave no such output from the same inputs. "
        f'Add `reference = {{ {names[0]} = "EXPRESSION" }}` to the kernel.'
    )
    return [Gap(kind=GapKind.UNCHECKED, message=message)]
