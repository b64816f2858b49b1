"""This module finds out whether a GPU drives a display, and how long its kernel driver lets a submission run."""

import re
import sys
from contextlib import suppress
from pathlib import Path

from vkfarm.model.device import Device

AMDGPU_SECONDS = 2.0
"""This is the default of `lockup_timeout` in recent kernels. It is also taken wherever a desktop would freeze."""
OLDER_AMDGPU_SECONDS = 10.0
"""The driver of Linux before 6.18 allows this long on any queue."""
I915_PREEMPTION_SECONDS = 0.64
"""Work that cannot be preempted is reset after this long, once the desktop wants the engine."""
INTEL_SECONDS = 5.0
DISPLAY_SECONDS = 2.0
"""Windows allows this long on any GPU. It is also taken for any other driver whose GPU has a display."""


def with_watchdog(device: Device, setting: float | None, root: Path = Path("/")) -> Device:
    """Return the device with what this host says of it. `setting` replaces the driver's limit, and 0 removes it."""
    if device.pool.software:
        return device
    drives_display = sys.platform != "linux" or _drives_display(root / "sys/bus/pci/devices" / device.slot)
    seconds = _driver_seconds(device.pool.vendor, drives_display, root) if setting is None else setting
    return device.model_copy(update={"drives_display": drives_display, "watchdog_seconds": seconds or None})


def _drives_display(card: Path) -> bool:
    """Return whether an output is in use. Where the driver lists none, the card that the machine booted on counts."""
    outputs = list(card.glob("drm/card*/card*/enabled"))
    return any(_read(path) == "enabled" for path in outputs) if outputs else _read(card / "boot_vga") == "1"


def _driver_seconds(vendor: str, drives_display: bool, root: Path) -> float:
    if sys.platform == "linux" and vendor == "AMD":
        default = OLDER_AMDGPU_SECONDS if not drives_display and _has_older_amdgpu(root) else AMDGPU_SECONDS
        return _amdgpu_seconds(_read(root / "sys/module/amdgpu/parameters/lockup_timeout"), default)
    if sys.platform == "linux" and vendor == "Intel":
        return I915_PREEMPTION_SECONDS if drives_display else INTEL_SECONDS
    return DISPLAY_SECONDS if drives_display else 0


def _has_older_amdgpu(root: Path) -> bool:
    """Return whether the driver is an older kernel's own. One that AMD packages has a version, and may be newer."""
    release = re.match(r"(\d+)\.(\d+)", _read(root / "proc/sys/kernel/osrelease"))
    is_older = release is not None and (int(release[1]), int(release[2])) < (6, 18)
    return is_older and not _read(root / "sys/module/amdgpu/version")


def _amdgpu_seconds(parameter: str, default: float) -> float:
    """Read milliseconds for all queues, or for graphics, compute and others. 0 is the default, and less no limit."""
    with suppress(ValueError):
        if milliseconds := int(parameter.split(",")[:2][-1]):
            return max(milliseconds / 1000, 0)
    return default


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(encoding="ascii").strip()
    return ""
