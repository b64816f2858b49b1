"""Recognition of a device's vendor, where its name leaves no doubt."""

import re

from vkfarm.model.device import UNKNOWN

_SOFTWARE = {"Mesa": r"llvmpipe|lavapipe", "Google": r"SwiftShader", "Microsoft": r"Microsoft Basic Render"}
_HARDWARE = {
    "NVIDIA": r"NVIDIA|GeForce|Quadro|Tesla [A-Z]\d+|[GR]TX ?A?\d{3,4}\w*",
    "AMD": r"AMD|Radeon|RADV|RX ?\d{3,4}\w*",
    "Intel": r"Intel|Arc (?:Pro )?[AB]\d{2,3}M?|Iris Xe",
    "Apple": r"Apple [AM]\d+",
    "Arm": r"Mali|Immortalis",
    "Qualcomm": r"Adreno",
}


def vendor(device: str) -> str:
    found = _named(_SOFTWARE, device) or _named(_HARDWARE, device)
    return found[0] if len(found) == 1 else UNKNOWN


def is_software(device: str) -> bool:
    return device == "CPU" or device.startswith("CPU (") or bool(_named(_SOFTWARE, device))


def _named(patterns: dict[str, str], device: str) -> list[str]:
    if device.startswith("CPU ("):
        return []
    return [name for name, words in patterns.items() if re.search(rf"\b(?:{words})\b", device, re.IGNORECASE)]
