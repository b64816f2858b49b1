"""These tests cover sensors, on file trees laid out as the kernel documents them, the clock check and calibration."""

import random
import struct

import pytest

from vkfarm.errors import UnavailableError
from vkfarm.model.device import Device, Pool
from vkfarm.model.plan import Plan
from vkfarm.model.result import Result, Samples
from vkfarm.stats.calibration import calibration_of
from vkfarm_worker.runners.shader.child.stopwatch import LONGEST_BATCH_US, Stopwatch, repeats_for
from vkfarm_worker.runners.shader.messages import ChildFaultError, Pace
from vkfarm_worker.sensors.base import SensorReading
from vkfarm_worker.sensors.detection import sensor_of
from vkfarm_worker.sensors.sysfs import SysfsSensor

SLOT = "0000:03:00.0"
EMPTY = Plan(buffers=(), passes=())


def card(root, files):
    for name, content in files.items():
        path = root / "sys/bus/pci/devices" / SLOT / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())
    return sensor_of(Device(pool=Pool(vendor="", name="", driver="", os=""), host="", slot=SLOT, index=0), root)


def metrics(revision, status, common=0, hotspot=41):
    """Pack a gpu_metrics_v1_3, with the chip's own throttle status and, at its end, the one common to all chips."""
    return struct.pack("@HBB10H2Q14HI4H2I4HQ4HQ", 120, 1, revision, 38, hotspot, *[7] * 24, status, *[7] * 15, common)


def test_amdgpu(tmp_path):
    files = {
        "freq1_input": 1_850_000_000,
        "freq2_input": 875_000_000,
        "temp1_input": 61_000,
        "power1_input": 92_500_000,
    }
    sensor = card(tmp_path, {f"hwmon/hwmon3/{name}": files[name] for name in files} | {"gpu_busy_percent": 99})
    expected = {"clock_mhz": 1850, "memory_clock_mhz": 875, "temperature_c": 61, "power_w": 92.5, "busy_percent": 99}
    assert sensor() == SensorReading(values=expected | {"other_processes": 0})


@pytest.mark.parametrize(
    ("table", "causes"),
    [
        (metrics(3, 0), ()),
        (metrics(3, 2, 1 << 36), ()),
        (metrics(3, 0x4002, 1 << 36 | 1, hotspot=75), ("power cap",)),
        (metrics(3, 2, 1 << 36, hotspot=108), ("heat",)),
        (metrics(3, 64, 1 << 34 | 1 << 16), ("current limit", "heat")),
        (metrics(3, 64, 2**64 - 1), ("throttling",)),
        (metrics(1, 64), ("throttling",)),
        (metrics(9, 64), ()),
        (b"", ()),
    ],
    ids=["calm", "RDNA 3 at idle", "RDNA 4 capped", "hot", "two", "no common bits", "old", "unknown", "empty"],
)
def test_amd_s_throttling_is_told_from_the_hotspot_bit_that_is_always_set(tmp_path, table, causes):
    assert card(tmp_path, {"gpu_metrics": table, "hwmon/hwmon3/temp2_crit": 110_000})().disturbances == causes


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"power_dpm_force_performance_level": "auto"}, "echo profile_standard | sudo tee"),
        ({"power_dpm_force_performance_level": "profile_standard"}, ""),
        ({"drm/card1/gt_min_freq_mhz": 300, "drm/card1/gt_max_freq_mhz": 1300}, "echo 1300 | sudo tee"),
        ({"tile0/gt0/freq0/min_freq": 400, "tile0/gt0/freq0/max_freq": 2850}, "echo 2850 | sudo tee"),
        ({"tile0/gt0/freq0/min_freq": 2850, "tile0/gt0/freq0/max_freq": 2850}, ""),
    ],
)
def test_the_owner_is_told_how_to_hold_a_clock_that_is_free(tmp_path, files, command):
    expected = command and f"{command} {tmp_path}/sys/bus/pci/devices/{SLOT}/{next(iter(files))}"
    assert card(tmp_path, files).how_to_hold_clock() == expected


@pytest.mark.parametrize(
    ("clock", "throttle"),
    [
        ("drm/card1/gt_act_freq_mhz", "drm/card1/gt/gt0/throttle_reason_status"),
        ("tile0/gt0/freq0/act_freq", "tile0/gt0/freq0/throttle/status"),
    ],
    ids=["i915", "xe"],
)
def test_intel(tmp_path, clock, throttle):
    assert card(tmp_path, {clock: 2400, throttle: 0})() == SensorReading(
        values={"clock_mhz": 2400, "other_processes": 0}
    )
    assert card(tmp_path, {throttle: 1})().disturbances == ("throttling",)
    assert "clock_mhz" not in card(tmp_path, {clock: 0})().values


def test_missing_and_garbled_sensors_are_left_out(tmp_path):
    assert card(tmp_path, {})() == SensorReading()
    assert card(tmp_path, {"gpu_busy_percent": "N/A"})().values == {"other_processes": 0}


