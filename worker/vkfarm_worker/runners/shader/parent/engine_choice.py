"""This module says whether a measurement is too short for kp. It looks at no time, so its answer never varies."""

from vkfarm.model.device import Pool
from vkfarm.model.job import Measurement

LEAST_GPU_WORK = 1e9
"""A fast GPU takes some 50 µs for this much work, and kp reads about 1 µs too long for each dispatch."""
LEAST_SOFTWARE_WORK = 1e7
"""kp puts a timestamp after every dispatch, and a software driver wakes its threads for each."""


def is_too_short_for_kp(measurement: Measurement, pool: Pool) -> bool:
    """Return whether kp's overhead could hide a change. Work is counted in operations or bytes, whichever are more."""
    least = LEAST_SOFTWARE_WORK if pool.software else LEAST_GPU_WORK
    for arm in measurement.arms:
        moved = arm.bytes or sum(buffer.size for buffer in arm.plan.buffers if buffer.kind != "host")
        if max(arm.flops or 0, moved) < least * arm.plan.timed_passes:
            return True
    return False
