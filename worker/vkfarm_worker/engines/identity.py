"""This module names vendors and drivers from the numbers that Vulkan gives."""

import re

RADV = 3
ANV = 6
_NVIDIA = 4
_INTEL_WINDOWS = 5

_GPU_VENDORS = {
    0x10DE: "NVIDIA",
    0x1002: "AMD",
    0x8086: "Intel",
    0x106B: "Apple",
    0x13B5: "Arm",
    0x14E4: "Broadcom",
    0x1010: "Imagination",
    0x5143: "Qualcomm",
}
_SOFTWARE_VENDORS = {0x10005: "Mesa", 0x1AE0: "Google"}
_DRIVERS = {
    1: "AMD",
    2: "AMDVLK",
    RADV: "radv",
    _NVIDIA: "NVIDIA",
    _INTEL_WINDOWS: "Intel",
    ANV: "anv",
    10: "SwiftShader",
    13: "lavapipe",
    14: "MoltenVK",
    18: "turnip",
    22: "venus",
    23: "dozen",
    24: "nvk",
}


def vendor_name(vendor_id: int, software: bool) -> str:
    """Return the vendor's name. A CPU device never gets a GPU vendor's, whatever id it reports."""
    if software:
        return _SOFTWARE_VENDORS.get(vendor_id, "Software")
    return (_GPU_VENDORS | _SOFTWARE_VENDORS).get(vendor_id, f"vendor {vendor_id:#06x}")


def driver_name(driver_id: int, version: int, info: str = "") -> str:
    """Return the driver and its release. Two drivers pack it in their own way, and older lavapipes give it as text."""
    if mesa := re.match(r"Mesa (\S+)", info):
        release = mesa[1]
    elif driver_id == _NVIDIA:
        release = f"{version >> 22}.{version >> 14 & 0xFF:02}"
        patch = version >> 6 & 0xFF
        release += f".{patch:02}" if patch else ""
    elif driver_id == _INTEL_WINDOWS:
        release = f"{version >> 14}.{version & 0x3FFF}"
    else:
        release = f"{version >> 22}.{version >> 12 & 0x3FF}.{version & 0xFFF}"
    return f"{_DRIVERS.get(driver_id, f'driver {driver_id}')} {release}"
