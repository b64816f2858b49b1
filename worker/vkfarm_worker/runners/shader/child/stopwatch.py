"""This module times batches of dispatches by the device's clock, and checks that against the host's."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vkfarm.model.plan import Plan
from vkfarm_worker.engines.interface import LoadedPlan
from vkfarm_worker.runners.shader.messages import ChildFault, ChildFaultError, Pace

MAX_REPEATS = 128
LONGEST_BATCH_US = 50_000
"""A batch lasts at most this long by the host's clock, even if the device's is wrong.

The strictest watchdog allows 640 ms.
"""
STRETCH = 10
"""A slower arm's batch may last this many times the target, so as to have as many repeats as the quickest arm's."""
SUBMISSION_US = 2000
DISPATCH_US = 40
"""These bound what the `vulkan` engine spends, unseen by the device's clock, on a batch and on each dispatch."""
TRIES = 8


@dataclass(frozen=True)
class DispatchBatch:
    repeats: int
    device_us: float
    host_us: float
    """Both times are for one repeat."""


class Stopwatch:
    def __init__(self, loaded: LoadedPlan, plan: Plan, host_clock: Callable[[], float] = time.perf_counter) -> None:
        self._loaded, self._plan, self._host_clock = loaded, plan, host_clock

    def batch(self, repeats: int) -> DispatchBatch:
        """Time a batch, and retry an impossible reading: the device cannot work for longer than the host waits."""
        for _ in range(TRIES):
            start = self._host_clock()
            device_us = self._loaded.time(repeats)
            batch = DispatchBatch(repeats, device_us, (self._host_clock() - start) * 1e6 / repeats)
            if 0 < device_us <= 1.05 * batch.host_us:
                return batch
        raise _clock_fault(batch)

    def pace(self) -> Pace:
        """Return the quickest of a few single repeats, or of one if it is long."""
        batches = [self.batch(1)]
        while len(batches) < 5 and batches[-1].device_us < LONGEST_BATCH_US:
            batches.append(self.batch(1))
        return Pace(
            device_us=min(batch.device_us for batch in batches), host_us=min(batch.host_us for batch in batches)
        )

    def verify(self, submit_nothing: Callable[[], object]) -> bool:
        """Raise if the clock runs far too slowly. Return whether it was shown to keep up, as a short kernel cannot.

        A busy host is late to submit and to wake, which can look the same. So the batches grow while they may, and
        in the last tries the longest wait for an empty submission is not held against the clock.
        """
        repeats, delay_us = 1, 0.0
        for attempt in range(1 + TRIES):
            batch = self.batch(repeats)
            if 2 * batch.device_us >= batch.host_us:
                return True
            excused_us = delay_us if attempt > TRIES // 2 else 0.0
            if attempt and 2 * (self._explained_us(batch) + excused_us) >= batch.host_us * repeats:
                return False
            start = self._host_clock()
            submit_nothing()
            delay_us = max(delay_us, (self._host_clock() - start) * 1e6)
            repeats = max(repeats, min(MAX_REPEATS, int(LONGEST_BATCH_US / batch.host_us)))
        raise _clock_fault(batch)

    def _explained_us(self, batch: DispatchBatch) -> float:
        dispatches = len(self._plan.passes) + sum(buffer.zeroed for buffer in self._plan.buffers)
        return SUBMISSION_US + batch.repeats * (batch.device_us + DISPATCH_US * dispatches)


def _clock_fault(batch: DispatchBatch) -> ChildFaultError:
    times = f"{batch.device_us * batch.repeats:,.1f} µs where the host's gave {batch.host_us * batch.repeats:,.1f} µs"
    return ChildFaultError(ChildFault(kind="unusable", text=f"the device's clock cannot be trusted: it gave {times}"))


def repeats_for(paces: Sequence[Pace], target_us: float, *, ranking: bool) -> tuple[int, ...]:
    """Return the number of repeats in each arm's batches.

    A batch's fixed cost is spread over its repeats, so unequal numbers of them would look like a change.

    Base and head therefore always share theirs, whatever their paces say: on a busy host a pace can be far off.
    """
    wanted = min(MAX_REPEATS, math.ceil(target_us / min(pace.device_us for pace in paces)))
    allowed = tuple(
        max(1, min(wanted, int(STRETCH * target_us / pace.device_us), int(LONGEST_BATCH_US / pace.host_us)))
        for pace in paces
    )
    return allowed if ranking else (min(allowed),) * len(paces)
