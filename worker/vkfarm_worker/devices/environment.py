"""This module chooses the environment variables that a child process gets, leaving out credentials."""

import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vkfarm.model.device import Device

SYSTEM = {
    *("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE"),
    *("PYTHONPYCACHEPREFIX", "PYTHONDONTWRITEBYTECODE", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DRI_PRIME"),
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "TEMP", "TMP", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "PROGRAMDATA"),
    *("NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES", "CUDA_VISIBLE_DEVICES", "NODEVICE_SELECT"),
}
OURS = {f"VKFARM_{name}" for name in ("CACHE", "LOCKS", "VULKAN_LOADER", "LAVAPIPE", "SWIFTSHADER", "KP")}
DRIVERS = (
    *("VK_", "XDG_", "MESA_", "GALLIUM_", "GALLIVM_", "LP_", "LVP_", "RADV_", "ACO_", "AMD_", "ANV_", "INTEL_", "NVK_"),
    *("__GL_", "__GLX_", "__EGL_", "__NV_", "__VK_", "DISABLE_LAYER_"),
)
SECRET = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|_KEY|_AUTH|_URL|^VKFARM_")
_SECRET_WORDS = ("TOKEN", "SECRET", "PASSWORD", "CREDENTIAL", "_KEY")
ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
"""BLAS's idle threads spin, on the cores that a software device is being timed on."""


def measuring_environment(device: "Device", *, profiled: bool = False) -> dict[str, str]:
    return inherited_environment(profiled=profiled) | device.environment


def inherited_environment(*, profiled: bool = False) -> dict[str, str]:
    """Return only the listed variables, or all but credentials if a profiler must inject itself through its own."""
    passed = {
        name: value
        for name, value in os.environ.items()
        if name in SYSTEM or name in OURS or ((profiled or name.startswith(DRIVERS)) and not SECRET.search(name))
    }
    return passed | ONE_THREAD | {"PYTHONUTF8": "1"}


def probe_environment(variables: Mapping[str, str]) -> dict[str, str]:
    """Return this process's environment without the farm's settings and anything named like a credential."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("VKFARM_") and not any(word in name.upper() for word in _SECRET_WORDS)
    }
    return kept | {"PYTHONUTF8": "1", "OPENBLAS_NUM_THREADS": "1"} | dict(variables)
