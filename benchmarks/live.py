"""Measure the measuring itself on a live device, and print the rows of docs/figures.md's table.

    python -m benchmarks.live identical more-work memory small large    on a GPU
    python -m benchmarks.live busy                                      on lavapipe, beside a busy loop

Exits with 1 if a target is missed.
"""

import argparse
import math
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import psutil

from benchmarks import live_kernels as kernels
from tests.fixtures.devices import software_devices
from vkfarm.model.device import Device
from vkfarm.model.job import Arm, Measurement, ShaderJob
from vkfarm.model.plan import Plan
from vkfarm.model.result import Result, Verdict
from vkfarm.stats.calibration import calibration_of
from vkfarm_cli.toolchain.provision import provide
from vkfarm_worker.devices.discovery import select_devices
from vkfarm_worker.devices.locks import device_lock
from vkfarm_worker.runners.shader.parent.measurer import Measurer

RUN = 100
MB = 1e6


@dataclass(frozen=True)
class TimedResult:
    result: Result
    seconds: float
    """This is the time since the previous result, or since the start of the run."""
    resident: float
    peak: float
    """The measuring process holds `resident` MB now, and has held at most `peak` since the previous result."""


@dataclass(frozen=True)
class TargetRow:
    measure: str
    target: str
    found: str
    met: bool


def run(
    device: Device, pairs: Sequence[tuple[Plan, Plan]], options: argparse.Namespace, threshold: float = 0
) -> Iterator[TimedResult]:
    """Measure as `vkfarm compare --all` does, at the error rate of a run of at least 100 comparisons."""
    threshold = threshold or (0.1 if device.pool.software else 0.01)
    measurements = [
        Measurement(base=base, arms=(Arm(benchmarks=(f"live/default/{number}",), plan=head),), threshold=threshold)
        for number, (base, head) in enumerate(pairs)
    ]
    with device_lock(device), Measurer(device) as measurer:
        last = time.perf_counter()
        for job in ShaderJob(measurements=tuple(measurements), comparisons=max(RUN, len(pairs))).split(1):
            for result in measurer.measure(job, kernels.MODULES):
                seen = TimedResult(result, time.perf_counter() - last, *child_memory())
                last += seen.seconds
                if options.verbose or result.change is None:
                    print(f"{seen.seconds:.2f} s {seen.resident:.0f} MB", brief(result), file=sys.stderr)
                yield seen


def brief(result: Result) -> str:
    timing = f"{result.head_us:.1f} µs {result.change:+.2%}" if result.change is not None else ""
    return f"{result.benchmark} {result.verdict} {result.engine} {timing} n={len(result.samples)} {result.detail}"


def child_memory() -> tuple[float, float]:
    """Return the child's resident and peak MB. They are infinite without a child, so no target is met by omission."""
    for child in psutil.Process().children():
        with suppress(psutil.Error, FileNotFoundError, KeyError):
            if "vkfarm_worker.runners.shader.child.main" in child.cmdline():
                status = dict(line.split(":", 1) for line in Path(f"/proc/{child.pid}/status").read_text().splitlines())
                Path(f"/proc/{child.pid}/clear_refs").write_text("5")  # This resets the peak.
                return int(status["VmRSS"].split()[0]) * 1024 / MB, int(status["VmHWM"].split()[0]) * 1024 / MB
    return math.inf, math.inf


def needed_mb(plan: Plan) -> tuple[float, float]:
    """Return the MB of a plan's buffers, and of its reference, which is the f32 output in f64."""
    return sum(buffer.size for buffer in plan.buffers) / MB, 2 * plan.buffers[-1].size / MB


