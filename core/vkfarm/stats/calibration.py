"""A calibration sums up a device's comparisons of identical code."""

from collections.abc import Sequence
from statistics import median

from vkfarm.errors import UnavailableError
from vkfarm.model.record import Record
from vkfarm.model.result import Result, Verdict
from vkfarm.stats import stopping

RUN_OF = 100
"""`resolution` is stated for a run of this many comparisons."""
REPLICATES = 16


class Calibration(Record):
    comparisons: int
    false_alarms: int
    """This counts the comparisons that were called `slower` or `faster`."""
    same: float
    """This is the share of the comparisons that were called `same`."""
    noise: float
    """This is the median comparison's variation from one replicate to the next, as a fraction."""
    resolution: float
    """`REPLICATES` replicates detect a slowdown of this size half of the time. It is always over threshold / 2."""
    largest_change: float
    """This is the largest absolute change that any comparison showed."""
    set_ups: float
    """This is the median number of replicates that a comparison took."""
    threshold: float


def calibration_of(results: Sequence[Result]) -> Calibration:
    """Return the calibration from comparisons of plans with themselves, leaving out results without paired times."""
    timed = [result for result in results if result.change is not None and result.threshold and len(result.samples) > 1]
    if not timed:
        reason = next((result.detail for result in results if result.detail), "nothing was timed")
        raise UnavailableError(f"cannot calibrate: {reason}")
    noise = median(stopping.noise(result.samples) for result in timed)
    threshold = median(result.threshold or 0.0 for result in timed)
    return Calibration(
        comparisons=len(timed),
        false_alarms=sum(result.verdict.is_change for result in timed),
        same=sum(result.verdict is Verdict.SAME for result in timed) / len(timed),
        noise=noise,
        resolution=stopping.resolution(noise, stopping.Rule(threshold, RUN_OF), REPLICATES),
        largest_change=max(abs(result.change or 0.0) for result in timed),
        set_ups=median(len(result.samples) for result in timed),
        threshold=threshold,
    )
