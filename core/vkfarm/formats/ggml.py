"""The lines with which llama.cpp's programs list their devices."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vkfarm.formats.model import Place

_VULKAN = re.compile(r"(?:ggml_vulkan: (\d+) =|^Vulkan(\d+):) ([^|\n]{1,200}?) \| (uma.*)")
_NAME_AND_DRIVER = re.compile(r"(.*?) \(((?:[^()]|\([^()]*\))*)\)")
_CUDA = re.compile(r"\s*Device (\d+): ([^,\n]{1,200}), (compute capability|gfx)")


class ListedDevice(NamedTuple):
    place: Place
    modes: dict[str, str] = {}
    """What the backend says that it will use, such as `matrix_cores`."""


Listing = dict[str, ListedDevice]
"""The devices that one invocation lists, by slot."""


def listed_device(line: str) -> ListedDevice | None:
    if found := _VULKAN.search(line):
        parts = _NAME_AND_DRIVER.fullmatch(found[3])
        name, driver = parts.groups() if parts else (found[3], "")
        fields = (field.partition(":") for field in found[4].split("|"))
        modes = {key.strip().replace(" ", "_"): value.strip() for key, _, value in fields}
        return ListedDevice(Place(name, driver, f"Vulkan{found[1] or found[2]}"), modes)
    if found := _CUDA.match(line):
        backend = "ROCm" if found[3] == "gfx" else "CUDA"
        return ListedDevice(Place(found[2], backend, backend + found[1]))
    return None


class Listings:
    """The listings of a text. A new one starts where a slot comes again, or after a row."""

    def __init__(self, text: str, row_lines: Sequence[int]) -> None:
        self._starts: list[int] = []
        self._listings: list[Listing] = []
        rows_before = 0
        for number, line in enumerate(text.split("\n"), 1):
            if device := listed_device(line):
                rows = bisect_right(row_lines, number)
                if not self._listings or device.place.slot in self._listings[-1] or rows > rows_before:
                    self._starts.append(number)
                    self._listings.append({})
                self._listings[-1][device.place.slot], rows_before = device, rows
        if len(self._starts) == 1 and row_lines and self._starts[0] > row_lines[-1]:
            self._starts = [0]  # Standard error was pasted below standard output.

    def at(self, line: int) -> Listing:
        index = bisect_right(self._starts, line)
        return self._listings[index - 1] if index else {}


def device_used(listing: Listing, settings: Mapping[str, str]) -> ListedDevice:
    """Return the device that a row with llama-bench's settings ran on. Several that share a model count as one."""
    if settings.get("backend") == "CPU":
        return ListedDevice(Place("CPU"))
    used = [listing[slot] for slot in settings.get("dev", "").split("/") if slot in listing]
    backends = settings.get("backend", "")
    used = used or [device for slot, device in listing.items() if slot.rstrip("0123456789") in backends]
    used = used or list(listing.values())
    used = [used[index] for index in indices_used(len(used), settings)]
    return used[0] if len(used) == 1 else ListedDevice(Place(", ".join(device.place.device for device in used)))


def indices_used(devices: int, settings: Mapping[str, str]) -> list[int]:
    """Return the devices that get a share of the model: the main one if it is not split, or those of the split."""
    indices = list(range(devices))
    if settings.get("sm") == "none":
        return [index for index in indices if str(index) == settings.get("main_gpu", "0")] or indices
    shares = settings.get("ts", "").split("/")
    return [index for index, share in zip(indices, shares, strict=False) if share.strip("0.")] or indices
