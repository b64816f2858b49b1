"""This module lists a driver's devices in a child process, where a crash or a hang costs nothing else."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from vkfarm.errors import UnavailableError
from vkfarm.model.device import Device
from vkfarm.model.record import Record
from vkfarm.settings import Settings
from vkfarm_worker.devices.environment import probe_environment
from vkfarm_worker.processes.launching import module_command


class Survey(Record):
    """A survey holds the devices that were found, and what went wrong in looking for them."""

    devices: tuple[Device, ...] = ()
    faults: tuple[str, ...] = ()


def program_variables(settings: Settings) -> dict[str, str]:
    """Return the settings that a child needs in order to load the same programs."""
    paths = {"VKFARM_VULKAN_LOADER": settings.vulkan_loader, "VKFARM_KP": settings.kp}
    return {name: str(path.absolute()) for name, path in paths.items() if path is not None}


def driver_variables(manifest: Path) -> dict[str, str]:
    """Return the variables under which the loader sees one driver alone.

    Loaders before 1.3.207 know only the second.
    """
    return dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), str(manifest.absolute()))


def describe_exit(status: int, log: str) -> str:
    """Return how a child ended, with the last line of its log."""
    how = f"crashed with signal {-status}" if status < 0 else f"ended with status {status}"
    return ": ".join([how, *log.strip().splitlines()[-1:]])


def printed_survey(output: str) -> Survey | None:
    """Return the survey that `probe_main` printed among whatever its drivers did, if it got that far."""
    lines = [line for line in output.splitlines() if line.startswith('{"devices":')]
    return Survey.model_validate_json(lines[-1]) if lines else None


def run_child(
    module: str, environment: Mapping[str, str], time_limit: float, request: str = ""
) -> subprocess.CompletedProcess[str]:
    """Run a module that loads a driver, and return what it printed."""
    try:
        return subprocess.run(
            module_command(module),
            env=environment,
            input=request,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=time_limit,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"did not answer within {time_limit:g} s") from None


def probe(variables: Mapping[str, str], time_limit: float) -> Survey:
    """Return the devices that a process sees under these variables. One that cannot be timed has no engines."""
    child = run_child("vkfarm_worker.devices.probe_main", probe_environment(variables), time_limit)
    if (survey := printed_survey(child.stdout)) is None:
        raise UnavailableError(describe_exit(child.returncode, child.stderr))
    devices = tuple(device.model_copy(update={"environment": dict(variables)}) for device in survey.devices)
    return Survey(devices=devices, faults=survey.faults)
