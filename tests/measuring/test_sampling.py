"""These tests cover retakes, the clock ramp and placements, on simulated cards that behave as an H200 did."""

import os
from itertools import chain, repeat
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from vkfarm.model.device import Device, Pool
from vkfarm.model.plan import Pass, Plan
from vkfarm_worker.runners.shader.child import clock_ramp, sampling
from vkfarm_worker.runners.shader.child.contents import Contents
from vkfarm_worker.runners.shader.child.plan_loader import PlanLoader
from vkfarm_worker.runners.shader.messages import Pace, SampleRequest
from vkfarm_worker.runners.shader.parent.results import disturbances
from vkfarm_worker.runners.shader.progress import ChildProgress
from vkfarm_worker.sensors import nvml
from vkfarm_worker.sensors.base import Sensor, SensorReading, summary

PLANS = [Plan(buffers=(), passes=(Pass(spirv=side, bindings=(), groups=(1, 1, 1)),)) for side in ("base", "head")]
TIME = 0.001
"""This is so short that the host's clock always allows it."""


class Card:
    """This engine's driver reuses the place that was freed last, and its clock falls unless it gets load."""

    def __init__(self, *, places=(1, 1), head=1.0, batch_cost=0, loaded_clock=1980, stays_for=float("inf")):
        self.places, self.sharing = list(places), []
        self.work = {"base": TIME, "head": TIME * head}
        self.batch_cost, self.clock, self.reasons, self.reopenings = batch_cost, 1980, 0, 0
        self.loaded_clock, self.stays_for, self.since_load, self.ramps = loaded_clock, stays_for, 0, 0

    def load(self, plan, *_):
        self.since_load += 1
        if self.since_load > self.stays_for:
            self.clock = 345
        return Placed(self, self.work[plan.passes[0].spirv])

    def reopen_if_apart(self, _):
        self.reopenings += 1

    def share_places(self, on):
        self.sharing.append(on)

    def steady_load(self):
        self.ramps += 1
        return SteadyLoad(self)


class Placed:
    def __init__(self, card, work):
        self.card, self.work, self.place = card, work, card.places.pop()

    def time(self, repeats):
        return (self.work + self.card.batch_cost / repeats) * self.place * (1980 / self.card.clock)

    def close(self):
        self.card.places.append(self.place)


class SteadyLoad:
    def __init__(self, card):
        self.card, self.batches = card, 0

    def time(self, _):
        self.batches += 1
        if self.batches > 5:
            self.card.clock, self.card.since_load = self.card.loaded_clock, 0
        return 100 * 1980 / self.card.clock

    def close(self):
        pass


class Scripted(Sensor):
    def __init__(self, *readings):
        self.readings = chain(readings, repeat(readings[-1]))

    def __call__(self):
        return next(self.readings)


