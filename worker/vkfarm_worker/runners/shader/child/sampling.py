"""This module takes the replicates of plans for `find_and_confirm`."""

import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from statistics import median
from typing import Literal

from vkfarm.model.plan import Plan
from vkfarm.model.result import Samples, Verdict
from vkfarm.stats.ordering import MIN_ROUNDS, ROUNDS, mirrored_orders, take_replicate
from vkfarm.stats.sequential import SequentialTest, find_and_confirm
from vkfarm.stats.stopping import Rule, typical
from vkfarm_worker.engines.interface import LoadedPlan
from vkfarm_worker.runners.shader.child.clock_ramp import ClockRamp
from vkfarm_worker.runners.shader.child.plan_loader import PlanLoader
from vkfarm_worker.runners.shader.child.stopwatch import Stopwatch, repeats_for
from vkfarm_worker.runners.shader.messages import ArmTiming, ReplicateSeries, Sampled, SampleRequest
from vkfarm_worker.sensors.base import Sensor, SensorReading

BATCH_US = {"gpu": 200.0, "software": 1000.0}
ARM_US = {"gpu": 8_000.0, "software": 30_000.0}
"""One arm's rounds in one replicate should take at most this long, so long kernels get fewer rounds."""
LONG_US = 20_000.0
"""On a GPU, a sample this long averages out by itself what rounds would, so it gets one in each order."""
PLACEMENTS = {10.0: 4, 200.0: 2}
"""On a GPU, a kernel under so many µs is loaded this many times in each replicate.

Its time moves by percents with where the driver puts its objects. A driver reuses its places, so each order is followed
by its reverse, to swap them.
"""
PLACED_ROUNDS = 8
"""A replicate's placements share this many rounds."""
FEWEST_REPLICATES = 8
"""A slow kernel may overrun its allowance to get this many replicates, for up to `LONGEST` seconds."""
LONGEST = 120.0
TIMED_ALONE = 5
"""A plan that is compared with nothing gets this many replicates, and a ranking at least as many."""
MAX_RETAKES = 4
RESIDENT_BYTES = 2 << 30
"""A ranking with more bytes of buffers than this is loaded in groups, each beside the first arm."""

TimesByArm = dict[int, tuple[float, ...]]
Recheck = Callable[[int, LoadedPlan], None]
"""This raises if the outputs that an arm's timed repeats have left are wrong."""


def _trust(arm: int, loaded: LoadedPlan) -> None:
    """Check nothing."""


