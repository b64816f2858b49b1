"""These helpers take plans through a real driver that has no card: pipelines, buffers, commands and submission.

As a program, this module reads a `StatsRequest` and does that in the process that has the driver's environment.
"""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from unittest import mock

from tests.kernels.checking import KERNELS, plans
from vkfarm.errors import UnsupportedError
from vkfarm.manifest.recipes import case_name
from vkfarm.report.explanation import topic
from vkfarm_worker.devices.environment import probe_environment
from vkfarm_worker.devices.pipeline_stats import StatsRequest
from vkfarm_worker.engines.selection import Engines
from vkfarm_worker.runners.shader.child.contents import Contents


def shipped_variants(planner, pool, cases_of, kernels=KERNELS):
    """Return each variant's plan, or what the pool lacks, at the first of `cases_of(kernel)` that it serves."""
    found = {}
    for kernel in kernels:
        for case in cases_of(KERNELS[kernel]):
            for variant, planned in plans(planner, kernel, case, pool):
                found.setdefault((kernel, variant), (f"{kernel}/{variant}/{case_name(case)}", planned))
    return dict(found.values())


def supported(planned):
    return {name: entry for name, entry in planned.items() if not isinstance(entry, UnsupportedError)}


def modules_of(planned):
    return {name: code for entry in planned.values() for name, code in entry.modules.items()}


def spills(statistics):
    return {name: value for name, value in statistics.items() if value and topic(name) == "spills"}


def submit(device, planned):
    """Return the number of submissions that the driver took for each plan."""
    request = StatsRequest(device=device, plans=[entry.plan for entry in planned.values()], modules=modules_of(planned))
    child = subprocess.run(
        [sys.executable, "-m", __name__],
        input=request.model_dump_json(),
        env=probe_environment(device.environment),
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert child.returncode == 0, f"status {child.returncode}: {child.stderr[-3000:]}"
    return dict(zip(planned, json.loads(child.stdout.splitlines()[-1]), strict=True))


def main():
    from vkfarm_worker.engines.vulkan import engine
    from vkfarm_worker.engines.vulkan.logical_device import LogicalDevice

    request = StatsRequest.model_validate_json(sys.stdin.read())
    counts = []
    with (
        mock.patch.object(engine, "timing_fault", return_value=""),
        mock.patch.object(LogicalDevice, "submit", autospec=True, side_effect=LogicalDevice.submit) as submitted,
        # No timestamp is ever written here, so a batch is submitted and its time is not waited for.
        mock.patch.object(LogicalDevice, "elapsed", lambda context, commands: context.submit(commands) or 0.0),
        closing(Engines(request.device)) as engines,
    ):
        for plan in request.plans:
            submitted.reset_mock()
            with closing(engines.vulkan.load(plan, request.modules, Contents().for_device(plan))) as loaded:
                loaded.outputs()
                loaded.time(2)
            counts.append(submitted.call_count)
    print(f"\n{json.dumps(counts)}")


if __name__ == "__main__":
    main()
