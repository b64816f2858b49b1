"""Take the shipped suite through the real driver of every AMD and Intel chip that Mesa can stand in for.

    python -m benchmarks.chips [--chip NAME] [--spills-only] [KERNEL ...]

Each variant is submitted at a small case under the validation layer, and compiled at each of its GPU cases to see
whether it spills. Nothing is executed, so no output is checked and nothing is timed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.fixtures.devices import Validation
from tests.kernels.checking import KERNELS, planning
from tests.vendors.submitting import modules_of, shipped_variants, spills, submit, supported
from vkfarm.model.device import Device
from vkfarm.sources.suite.planner import SuitePlanner
from vkfarm_cli.toolchain.provision import provide
from vkfarm_worker.devices.compilers import CHIPS, compilers_for
from vkfarm_worker.devices.pipeline_stats import pipeline_stats


def submit_all(planner: SuitePlanner, device: Device, kernels: list[str]) -> bool:
    planned = shipped_variants(planner, device.pool, lambda kernel: kernel.software_cases, kernels)
    with tempfile.TemporaryDirectory() as folder:
        validation = Validation(Path(folder))
        submitted = submit(validation.watch(device), supported(planned))
        messages = validation.messages()
        validation.close()
    print(f"  {len(submitted)} of {len(planned)} variants submitted; validation: {messages or 'no message'}")
    return not messages


def report_spills(planner: SuitePlanner, device: Device, kernels: list[str]) -> bool:
    distinct = {}
    for kernel in kernels:
        for case in KERNELS[kernel].cases:
            planned = shipped_variants(planner, device.pool, lambda _, case=case: [case], [kernel])
            for name, entry in supported(planned).items():
                pipelines = tuple((step.spirv, step.spec_constants) for step in entry.plan.passes)
                distinct.setdefault(pipelines, (name, entry))
    planned = dict(distinct.values())
    answers = pipeline_stats(device, [entry.plan for entry in planned.values()], modules_of(planned))
    found = (answer if isinstance(answer, str) else spills(answer) for answer in answers)
    faults = dict(zip(planned, found, strict=True))
    print(f"  {len(planned)} builds compiled; {sum(map(bool, faults.values()))} spill or are refused")
    for name, fault in faults.items():
        if fault:
            print(f"    {name}: {fault}")
    return not any(isinstance(answer, str) for answer in answers)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", default=list(KERNELS))
    parser.add_argument("--chip", action="append", choices=[chip.name for chip in CHIPS])
    parser.add_argument("--spills-only", action="store_true")
    options = parser.parse_args()
    provide("glslc", "vulkan", "validation")
    found = compilers_for([chip for chip in CHIPS if not options.chip or chip.name in options.chip])
    for fault in found.faults:
        print(fault)
    sound = bool(found.devices)
    with planning() as planner:
        for device in found.devices:
            print(f"{device.pool.name}, {device.pool.driver}", flush=True)
            if not options.spills_only and "LD_PRELOAD" in device.environment:  # RADV's null device cannot submit.
                sound &= submit_all(planner, device, options.kernels)
            sound &= report_spills(planner, device, options.kernels)
    return int(not sound)


if __name__ == "__main__":
    sys.exit(main())
