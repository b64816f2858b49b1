"""This module gives a sandbox one device: its device files, its driver, and its index there."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import vkfarm
import vkfarm_worker
from vkfarm.model.device import Device
from vkfarm.settings import Settings
from vkfarm_worker.devices.environment import DRIVERS, measuring_environment
from vkfarm_worker.devices.probing import Survey, printed_survey
from vkfarm_worker.processes.launching import module_command
from vkfarm_worker.runners.harness.execution import execute
from vkfarm_worker.runners.harness.sandbox import Mount, Sandbox, SandboxError

LOADER = "/run/vulkan/libvulkan.so.1"
_CACHE, _SHARD_CACHE = "/cache", "/shard-cache"
_SYSFS = ("bus", "class", "dev", "devices", "module")
_MANIFESTS = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_ADD_DRIVER_FILES")


def with_device(sandbox: Sandbox, device: Device) -> Sandbox:
    """Return the sandbox with the device added. Raise if it does not show there, so that no commit is blamed."""
    mounts = [Mount(path, str(path)) for name in _SYSFS if (path := Path("/sys", name)).exists()]
    mounts += [Mount(path, str(path)) for path in dict.fromkeys(_driver_files(device))]
    variables = _driver_variables(device)
    if loader := device.environment.get("VKFARM_VULKAN_LOADER"):
        mounts.append(Mount(Path(loader), LOADER))
        folders = [LOADER.rpartition("/")[0], sandbox.variables.get("LD_LIBRARY_PATH")]
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    sandbox, index = _with_own_files(sandbox.adding(mounts, variables), device)
    naming = {"GGML_VK_VISIBLE_DEVICES": index, "VKFARM_DEVICE_INDEX": index, "VKFARM_DEVICE_NAME": device.pool.name}
    return sandbox.adding((), naming)


def with_driver_cache(sandbox: Sandbox, folder: Path) -> Sandbox:
    """Return the sandbox with a lasting cache, without which the driver compiles every shader at every start."""
    variables = dict.fromkeys(("MESA_SHADER_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH", "XDG_CACHE_HOME"), _CACHE)
    return sandbox.adding([Mount(folder, _CACHE, "bind")], variables)


def with_shard_cache(sandbox: Sandbox, folder: Path, shard: int) -> Sandbox:
    """Return the sandbox for one of several processes that run at once, where `folder` is their driver cache.

    NVIDIA's driver reads only one file of its cache, the first that no other process has open. In a folder of its own,
    a process finds what it compiled for its share of the rows last time.
    """
    (own := folder.with_name(f"{folder.name}-{shard}")).mkdir(exist_ok=True)
    return sandbox.adding([Mount(own, _SHARD_CACHE, "bind")], {"__GL_SHADER_DISK_CACHE_PATH": _SHARD_CACHE})


def device_files(device: Device, root: Path = Path("/")) -> list[list[Path]]:
    """Return the device files of each GPU that may be this one. There is one such GPU where the system says which."""
    if device.slot == "software":
        return [[]]
    dev = root / "dev"
    drm = [dev / "dri" / node.name for node in (root / "sys/bus/pci/devices" / device.slot / "drm").glob("renderD*")]
    if device.pool.driver.startswith("NVIDIA"):
        minor = None
        with suppress(OSError):
            information = (root / "proc/driver/nvidia/gpus" / device.slot / "information").read_text()
            minor = re.search(r"Device Minor:\s*(\d+)", information)
        common = [dev / name for name in ("nvidiactl", "nvidia-uvm", "nvidia-modeset")]
        cards = [dev / f"nvidia{minor[1]}"] if minor else sorted(dev.glob("nvidia[0-9]*"))
        choices = [[*drm, card, *common] for card in cards]
    else:
        choices = [drm] if drm else [[node] for node in sorted(dev.glob("dri/renderD*"))]
    if not drm and (dev / "dxg").exists():  # WSL has one file for all its GPUs.
        choices.append([dev / "dxg"])
    return [[file for file in files if file.exists()] for files in choices] or [[]]


def _with_own_files(sandbox: Sandbox, device: Device) -> tuple[Sandbox, str]:
    """Return the sandbox with the first GPU's files through which the device shows, and the device's index there."""
    errors = []
    for files in device_files(device):
        inside = sandbox.adding([Mount(path, str(path), "dev-bind") for path in files], {})
        try:
            return inside, str(_index(inside, device))
        except SandboxError as error:
            errors.append(error)
    raise errors[0]


def _driver_variables(device: Device) -> dict[str, str]:
    """Return the worker's settings for its driver, without those that name folders which the sandbox lacks."""
    own = {
        name: value
        for name, value in measuring_environment(device).items()
        if name.startswith(DRIVERS) and not name.startswith(("VK_", "XDG_"))
    }
    return own | {name: value for name, value in device.environment.items() if not name.startswith("VKFARM_")}


def _driver_files(device: Device) -> Iterator[Path]:
    """Yield each manifest that was named for the device, and its library's folder, which holds its dependencies."""
    named = [
        Path(entry) for name in _MANIFESTS for entry in device.environment.get(name, "").split(os.pathsep) if entry
    ]
    for manifest in (file for path in named for file in (sorted(path.glob("*.json")) if path.is_dir() else [path])):
        with suppress(OSError, ValueError, LookupError, TypeError):
            library = json.loads(manifest.read_bytes())["ICD"]["library_path"]
            folders = [Path(os.path.normpath(manifest.parent / library)).parent] if "/" in library else []
            outside = (path for path in (*folders, manifest) if not path.resolve().is_relative_to("/usr"))
            yield from (path for path in outside if path.is_absolute() and path.exists())


def _index(sandbox: Sandbox, device: Device) -> int:
    """Return the device's index in the sandbox, which need not be the host's. vkfarm is mounted only for this probe."""
    packages = [Path(package.__path__[0]).parent for package in (vkfarm, vkfarm_worker)]
    imports = [*packages, *(path for path in map(Path, sys.path) if path.name.endswith("-packages") and path.is_dir())]
    folders = sorted({Path(sys.base_prefix), Path(sys.prefix), *imports} - {Path("/usr")})
    variables = {"PYTHONPATH": os.pathsep.join(map(str, imports)), "PYTHONHOME": "", "OPENBLAS_NUM_THREADS": "1"}
    if "VKFARM_VULKAN_LOADER" in device.environment:
        variables["VKFARM_VULKAN_LOADER"] = LOADER
    mounts = [Mount(folder, str(folder)) for folder in folders]
    command = shlex.join(module_command("vkfarm_worker.devices.probe_main"))
    outcome = execute(sandbox.adding(mounts, variables), command, Settings.read().time_limit)
    survey = printed_survey(outcome.out) or Survey()
    for seen in survey.devices:
        if (seen.slot, seen.pool.key) == (device.slot, device.pool.key):
            return seen.index
    causes = [*survey.faults, outcome.fault, *outcome.err.strip().splitlines()[-1:]]
    raise SandboxError("; ".join(filter(None, [f"{device.pool.label} does not show in it", *causes])))