@pytest.fixture
def nvml_of(monkeypatch):
    monkeypatch.setattr(clock_ramp, "LONGEST", 0.05)

    def sensor(card, rated=1980):
        answers = {
            "nvmlInit": lambda: None,
            "nvmlDeviceGetCount": lambda: 1,
            "nvmlDeviceGetHandleByIndex": lambda _: None,
            "nvmlDeviceGetClockInfo": lambda *_: card.clock,
            "nvmlDeviceGetMaxClockInfo": lambda *_: rated,
            "nvmlDeviceGetCurrentClocksEventReasons": lambda _: card.reasons,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(nvml.pynvml, name, answer)
        return nvml.NvmlSensor("0000:01:00.0")

    return sensor


@pytest.fixture
def sampler(tmp_path):
    (tmp_path / "progress").touch()
    progress = ChildProgress(tmp_path / "progress")

    def make(card, sensor, ramp=None):
        made = sampling.ReplicateSampler(
            sensor, ramp or clock_ramp.SensedRamp(sensor, card.steady_load, progress), software=False
        )

        def sample(us=300, head_us=None, replicates=None):
            paces = [Pace(device_us=time, host_us=time + 50) for time in (us, head_us or us)]
            rule = {"ranking": False, "threshold": 0.01, "comparisons": 100, "seconds": 9, "replicates": replicates}
            request = SampleRequest(plans=PLANS, engine="vulkan", paces=paces, **rule)
            return made.sample(request, PlanLoader(card, PLANS, {}, Contents(), progress))

        return sample

    return make


def times(sampled):
    return {time for samples in sampled.series.replicates[1] for time in samples.base + samples.head}


def test_disturbed_replicates_are_retaken_and_said(sampler):
    calm, hot = (
        SensorReading(values={"clock_mhz": 1900}),
        SensorReading(values={"clock_mhz": 900}, disturbances=("heat",)),
    )
    sampled = sampler(Card(), Scripted(calm, calm, hot, hot, calm))()
    assert sampled.timings[1].verdict == "same"
    assert len(sampled.series.replicates[1]) == len(sampled.series.readings)
    assert summary(sampled.series.readings) == {"clock_mhz": 1900}
    assert list(disturbances([sampled.series])) == ["2 replicates retaken (heat)"]


def test_a_disturbance_in_the_first_half_of_a_mirrored_replicate_counts(sampler):
    sampled = sampler(Card(), Scripted(SensorReading(), SensorReading(disturbances=("heat",)), SensorReading()))(us=3)
    assert list(disturbances([sampled.series])) == ["1 replicate retaken (heat)"]


def test_a_card_that_is_always_power_capped_gets_verdicts_and_pays_once(sampler):
    sample = sampler(Card(), Scripted(SensorReading(disturbances=("power cap",))))
    first, second = sample(), sample()
    assert (first.timings[1].verdict, second.timings[1].verdict) == ("same", "same")
    assert (len(first.series.discarded), len(second.series.discarded)) == (sampling.MAX_RETAKES, 0)
    assert next(disturbances([second.series])).endswith("replicates kept though disturbed (power cap)")


@pytest.mark.parametrize(("head", "verdict"), [(1, "same"), (1.015, "slower"), (0.985, "faster")])
@pytest.mark.parametrize(("us", "placements"), [(3, 4), (60, 2)])
def test_the_drivers_places_cancel_within_each_replicate_of_a_short_kernel(sampler, head, verdict, us, placements):
    card = Card(places=(1, 1.03), head=head)
    sampled = sampler(card, Sensor())(us=us)
    assert card.reopenings == placements * len(sampled.series.readings)
    assert card.sharing == [True, False] * len(sampled.series.readings)
    assert (sampled.timings[1].verdict, sampled.timings[1].change) == (verdict, pytest.approx(head - 1, abs=1e-9))
    assert len(sampled.series.readings) <= 6


@pytest.mark.parametrize("head_us", [60, 1200, 15000])
def test_a_pace_taken_in_a_bad_moment_does_not_make_identical_code_differ(sampler, head_us):
    timing = sampler(Card(batch_cost=TIME), Sensor())(us=300, head_us=head_us).timings[1]
    assert (timing.verdict, timing.change) == ("same", 0)


def test_another_programs_work_is_seen_though_the_driver_is_seldom_asked(nvml_of, monkeypatch):
    now, asked = [0], []
    ours, other = SimpleNamespace(pid=os.getpid()), SimpleNamespace(pid=1, smUtil=50)
    monkeypatch.setattr(nvml, "time", SimpleNamespace(time_ns=lambda: now[0] * 10**6))
    monkeypatch.setattr(nvml.pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _: [ours, other])
    monkeypatch.setattr(nvml.pynvml, "nvmlDeviceGetGraphicsRunningProcesses", lambda _: [])
    monkeypatch.setattr(nvml.pynvml, "nvmlDeviceGetProcessUtilization", lambda _, since: asked.append(since) or [other])
    sensor, disturbed = nvml_of(Card()), []
    for now[0] in range(30, 270, 30):
        disturbed += [now[0]] if "another program" in sensor().disturbances else []
    assert (disturbed, asked) == ([120, 240], [0, 120_000]), "no stretch of time goes unasked for"


def test_a_card_is_woken_each_time_that_it_lowers_its_clock(sampler, nvml_of):
    card = Card(stays_for=6)
    sampled = sampler(card, nvml_of(card))(replicates=12)
    assert times(sampled) == {TIME}
    assert (card.ramps, sampled.series.discarded) == (3, ())  # After every fourth replicate.


def test_a_card_that_is_asleep_when_first_seen_is_woken(sampler, nvml_of):
    card = Card()
    card.clock = 345
    assert times(sampler(card, nvml_of(card))()) == {TIME}


@pytest.mark.parametrize("has_nvml", [False, True], ids=["no readable clock", "a power cap at idle"])
def test_every_card_is_woken(sampler, nvml_of, has_nvml):
    card = Card(stays_for=6)
    card.clock, card.reasons = 345, 0x4
    sensor = nvml_of(card) if has_nvml else Sensor()
    device = Device(pool=Pool(vendor="", name="", driver="", os=""), host="", slot="", index=0)
    ramp = clock_ramp.clock_ramp_for(device, sensor, card.steady_load, Mock())
    assert times(sampler(card, sensor, ramp)(replicates=12)) == {TIME}


def test_a_card_without_a_sensor_that_is_awake_costs_one_submission(nvml_of):
    card, loads = Card(), []
    ramp = clock_ramp.TimedRamp(lambda: loads.append(card.steady_load()) or loads[-1], Mock())
    for _ in range(2):
        ramp.ramp_up()
    card.clock = card.loaded_clock = 1500  # It has warmed up, and is slower for good.
    for _ in range(2):
        ramp.ramp_up()
    assert [load.batches == 1 for load in loads] == [False, True, False, True]


def test_a_passing_throttle_flag_does_not_leave_a_card_asleep(sampler, nvml_of, monkeypatch):
    card = Card()
    card.clock = 345
    sample = sampler(card, nvml_of(card))
    reasons = chain([0, 0, 0x20], repeat(0))
    monkeypatch.setattr(nvml.pynvml, "nvmlDeviceGetCurrentClocksEventReasons", lambda _: next(reasons))
    assert sample().timings[1].head_us == TIME
    assert card.ramps == 2


@pytest.mark.parametrize("clock", [1980, 1200], ids=["under its rated clock", "locked by its owner"])
def test_a_card_that_load_does_not_raise_is_tried_once_and_is_not_disturbed(sampler, nvml_of, clock):
    card = Card(loaded_clock=clock)
    card.clock = clock
    sampled = sampler(card, nvml_of(card, rated=3105))()
    assert (card.ramps, list(disturbances([sampled.series]))) == (1, [])


def test_a_card_that_falls_and_cannot_be_woken_gets_a_verdict_that_says_so(sampler, nvml_of):
    card = Card(stays_for=0, loaded_clock=345)
    sampled = sampler(card, nvml_of(card))()
    assert (sampled.timings[1].verdict, card.ramps) == ("same", 1)
    assert list(disturbances([sampled.series]))[-1].endswith(f"kept though disturbed ({nvml.IDLE_CLOCK})")


@pytest.mark.parametrize(
    ("clock", "reasons", "downclocked", "causes"),
    [
        (1965, 0, False, ()),
        (1890, 0, True, ()),
        (720, 0, True, (nvml.IDLE_CLOCK,)),
        (720, 0x20, False, ("heat",)),
        (720, 0x4, True, ("power cap",)),
    ],
)
def test_nvml_tells_an_idle_clock_from_a_throttled_one(nvml_of, clock, reasons, downclocked, causes):
    card = Card()
    sensor = nvml_of(card)
    assert (sensor.is_downclocked(), sensor().disturbances) == (False, ())
    card.clock, card.reasons = clock, reasons
    assert (sensor.is_downclocked(), sensor().disturbances) == (downclocked, causes)


@pytest.mark.parametrize(
    ("software", "times", "rounds"),
    [(False, (300, 300), 10), (False, (5_000, 30_000), 4), (False, (30_000, 30_000), 2), (True, (30_000, 30_000), 4)],
)
def test_longer_kernels_get_fewer_rounds(software, times, rounds):
    request = SimpleNamespace(paces=[Pace(device_us=us, host_us=us) for us in times], plans=PLANS, ranking=False)
    assert sampling.ReplicateSampler(Mock(), Mock(), software)._sized(request).rounds == rounds
