"""The lines with which llama.cpp's programs list their devices."""

import re

from vkfarm.formats.model import Place

_VULKAN = re.compile(r"(?:ggml_vulkan: (\d+) =|^Vulkan(\d+):) ([^|\n]{1,200}?) \| uma")
_NAME_AND_DRIVER = re.compile(r"(.*?) \(((?:[^()]|\([^()]*\))*)\)")
_CUDA = re.compile(r"\s*Device (\d+): ([^,\n]{1,200}), (?:compute capability|gfx)")


def listed_device(line: str) -> Place | None:
    if found := _VULKAN.search(line):
        parts = _NAME_AND_DRIVER.fullmatch(found[3])
        name, driver = parts.groups() if parts else (found[3], "")
        return Place(name, driver, f"Vulkan{found[1] or found[2]}")
    if found := _CUDA.match(line):
        return Place(found[2], "", f"CUDA{found[1]}")
    return None
