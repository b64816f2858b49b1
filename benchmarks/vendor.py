"""Time the tuned kernels beside cuBLAS and cuDNN on one NVIDIA card, and print the table of docs/figures.md.

    python -m benchmarks.vendor [GROUP ...]

Ours are planned, checked and timed as `vkfarm bench` does it. Exits with 1 if one is wrong or misses its floor.
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean
from types import ModuleType

from benchmarks.layers import HELD_OUT
from benchmarks.parallel_bench import ParallelBench
from vkfarm.errors import VkfarmError
from vkfarm.git.tree import FolderTree
from vkfarm.manifest.load import read_suite
from vkfarm.manifest.recipes import case_name
from vkfarm.manifest.schema import Case
from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.device import Device
from vkfarm.shaders.compiler import Compiler
from vkfarm.sources.suite.planner import CompiledPlan, SuitePlanner
from vkfarm_cli.toolchain.provision import provide
from vkfarm_worker.devices.discovery import select_devices
from vkfarm_worker.devices.locks import device_lock
from vkfarm_worker.runners.shader.messages import Sampled

SUITE = FolderTree(Path(__file__).parents[1] / "kernels")
CUBE = {"M": 4096, "N": 4096, "K": 4096}
SKINNY = [{"M": 32, "N": 4096, "K": 4096}, {"M": 197, "N": 768, "K": 3072}]
POINTWISE = [
    {"N": 8, "Cin": 1024, "H": 14, "W": 14, "Cout": 256, "KH": 1, "KW": 1},
    {"N": 8, "Cin": 64, "H": 56, "W": 56, "Cout": 64, "KH": 1, "KW": 1},
]


@dataclass(frozen=True)
class Ours:
    planned: CompiledPlan
    sampling: Future[Sampled]

    @property
    def us(self) -> float:
        return self.sampling.result().timings[0].head_us

    @property
    def clock_mhz(self) -> float:
        return self.sampling.result().series.readings[-1].values.get("clock_mhz", 0)


MeasureOurs = Callable[[str, str, Sequence[Case]], Iterator[Ours]]
"""This measures a kernel and a variant of ours on some cases."""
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
    problem: str
    ours: Ours
    peers: dict[str, float]

    @property
    def speed(self) -> float:
        return min(self.peers.values()) / self.ours.us

    def __str__(self) -> str:
        planned, us = self.ours.planned, self.ours.us
        rate = f"{planned.flops / us / 1e6:.3g} TFLOP/s" if planned.flops else ""
        rate = f"{planned.bytes / us / 1e3:.0f} GB/s" if planned.bytes else rate
        theirs = ", ".join(f"{name} {us:.2f}" for name, us in sorted(self.peers.items(), key=lambda pair: pair[1]))
        return f"| {self.problem} | {us:.2f} | {rate} | {theirs} | {self.speed:.3g}x | {self.ours.clock_mhz:.0f} |"


def _peers() -> ModuleType:
    """Import the peers late, so that the measuring processes, which import this module, do not load PyTorch."""
    return import_module("benchmarks.vendor_peers")


def _cublas(case: Case, _: MeasureOurs, half: bool = False) -> dict[str, float]:
    return {"cuBLAS": _peers().matmul_us(case, half)}


def _cudnn(case: Case, _: MeasureOurs) -> dict[str, float]:
    return {"cuDNN": _peers().conv2d_us(case)}


def _reads(case: Case, ours: MeasureOurs) -> dict[str, float]:
    size = case["N"] * case["K"]
    [stream] = ours("stream", DEFAULT, [{"MiB": size >> 20}])
    return _peers().reads_us(size) | {"stream": stream.us}


def groups() -> dict[str, Group]:
    kernels = read_suite(SUITE).manifest.kernels
    convolutions, products = kernels["conv2d"].cases, kernels["matmul"].cases
    unseen = {kernel: [layer.case for layer in HELD_OUT[kernel]] for kernel in HELD_OUT}
    return {
        "conv2d-unseen": Group("conv2d", unseen["conv2d"], _cudnn, 0.6, 1.0),
        "matmul-unseen": Group("matmul", unseen["matmul"], _cublas, 0.65, 0.9),
        "skinny": Group("matmul", SKINNY, _cublas, 0.65),
        "1x1": Group("conv2d", POINTWISE, _cudnn, 0.6),
        "f32": Group("matmul", [CUBE], _cublas, 0.85),
        "split-k": Group("matmul", [case for case in products if int(case["K"]) >= 16 * int(case["M"])], _cublas, 0.9),
        "conv2d": Group("conv2d", [case for case in convolutions if "padding" not in case], _cudnn, 0.7, 1.0),
        "borders": Group("conv2d", [case for case in convolutions if "padding" in case], _cudnn, 0.0),
        "vmt": Group("vmt", [{"N": 16384, "K": 16384}], _reads, 0.9),
        "f16": Group("matmul_f16", [CUBE], partial(_cublas, half=True), 0.5),
    }


def measure(
    planner: SuitePlanner, bench: ParallelBench, device: Device, kernel: str, variant: str, cases: Sequence[Case]
) -> Iterator[Ours]:
    """Check and time a variant on cases, which need not be in the manifest."""
    plans = [planner.plan(kernel, variant, case, device.pool) for case in cases]
    return map(Ours, plans, bench.measure(plans))


def report(name: str, group: Group, ours: MeasureOurs) -> bool:
    """Print a group's rows, and return whether it reached its floors."""
    speeds = []
    for case, own in zip(group.cases, ours(group.kernel, "tuned", group.cases), strict=True):
        problem = f"{group.kernel} {case_name(case)}"
        if error := own.sampling.exception():
            print(f"| {problem} | {error} | | | | |", flush=True)
            continue
        row = VendorRow(problem, own, group.peer(case, ours))
        print(row, flush=True)
        speeds.append(row.speed)
    if len(speeds) < len(group.cases):
        return False
    mean = geometric_mean(speeds)
    if len(speeds) > 1:
        print(f"| {name}, geometric mean | | | | {mean:.3g}x | |")
    return min(speeds) >= group.floor and mean >= group.mean_floor


def main() -> int:
    known = groups()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"among {', '.join(known)}; by default all")
    parser.add_argument("--processes", type=int, default=os.cpu_count() or 1, help="so many plans are checked at once")
    options = parser.parse_args()
    names = options.groups or list(known)
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no group {unknown[0]!r}; there are {', '.join(known)}")

    provide("glslc", "vulkan")
    device, *others = select_devices(["NVIDIA"])
    if others:
        parser.error("Vulkan sees several NVIDIA cards, so the two sides might not share one")
    print(f"{device.pool.label}, {device.pool.driver}; {_peers().configure()}\n")
    print("| problem | ours, µs | rate | peer, µs | speed | clock, MHz |\n| --- | --- | --- | --- | --- | --- |")
    with device_lock(device), ParallelBench(device, options.processes) as bench, Compiler() as compiler:
        ours = partial(measure, SuitePlanner(read_suite(SUITE), compiler), bench, device)
        missed = [name for name in names if not report(name, known[name], ours)]
    if missed:
        print(f"\nBelow the floor: {', '.join(missed)}")
    return int(bool(missed))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except VkfarmError as error:
        sys.exit(str(error))
