"""This module repeats a kernel whose first run was right, to find races and state that survives between repeats."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from vkfarm.model.plan import Buffer, Plan
from vkfarm.spirv.dataflow import Use
from vkfarm_worker.engines.interface import Arrays
from vkfarm_worker.runners.shader.child.check.guards import GuardedPlan
from vkfarm_worker.runners.shader.child.check.traits import Traits
from vkfarm_worker.runners.shader.child.contents import Contents, is_poisoned
from vkfarm_worker.runners.shader.messages import ChildFaultError

USUAL = (8, 0.02)
FEWER_BARRIERS = (200, 0.5)
FEWER_ATOMICS = (4000, 5.0)
"""A kernel is run afresh up to this many times, for up to this many seconds. One that drops a safeguard gets more."""
LARGEST_DECOY = 64 << 20
"""Other inputs are made only up to this many bytes."""
STALE_BYTE = 0x3C
SHORTCUT = 0.7
SHORTCUT_TRIES = 9
SHORTCUT_LAPSES = 2
"""A kernel takes a shortcut if, after its own last run, it needs under `SHORTCUT` of its best time from scratch.

On a busy machine a few tries may lapse, and one lucky try proves nothing.
"""

Verify = Callable[[Arrays], object]


@contextmanager
def explained(way: str, circumstance: str) -> Iterator[None]:
    """Say of a wrong output that it was right at first."""
    try:
        yield
    except ChildFaultError as error:
        if error.fault.kind != "wrong":
            raise
        update = {"text": f"{circumstance}: {error.fault.text}", "way": way}
        raise ChildFaultError(error.fault.model_copy(update=update)) from None


def check_for_races(loaded: GuardedPlan, traits: Traits, base: Traits | None, verify: Verify, took: float) -> None:
    """Run the kernel from its first contents again and again. `took` is the time of its first run, in seconds."""
    most, seconds = USUAL
    if base and traits.atomics < base.atomics:
        most, seconds = FEWER_ATOMICS
    elif base and traits.barriers < base.barriers:
        most, seconds = FEWER_BARRIERS
    first = {buffer.name: loaded.first_contents[buffer.name] for buffer in _changing(loaded, traits)}
    deadline = time.monotonic() + seconds - (took if most == USUAL[0] else 0)
    for run in range(most):
        if time.monotonic() > deadline:
            return
        loaded.write(first)
        with explained("race", f"the first run was right and run {run + 2} was not, as in a race"):
            verify(loaded.outputs())


def check_for_state(loaded: GuardedPlan, traits: Traits, contents: Contents, verify: Verify) -> None:
    """Raise unless a repeat, as it is timed, computes the outputs anew. One that reads nothing it wrote does."""
    plan, changing = traits.plan, _changing(loaded, traits)
    if not any(Use.READ in traits.use(buffer) for buffer in changing):
        return
    advice = "a counter or a sum that it keeps in a buffer needs `zeroed`"
    with explained("state", f"a repeat depends on what the last one left ({advice})"):
        inputs = [buffer for buffer in plan.buffers if buffer.role == "input" and buffer.name in loaded.first_contents]
        has_memory = any(Use.READ in traits.use(buffer) and not buffer.is_updated_in_place for buffer in changing)
        if has_memory and sum(buffer.size for buffer in inputs) <= LARGEST_DECOY:
            given = [*inputs, *(buffer for buffer in changing if plan.is_stateful and buffer.has_contents)]
            decoys = contents.altered(lambda _, array: np.roll(array, 1)).for_device(plan)
            loaded.write({buffer.name: decoys[buffer.name] for buffer in given})
            loaded.write(
                {buffer.name: loaded.first_contents[buffer.name] for buffer in changing if buffer not in given}
            )
            loaded.outputs()
            loaded.write({buffer.name: loaded.first_contents[buffer.name] for buffer in given})
            verify(loaded.outputs())
        outputs = [buffer for buffer in changing if buffer.role == "output" and is_poisoned(buffer)]
        loaded.write({buffer.name: _stale(loaded.first_contents[buffer.name]) for buffer in outputs})
        loaded.time(1)
        verify(loaded.last_outputs())


def declares_state(plan: Plan) -> bool:
    """Return whether the manifest sets up what the timed passes start from, so that vkfarm can set it up again."""
    has_contents = any(buffer.role == "scratch" and buffer.has_contents for buffer in plan.buffers)
    return has_contents or plan.timed_passes < len(plan.passes)


def takes_shortcut(loaded: GuardedPlan, traits: Traits) -> bool:
    """Return whether the kernel is much quicker for what its last run left, such as an answer to start from."""
    names = [
        buffer.name
        for buffer in _changing(loaded, traits)
        if Use.READ in traits.use(buffer, timed=True)
        and Use.WRITTEN not in traits.use(buffer, timed=False)
        and not (traits.plan.is_stateful and buffer.has_contents)
    ]
    if not names:
        return False
    starts = {name: loaded.first_contents[name] for name in names}, loaded.read(names)
    fresh, again = times = list[float](), list[float]()
    for _ in range(SHORTCUT_TRIES):
        for start, taken in zip(starts, times, strict=True):
            loaded.write(start)
            taken.append(loaded.time(1))
        if sum(taken >= SHORTCUT * min(fresh) for taken in again) > SHORTCUT_LAPSES:
            return False
    return True


def _changing(loaded: GuardedPlan, traits: Traits) -> list[Buffer]:
    """Return the buffers that keep what a run writes. The engine clears those that are zeroed."""
    buffers = (buffer for buffer in traits.plan.buffers if buffer.name in loaded.first_contents)
    return [buffer for buffer in buffers if buffer.role != "input" and not buffer.zeroed]


def _stale(like: np.ndarray) -> np.ndarray:
    """Return contents that look like an earlier result: neither zero nor NaN in any type."""
    return np.broadcast_to(np.full(like.itemsize, STALE_BYTE, np.uint8).view(like.dtype), like.shape)
