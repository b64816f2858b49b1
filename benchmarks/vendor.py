"""Time the tuned kernels beside cuBLAS and cuDNN on one NVIDIA card, and print the table of docs/figures.md.

    python -m benchmarks.vendor [GROUP ...]

Ours are planned, checked and timed as `vkfarm bench` does it. Exits with 1 if one is wrong or misses its floor.
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benchmarks import vendor_peers
from benchmarks.layers import HELD_OUT
from vkfarm.errors import VkfarmError
from vkfarm.git.tree import FolderTree
from vkfarm.manifest.load import read_suite
from vkfarm.manifest.recipes import case_name
from vkfarm.manifest.schema import Case
from vkfarm.model.benchmark import DEFAULT, BenchmarkName
from vkfarm.model.device import Device
from vkfarm.model.job import Arm, Measurement, ShaderJob
from vkfarm.model.result import Result
from vkfarm.shaders.compiler import Compiler
from vkfarm.sources.suite.planner import SuitePlanner
from vkfarm_cli.toolchain.provision import provide
from vkfarm_worker.devices.discovery import select_devices
from vkfarm_worker.devices.locks import device_lock
from vkfarm_worker.runners.shader.parent.measurer import Measurer

SUITE = FolderTree(Path(__file__).parents[1] / "kernels")
CUBE = {"M": 4096, "N": 4096, "K": 4096}

MeasureOurs = Callable[[str, str, Case], Result]
"""This measures a kernel, a variant and a case of ours."""
MeasurePeers = Callable[[Case, MeasureOurs], dict[str, float]]
"""This gives the microseconds of each way to do the same work. The best is the peer."""


@dataclass(frozen=True)
class Group:
    kernel: str
    cases: Sequence[Case]
    peer: MeasurePeers
    floor: float
    """Every case must reach this speed, as a multiple of the peer's."""
    mean_floor: float = 0.0


@dataclass(frozen=True)
class VendorRow:
    result: Result
    us: float
    peers: dict[str, float]

    @property
    def speed(self) -> float:
        return min(self.peers.values()) / self.us

    def __str__(self) -> str:
        result = self.result
        rate = f"{result.flops / self.us / 1e6:.3g} TFLOP/s" if result.flops else ""
        rate = f"{result.bytes / self.us / 1e3:.0f} GB/s" if result.bytes else rate
        theirs = ", ".join(f"{name} {us:.2f}" for name, us in sorted(self.peers.items(), key=lambda pair: pair[1]))
        clock = str(result.conditions.get("clock_mhz", "")).removesuffix(".0")
        return f"| {result.kernel} {result.case} | {self.us:.2f} | {rate} | {theirs} | {self.speed:.3g}x | {clock} |"


def _cublas(case: Case, _: MeasureOurs, half: bool = False) -> dict[str, float]:
    return {"cuBLAS": vendor_peers.matmul_us(case, half)}


def _cudnn(case: Case, _: MeasureOurs) -> dict[str, float]:
    return {"cuDNN": vendor_peers.conv2d_us(case)}


def _reads(case: Case, ours: MeasureOurs) -> dict[str, float]:
    size = case["N"] * case["K"]
    return vendor_peers.reads_us(size) | {"stream": _time_of(ours("stream", DEFAULT, {"MiB": size >> 20}))}


def _time_of(result: Result) -> float:
    if result.head_us is None:
        raise VkfarmError(f"{result.benchmark} is {result.verdict}: {result.detail}")
    return result.head_us


def groups() -> dict[str, Group]:
    kernels = read_suite(SUITE).manifest.kernels
    convolutions, products = kernels["conv2d"].cases, kernels["matmul"].cases
    unseen = {kernel: [layer.case for layer in HELD_OUT[kernel]] for kernel in HELD_OUT}
    return {
        "conv2d-unseen": Group("conv2d", unseen["conv2d"], _cudnn, 0.6, 1.0),
        "matmul-unseen": Group("matmul", unseen["matmul"], _cublas, 0.65, 0.9),
        "f32": Group("matmul", [CUBE], _cublas, 0.85),
        "split-k": Group("matmul", [case for case in products if int(case["K"]) >= 16 * int(case["M"])], _cublas, 0.9),
        "conv2d": Group("conv2d", [case for case in convolutions if "padding" not in case], _cudnn, 0.7, 1.0),
        "borders": Group("conv2d", [case for case in convolutions if "padding" in case], _cudnn, 0.0),
        "vmt": Group("vmt", [{"N": 16384, "K": 16384}], _reads, 0.9),
        "f16": Group("matmul_f16", [CUBE], partial(_cublas, half=True), 0.5),
    }


def measure(planner: SuitePlanner, measurer: Measurer, device: Device, kernel: str, variant: str, case: Case) -> Result:
    """Check and time a variant on a case, which need not be in the manifest."""
    planned = planner.plan(kernel, variant, case, device.pool)
    name = BenchmarkName.of(kernel, variant, case_name(case))
    arm = Arm(benchmarks=(name,), plan=planned.plan, flops=planned.flops, bytes=planned.bytes)
    measurement = Measurement(arms=(arm,), threshold=planner.suite.manifest.threshold)
    [result] = measurer.measure(ShaderJob(measurements=(measurement,), comparisons=1, engine="vulkan"), planned.modules)
    return result


def rows(group: Group, ours: MeasureOurs) -> Iterator[VendorRow]:
    for case in group.cases:
        result = ours(group.kernel, "tuned", case)
        yield VendorRow(result, _time_of(result), group.peer(case, ours))


def report(name: str, group: Group, ours: MeasureOurs) -> bool:
    """Print a group's rows, and return whether it reached its floors."""
    speeds = []
    for row in rows(group, ours):
        print(row, flush=True)
        speeds.append(row.speed)
    mean = geometric_mean(speeds)
    if len(speeds) > 1:
        print(f"| {name}, geometric mean | | | | {mean:.3g}x | |")
    return min(speeds) >= group.floor and mean >= group.mean_floor


def main() -> int:
    known = groups()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"among {', '.join(known)}; by default all")
    names = parser.parse_args().groups or list(known)
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no group {unknown[0]!r}; there are {', '.join(known)}")

    provide("glslc", "vulkan")
    device, *others = select_devices(["NVIDIA"])
    if others:
        parser.error("Vulkan sees several NVIDIA cards, so the two sides might not share one")
    print(f"{device.pool.label}, {device.pool.driver}; {vendor_peers.configure()}\n")
    print("| problem | ours, µs | rate | peer, µs | speed | clock, MHz |\n| --- | --- | --- | --- | --- | --- |")
    with device_lock(device), Measurer(device) as measurer, Compiler() as compiler:
        ours = partial(measure, SuitePlanner(read_suite(SUITE), compiler), measurer, device)
        missed = [name for name in names if not report(name, known[name], ours)]
    if missed:
        print(f"\nBelow the floor: {', '.join(missed)}")
    return int(bool(missed))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except VkfarmError as error:
        sys.exit(str(error))