class ReplicateSampler:
    def __init__(self, sensor: Sensor, clock_ramp: ClockRamp, software: bool) -> None:
        self._sensor, self._clock_ramp = sensor, clock_ramp
        self._kind = "software" if software else "gpu"
        self._rng = random.Random()
        self._recheck: Recheck = _trust
        self._lasting: set[str] = set()
        """Retaking did not get rid of these disturbances, such as the power cap that some cards always run at."""

    def sample(self, request: SampleRequest, loader: PlanLoader, recheck: Recheck = _trust) -> Sampled:
        self._recheck = recheck
        series = request.series if request.series.repeats else self._sized(request)
        experiment = _ShaderExperiment(request, series, partial(self._extended, loader=loader))
        self._sensor()  # What other programs did before now is no disturbance.
        find_and_confirm(experiment)
        return experiment.reply()

    def _extended(self, series: ReplicateSeries, loader: PlanLoader) -> ReplicateSeries:
        """Return the series with one more replicate, which the sensors, and never the times, keep or discard."""
        taken: dict[int, Samples] = {}
        readings = []
        for group in _groups(loader.plans):
            times, seen = self._take(loader, group, series)
            readings += seen
            taken = {arm: Samples(base=times[0] if arm else (), head=times[arm]) for arm in group} | taken
        worst = max(readings, key=lambda candidate: len(candidate.disturbances))
        reading = worst.model_copy(update={"values": readings[-1].values | worst.values})
        if self._is_retaken(reading, series):
            return series.model_copy(update={"discarded": (*series.discarded, reading)})
        earlier = series.replicates or [()] * len(loader.plans)
        replicates = tuple((*taken_before, taken[arm]) for arm, taken_before in enumerate(earlier))
        return series.model_copy(
            update={"replicates": replicates, "readings": (*series.readings, reading), "process": os.getpid()}
        )

    def _is_retaken(self, reading: SensorReading, series: ReplicateSeries) -> bool:
        causes = set(reading.disturbances)
        self._lasting &= causes
        if len(series.discarded) >= MAX_RETAKES:
            self._lasting = causes
        return bool(causes - self._lasting)

    def _sized(self, request: SampleRequest) -> ReplicateSeries:
        paces, singly = request.paces, any(plan.repeats_singly for plan in request.plans)
        repeats = repeats_for(paces, BATCH_US[self._kind], ranking=request.ranking)
        usual_us = median(pace.device_us for pace in paces)
        placements = next((count for under, count in PLACEMENTS.items() if usual_us < under), 1)
        if placements > 1 and self._kind == "gpu" and len(paces) > 1:
            return ReplicateSeries(repeats=repeats, rounds=PLACED_ROUNDS // placements, placements=placements)
        costs = [pace.host_us if singly else pace.device_us for pace in paces]  # The untimed work takes time too.
        longest = max(count * cost for count, cost in zip(repeats, costs, strict=True))
        fewest = 2 if self._kind == "gpu" and min(pace.device_us for pace in paces) >= LONG_US else MIN_ROUNDS
        return ReplicateSeries(
            repeats=repeats, rounds=min(ROUNDS, max(fewest, int(ARM_US[self._kind] / longest) // 2 * 2))
        )

    def _take(
        self, loader: PlanLoader, arms: Sequence[int], series: ReplicateSeries
    ) -> tuple[TimesByArm, list[SensorReading]]:
        """Return the arms' times over all placements, and a reading after each."""
        times: TimesByArm = dict.fromkeys(arms, ())
        readings = []
        loader.share_places(series.placements > 1)
        for number, order in enumerate(mirrored_orders(arms, series.placements, self._rng), 1):
            for arm, more in self._timed(loader, order, series).items():
                times[arm] += more
            loader.progress.on_host("reading the sensors")
            readings.append(self._sensor.glance() if number < series.placements else self._sensor())
        loader.share_places(False)
        return times, readings

    def _timed(self, loader: PlanLoader, order: Sequence[int], series: ReplicateSeries) -> TimesByArm:
        if series.placements > 1 and len(loader.plans) == 2:
            loader.reopen_if_apart()
        loaded = {arm: loader.load(arm) for arm in order}
        timers = [_timer(Stopwatch(loaded[arm], loader.plans[arm]), series.repeats[arm]) for arm in order]
        self._clock_ramp.ramp_up()
        times = take_replicate(timers, self._rng, rounds=series.rounds)
        for arm in order:
            self._recheck(arm, loaded[arm])
        for arm in reversed(order):  # So that the driver's free places lie as they did before.
            loaded[arm].close()
        return dict(zip(order, times, strict=True))


def _timer(watch: Stopwatch, repeats: int) -> Callable[[], float]:
    return lambda: watch.batch(repeats).device_us


def _groups(plans: Sequence[Plan]) -> Iterator[list[int]]:
    sizes = [sum(buffer.size for buffer in plan.buffers if buffer.kind != "host") for plan in plans]
    group = [0]
    for arm in range(1, len(plans)):
        if len(group) > 1 and sum(sizes[member] for member in (*group, arm)) > RESIDENT_BYTES:
            yield group
            group = [0]
        group.append(arm)
    yield group


class _ShaderExperiment:
    """This is one request's `Experiment`. It has a test for each plan after the first."""

    uses_fresh_processes = False

    def __init__(
        self, request: SampleRequest, series: ReplicateSeries, extend: Callable[[ReplicateSeries], ReplicateSeries]
    ) -> None:
        self._request, self._series, self._extend = request, series, extend
        self._start, self._has_begun = time.monotonic(), False
        rule = Rule(request.threshold, request.comparisons)
        earlier = series.replicates or [()] * len(request.plans)
        if request.to_confirm:
            self.tests = [SequentialTest(rule, request.to_confirm.replicates[1], earlier[1])]
        else:
            self.tests = [SequentialTest(rule, replicates) for replicates in earlier[1:]]

    def requires_replicate(self) -> bool:
        return not (self._has_begun and self._taken) or (self._is_below_minimum and self._has_time())

    def can_afford(self, test: int) -> bool:
        return not self._request.replicates and self._has_time()

    def take_replicate(self) -> list[Samples | None]:
        before = self._taken
        self._series, self._has_begun = self._extend(self._series), True
        if self._taken == before:  # It was disturbed, and so discarded.
            return [None] * len(self.tests)
        return [replicates[-1] for replicates in self._series.replicates[1:]]

    def reply(self) -> Sampled:
        first = ArmTiming(
            verdict=Verdict.NEW, head_us=typical([samples.head for samples in self._series.replicates[0]])
        )
        others = (ArmTiming(**asdict(test.judgement)) for test in self.tests if test.judgement)
        return Sampled(series=self._series, timings=(first, *others), wants=self._wants())

    def _wants(self) -> Literal["nothing", "time", "confirmation"]:
        tests = [] if self._request.replicates else self.tests
        if self._is_below_minimum or any(test.needs_replicate for test in tests):
            return "time"
        unconfirmed = not self._request.ranking and any(test.needs_confirmation for test in tests)
        return "confirmation" if unconfirmed else "nothing"

    @property
    def _taken(self) -> int:
        return len(self._series.readings)

    @property
    def _is_below_minimum(self) -> bool:
        return self._taken < (self._request.replicates or (TIMED_ALONE if self._request.ranking else 0))

    def _has_time(self) -> bool:
        spent = time.monotonic() - self._start
        overran = spent > self._request.seconds and self._taken >= FEWEST_REPLICATES
        return not overran and not (spent > LONGEST and self._taken > 1)
