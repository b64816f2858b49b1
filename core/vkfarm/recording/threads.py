"""Threads that submit at once interleave differently in each run. This module gives their work one order."""

from collections.abc import Mapping, Sequence

from vkfarm.recording.model import Step


def settled_order(work: Mapping[int, Sequence[Step]]) -> list[int] | None:
    """Return the threads in an order that every run shares, or None if they share memory, so that order matters.

    Labels and sizes decide before the work does, so that a changed shader leaves its thread in place.
    """
    spans = sorted(
        (use.memory, use.offset, use.offset + use.byte_count, thread)
        for thread, steps in work.items()
        for step in steps
        for use in step.uses
        if use.byte_count
    )
    reach, owner = (-1, 0), None
    for memory, start, end, thread in spans:
        if (memory, start) < reach and thread != owner:
            return None
        reach, owner = max(reach, (memory, end)), thread

    def traits(thread: int) -> tuple[object, ...]:
        steps = work[thread]
        sizes = sorted((step.label, sorted(use.byte_count for use in step.uses)) for step in steps)
        return sizes, sorted(step.groups for step in steps), sorted(step.work for step in steps)

    return sorted(work, key=traits)