@pytest.mark.parametrize(
    "usage", ["drm-engine-gfx:\t{used} ns", "drm-cycles-ccs:\t{used}\ndrm-total-cycles-ccs:\t{now}"]
)
def test_another_client_disturbs_only_while_it_works_on_this_card(tmp_path, usage):
    for process in ("proc/900000001", "proc/900000002"):
        for folder in ("fd", "fdinfo"):
            (tmp_path / process / folder).mkdir(parents=True)
        (tmp_path / process / "fd/5").symlink_to("/dev/dri/renderD128")
    seconds = iter(range(3))
    sensor = SysfsSensor(SLOT, tmp_path, lambda: next(seconds))

    def read(second, used):
        for process, slot, work in (("900000001", SLOT, used), ("900000002", "0000:04:00.0", second * 10**9)):
            lines = f"pos:\t0\ndrm-client-id:\t{process}\ndrm-pdev:\t{slot}\ndrm-engine-capacity-ccs:\t4\n{usage}\n"
            (tmp_path / "proc" / process / "fdinfo/5").write_text(lines.format(used=work, now=second * 10**9))
        return sensor()

    assert read(0, 10**12) == read(1, 10**12 + 10**6) == SensorReading(values={"other_processes": 1})
    assert read(2, 10**12 + 5 * 10**8).disturbances == ("another program",)


class Steady:
    """This plan's device needs `true_us` for a repeat, and its clock runs at `rate`. Its host adds `delay_us`."""

    def __init__(self, true_us, rate=1.0, delay_us=lambda: 50):
        self.true_us, self.rate, self.delay_us, self.now = true_us, rate, delay_us, 0.0

    def time(self, repeats):
        self.now += (self.delay_us() + repeats * self.true_us) / 1e6
        return self.true_us * self.rate


def watched(true_us, rate, **host):
    device = Steady(true_us, rate, **host)
    watch = Stopwatch(device, EMPTY, lambda: device.now)
    watch.batch(repeats_for([watch.pace()], 200, ranking=True)[0])
    watch.verify(lambda: device.time(0))


@pytest.mark.parametrize("true_us", [2, 500, 100_000])
def test_a_true_clock_passes(true_us):
    watched(true_us, 1.0)


@pytest.mark.parametrize("true_us", [2, 367, 5000])
@pytest.mark.parametrize("usual_us", [24_000, 300_000])
def test_a_true_clock_passes_on_a_host_that_is_always_late(true_us, usual_us):
    rng = random.Random(0)
    for _ in range(50):
        watched(true_us, 1.0, delay_us=lambda: usual_us * rng.uniform(0.5, 1.5))


def test_a_slow_clock_is_found_on_a_host_that_is_somewhat_late():
    with pytest.raises(ChildFaultError, match="clock cannot be trusted"):
        watched(500, 1 / 52, delay_us=lambda: 10_000)


@pytest.mark.parametrize("rate", [0, 1 / 52, 1 / 3, 1.3, 83, float("inf"), float("nan")])
@pytest.mark.parametrize("true_us", [500, 100_000])
def test_zeros_and_a_wrong_period_give_no_time(true_us, rate):
    with pytest.raises(ChildFaultError, match="clock cannot be trusted"):
        watched(true_us, rate)


@pytest.mark.parametrize(("times", "pace"), [([9, 5, 7, 6, 8], 5), ([8000, 9000, 5, 6, 7], 5), ([60_000], 60_000)])
def test_stalled_repeats_do_not_set_the_pace_and_a_long_one_is_not_repeated(times, pace):
    device, left = Steady(0), iter(times)

    def time(repeats):
        device.true_us = next(left)
        return Steady.time(device, repeats)

    device.time = time
    assert Stopwatch(device, EMPTY, lambda: device.now).pace().device_us == pace
    assert not list(left)


def test_ranked_arms_share_their_repeats_as_far_as_batches_stay_short():
    paces = [Pace(device_us=us, host_us=us + 50) for us in (14, 10, 90, 900)] + [Pace(device_us=12, host_us=30_000)]
    assert repeats_for(paces, 200, ranking=True) == (20, 20, 20, 2, 1)


def test_base_and_head_share_their_repeats_whatever_their_paces():
    rng = random.Random(0)
    for _ in range(500):
        paces = [Pace(device_us=(us := 10 ** rng.uniform(0, 6)), host_us=us + 10 ** rng.uniform(1, 5)) for _ in "ab"]
        base, head = repeats_for(paces, 200, ranking=False)
        assert base == head
        assert base == 1 or all(base * pace.host_us <= LONGEST_BATCH_US for pace in paces)


def test_calibration_counts_alarms_and_measures_noise():
    def results(noise):
        rng = random.Random(1)
        for verdict in ["same"] * 17 + ["slower", "faster", "undecided"]:
            samples = [Samples(base=(100,), head=(rng.gauss(100, 100 * noise),)) for _ in range(10)]
            yield Result(benchmark="k", verdict=verdict, change=0.001, threshold=0.01, samples=samples)

    failed = Result(benchmark="k", verdict="failed", detail="it crashed")
    quiet, loud = (calibration_of([*results(noise), failed]) for noise in (0.001, 0.02))
    assert (quiet.comparisons, quiet.false_alarms, quiet.same) == (20, 2, 0.85)
    assert (quiet.noise, loud.noise) == pytest.approx((0.001, 0.02), rel=0.2)
    assert 0.005 < quiet.resolution < 0.01 < loud.resolution
    with pytest.raises(UnavailableError, match="it crashed"):
        calibration_of([failed])
