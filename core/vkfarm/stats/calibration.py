"""What a device's comparisons of identical code say about it."""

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
    """Those called `slower` or `faster`."""
    same: float
    """The share called `same`."""
    noise: float
    """How much the change varies from one replicate to the next, as a fraction: the median over the comparisons."""
    resolution: float
    """The smallest slowdown that `REPLICATES` replicates call `slower` half of the time. Always over threshold / 2."""
    largest_change: float
    """The furthest from zero that any comparison's change lay."""
    set_ups: float
    """The median that a comparison took."""
    threshold: float


def calibration_of(results: Sequence[Result]) -> Calibration:
    """From comparisons of plans with themselves. Results without paired times are left out."""
    timed = [each for each in results if each.change is not None and each.threshold and len(each.samples) > 1]
    if not timed:
        reason = next((each.detail for each in results if each.detail), "nothing was timed")
        raise UnavailableError(f"cannot calibrate: {reason}")
    noise = median(stopping.noise(each.samples) for each in timed)
    threshold = median(each.threshold or 0.0 for each in timed)
    return Calibration(
        comparisons=len(timed),
        false_alarms=sum(each.verdict in (Verdict.SLOWER, Verdict.FASTER) for each in timed),
        same=sum(each.verdict is Verdict.SAME for each in timed) / len(timed),
        noise=noise,
        resolution=stopping.resolution(noise, stopping.Rule(threshold, RUN_OF), REPLICATES),
        largest_change=max(abs(each.change or 0.0) for each in timed),
        set_ups=median(len(each.samples) for each in timed),
        threshold=threshold,
    )