def identical_runs(device: Device, count: int, options: argparse.Namespace) -> list[TimedResult]:
    pairs = [(plan, plan) for plan in kernels.hundred(device.pool.software)]
    seen: list[TimedResult] = []
    while len(seen) < count:
        seen += run(device, pairs[:: max(1, RUN // count)], options)
        verdicts = dict(Counter(str(timed_result.result.verdict) for timed_result in seen))
        print(f"after {sum(timed_result.seconds for timed_result in seen):.0f} s: {verdicts}", file=sys.stderr)
    print(calibration_of([timed_result.result for timed_result in seen]), seen[-1].result.conditions, file=sys.stderr)
    return seen


def quiet_row(measure: str, seen: Sequence[TimedResult], share: float) -> TargetRow:
    alarms = sum(timed_result.result.verdict.is_change for timed_result in seen)
    same = sum(timed_result.result.verdict is Verdict.SAME for timed_result in seen) / len(seen)
    found = f"{alarms} alarms in {len(seen)}; {same:.1%} `same`"
    return TargetRow(measure, f"no alarm; {share:.0%} `same`", found, not alarms and same >= share)


def found_row(measure: str, seen: Sequence[TimedResult], share: float) -> TargetRow:
    found = [timed_result for timed_result in seen if timed_result.result.verdict is Verdict.SLOWER]
    text = f"found {len(found)} times in {len(seen)}"
    if found:
        change = median(timed_result.result.change or 0 for timed_result in found)
        replicates = median(len(timed_result.result.samples) for timed_result in found)
        text += f"; median {change:+.2%} from {replicates:g} replicates"
    return TargetRow(measure, f"{share * 20:.0f} in 20", text, len(found) >= share * len(seen))


def identical(device: Device, options: argparse.Namespace) -> Iterator[TargetRow]:
    seen = identical_runs(device, options.count or 500, options)
    times = [timed_result.result.head_us for timed_result in seen if timed_result.result.head_us]
    yield quiet_row(f"identical code, kernels of {min(times):.0f} to {max(times):.0f} µs", seen, 0.95)
    wall = median(
        [timed_result.seconds for timed_result in seen if timed_result.result.verdict is Verdict.SAME] or [math.inf]
    )
    mean = sum(timed_result.seconds for timed_result in seen) / len(seen)
    yield TargetRow(
        "wall time for a `same`", "median 0.5 s", f"median {wall:.2f} s; mean of all {mean:.2f} s", wall <= 0.5
    )


def more_work(device: Device, options: argparse.Namespace) -> Iterator[TargetRow]:
    """Time twenty loops of different lengths, each given a sixty-fourth more turns."""
    turns = [1024 * (4 + n) for n in range(options.count or 20)]
    seen = list(
        run(device, [(kernels.arithmetic(1024, n), kernels.arithmetic(1024, n + n // 64)) for n in turns], options)
    )
    yield found_row("a loop given 1.56 % more turns", seen, 0.95)
    wall = sum(timed_result.seconds for timed_result in seen) / len(seen)
    yield TargetRow("wall time for a confirmed change", "", f"mean {wall:.2f} s, two process starts included", True)


def busy(_: Device, options: argparse.Namespace) -> Iterator[TargetRow]:
    """Measure on two cores, of which a busy loop takes one."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[:2])
    lavapipe = software_devices()[0]
    with subprocess.Popen([sys.executable, "-c", f"import os\nwhile os.getppid() == {os.getpid()}: pass"]) as loop:
        try:
            os.sched_setaffinity(loop.pid, cores[:2][-1:])
            seen = identical_runs(lavapipe, options.count or 200, options)
            yield quiet_row("identical code on lavapipe, beside a busy loop", seen, 0.8)
            pairs = [(kernels.arithmetic(4, turns), kernels.arithmetic(4, 2 * turns)) for turns in range(256, 576, 16)]
            yield found_row("twice the turns, likewise", list(run(lavapipe, pairs[: options.count], options)), 1)
        finally:
            loop.kill()
            os.sched_setaffinity(0, cores)


def memory(device: Device, options: argparse.Namespace) -> Iterator[TargetRow]:
    """Follow the memory over many small benchmarks. The wide threshold only saves time."""
    plans = [kernels.arithmetic(2, 64 + n) for n in range(50)]
    seen = list(run(device, [(plan, plan) for plan in islice(cycle(plans), options.count or 1000)], options, 1.5))
    fifth = len(seen) // 5
    first, last = (max(timed_result.resident for timed_result in part) for part in (seen[:fifth], seen[-fifth:]))
    peak = max(timed_result.peak for timed_result in seen)
    found = f"{first:.0f} MB in the first fifth, {last:.0f} MB in the last; peak {peak:.0f} MB"
    yield TargetRow(
        f"memory over {len(seen):,} small benchmarks", "300 MB, flat", found, peak <= 300 and last <= 1.1 * first
    )


def small(device: Device, options: argparse.Namespace) -> Iterator[TargetRow]:
    """The wide threshold decides each at once, so that no peak of one that was put off is charged to the next."""
    plans = kernels.hundred(device.pool.software)
    allowed = {plan.digest: sum(needed_mb(plan)) for plan in plans}
    seen = run(device, [(plan, plan) for plan in plans], options, 1.5)
    beyond = max(timed_result.peak - allowed[timed_result.result.head_plan or ""] for timed_result in seen)
    yield TargetRow(
        "peak memory beyond a small case's buffers and reference", "300 MB", f"{beyond:.0f} MB", beyond <= 300
    )


def large(device: Device, options: argparse.Namespace) -> Iterator[TargetRow]:
    cases = {"a vector times a 16384² f32 matrix": kernels.matvec(16384), "a 4096³ f32 matmul": kernels.matmul(4096)}
    if device.pool.software:
        cases = {"a vector times a 5120² f32 matrix": kernels.matvec(5120)}
    for name, plan in cases.items():
        [seen] = run(device, [(plan, plan)], options)
        buffers, reference = needed_mb(plan)
        target = f"{buffers:.0f} MB of buffers + {reference:.0f} MB of reference + 300 MB"
        found = f"peak {seen.peak:.0f} MB; `{seen.result.verdict}` in {seen.seconds:.1f} s"
        yield TargetRow(f"memory for {name}", target, found, seen.peak <= buffers + reference + 300)


ROWS = {"identical": identical, "more-work": more_work, "busy": busy, "memory": memory, "small": small, "large": large}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument(
        "--device", action="append", default=[], help="as for `vkfarm compare`; the first match is used"
    )
    parser.add_argument("--count", type=int, help="fewer comparisons, for a rehearsal")
    parser.add_argument("--verbose", action="store_true", help="print every result")
    options = parser.parse_args()
    provide("glslc", "vulkan", "lavapipe", "kp")
    device = software_devices()[0] if options.rows == ["busy"] else select_devices(options.device)[0]
    print(
        f"{device.pool.label}, {device.pool.driver}\n\n| measure | target | result |\n| --- | --- | --- |", flush=True
    )
    met = True
    for name in options.rows:
        for row in ROWS[name](device, options):
            print(f"| {row.measure} | {row.target} | {row.found}{'' if row.met else ' **(missed)**'} |", flush=True)
            met &= row.met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
