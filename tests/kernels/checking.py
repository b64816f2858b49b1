"""These helpers check the shipped kernels' outputs as a measurement would, and time nothing.

As a program, this module checks every variant on every case, the software ones too, on real GPUs:

    python -m tests.kernels.checking [--device TEXT] [KERNEL ...]
"""

import argparse
import sys
from contextlib import contextmanager
from pathlib import Path

from vkfarm.errors import UnsupportedError
from vkfarm.git.tree import FolderTree
from vkfarm.manifest.load import read_suite
from vkfarm.manifest.recipes import case_name
from vkfarm.shaders.compiler import Compiler
from vkfarm.sources.suite.planner import SuitePlanner
from vkfarm_cli.toolchain.provision import provide
from vkfarm_worker.devices.discovery import select_devices
from vkfarm_worker.runners.shader.messages import Checked, CheckRequest, ChildFaultError
from vkfarm_worker.runners.shader.parent.process import ChildSupervisor

FOLDER = Path(__file__).parents[2] / "kernels"
SUITE = read_suite(FolderTree(FOLDER))
KERNELS = SUITE.manifest.kernels


@contextmanager
def planning(suite=SUITE):
    with Compiler() as compiler:
        yield SuitePlanner(suite, compiler)


@contextmanager
def checking(device):
    """Yield a function that says what is wrong with a plan's outputs, or nothing."""
    children = ChildSupervisor(device)

    def fault_of(planned, baseline=None):
        """Where the reference is sampled, the other elements are compared with the baseline's."""
        sides = [planned, baseline] if baseline else [planned]
        modules = {name: code for side in sides for name, code in side.modules.items()}
        request = CheckRequest(
            plans=tuple(side.plan for side in sides), modules=modules, engine="vulkan", baseline_name="it"
        )
        try:
            children.ask(request, Checked)
        except ChildFaultError as error:
            return f"{error.fault.kind}: {error.fault.text}"
        return ""

    try:
        yield fault_of
    finally:
        children.retire()


def plans(planner, kernel, case, pool):
    """Yield each variant that serves the case, with its plan or with what the pool lacks."""
    for variant in KERNELS[kernel].variants or ["default"]:
        if variant == "default" or planner.kernel_case(kernel, case, pool).instance(variant).serves:
            try:
                yield variant, planner.plan(kernel, variant, case, pool)
            except UnsupportedError as lack:
                yield variant, lack


def _outcomes(planner, fault_of, kernel, case, pool):
    baselines = {}
    for variant, planned in plans(planner, kernel, case, pool):
        if isinstance(planned, UnsupportedError):
            yield variant, f"unsupported: {planned}"
            continue
        inputs = tuple(buffer.dtype for buffer in planned.plan.buffers[:2])
        yield variant, fault_of(planned, baselines.get(inputs)) or "right"
        baselines.setdefault(inputs, planned)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", default=list(KERNELS))
    parser.add_argument("--device", action="append", default=[])
    options = parser.parse_args()
    provide("glslc", "vulkan")
    all_right = True
    for device in select_devices(options.device):
        with planning() as planner, checking(device) as fault_of:
            for kernel in options.kernels:
                for case in (*KERNELS[kernel].software_cases, *([] if device.pool.software else KERNELS[kernel].cases)):
                    for variant, outcome in _outcomes(planner, fault_of, kernel, case, device.pool):
                        print(f"{device.pool.label}: {kernel}/{variant}/{case_name(case)}: {outcome}", flush=True)
                        all_right &= outcome.startswith(("right", "unsupported"))
    return int(not all_right)


if __name__ == "__main__":
    sys.exit(main())
