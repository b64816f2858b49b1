"""This module starts Mesa's AMD and Intel drivers with no card behind them, for the sake of their compilers.

A shim, which is preloaded into the driver's process alone, answers in the kernel's place. Nothing is executed, so such
a device has no engines: it never gives a time or joins a farm.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vkfarm.errors import UnavailableError
from vkfarm.model.device import Device
from vkfarm.model.record import digest
from vkfarm.settings import Settings
from vkfarm_worker.devices.discovery import driver_manifests
from vkfarm_worker.devices.probing import Survey, driver_variables, probe, program_variables

AMD_SHIM = "libamdgpu_noop_drm_shim.so"
INTEL_SHIM = "libi915_drm_shim.so"
_INTEL_SOURCE = Path(__file__).with_name("i915_drm_shim.c")
_LIBRARIES = (f"usr/lib/{platform.machine()}-linux-gnu", "usr/lib64", "usr/lib")
_MANIFESTS = {"AMD": "radeon_icd", "Intel": "intel_icd"}
_DRIVERS = {"AMD": "RADV", "Intel": "ANV"}
_NEEDS = {
    "AMD": "Mesa's RADV and its drm shim (Debian: mesa-vulkan-drivers and mesa-drm-shim)",
    "Intel": "Mesa's ANV and a C compiler (Debian: mesa-vulkan-drivers, gcc and libc6-dev)",
}


@dataclass(frozen=True)
class Chip:
    vendor: str
    name: str
    """The driver must give the chip this name, so that no other chip's figures can pass for its own."""
    description: str = ""
    """The Intel shim takes the PCI id, the subslices, the execution units in each, and the GiB of video memory."""
    former_name: str = ""

    def matches(self, text: str) -> bool:
        """Return whether `--device TEXT` asks for this chip's compiler."""
        return text.casefold() in f"{self.vendor} {_DRIVERS[self.vendor]} compiler for {self.name}".casefold()


CHIPS = (
    Chip("AMD", "polaris10"),  # GCN 4: RX 470 to 590
    Chip("AMD", "vega20"),  # GCN 5: Radeon VII
    Chip("AMD", "renoir"),  # GCN 5, integrated
    Chip("AMD", "navi21"),  # RDNA 2: RX 6800 to 6950
    Chip("AMD", "navi31", former_name="gfx1100"),  # RDNA 3: RX 7900
    Chip("AMD", "gfx1201"),  # RDNA 4: RX 9070
    Chip("Intel", "kbl", "5917 3 8 0"),  # UHD 620
    Chip("Intel", "tgl", "9a49 6 16 0"),  # Iris Xe
    Chip("Intel", "dg2", "56a0 32 16 16"),  # Arc A770
    Chip("Intel", "bmg", "e20b 20 8 12"),  # Arc B580
)


def compilers_for(chips: Sequence[Chip]) -> Survey:
    """Return a device for each chip that this host's Mesa knows, and what to install for the others."""
    mesa = _Mesa(Settings.read().model_copy(update={"kp": None}))
    with ThreadPoolExecutor(4) as threads:
        found = dict(zip(chips, threads.map(mesa.compiler, chips), strict=True))
    faults = [
        f"No answer for {names}: without a card, {vendor}'s compiler needs Linux, {needs}, new enough for the chip."
        for vendor, needs in _NEEDS.items()
        if (names := ", ".join(chip.name for chip in chips if chip.vendor == vendor and not found[chip]))
    ]
    return Survey(devices=tuple(filter(None, found.values())), faults=tuple(faults))


class _Mesa:
    """This is the Mesa that is unpacked in VKFARM_MESA or in the cache, or else the system's."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        root = (settings.mesa or settings.cache / "mesa").absolute()
        self._is_unpacked = settings.mesa is not None or root.is_dir()
        self._root = root if self._is_unpacked else Path("/")

    def compiler(self, chip: Chip) -> Device | None:
        for way in self._ways(chip) if sys.platform == "linux" else ():
            for manifest in self._manifests(chip.vendor):
                variables = program_variables(self._settings) | driver_variables(manifest) | way
                with suppress(UnavailableError):  # A driver or a shim may abort on a chip that it does not know.
                    for device in probe(variables, self._settings.time_limit).devices:
                        if device.pool.name.rpartition(" ")[2] in (chip.name, chip.former_name) and not device.engines:
                            return device
        return None

    def _manifests(self, vendor: str) -> list[Path]:
        own = sorted(self._root.glob("usr/share/vulkan/icd.d/*.json")) if self._is_unpacked else driver_manifests()
        return [path for path in own if path.name.startswith(_MANIFESTS[vendor])]

    def _ways(self, chip: Chip) -> Iterator[dict[str, str]]:
        """Yield the variables that may give the driver this chip, the most faithful first."""
        if chip.vendor == "Intel":
            if self._manifests("Intel") and (folder := _intel_shim(self._settings.cache)):
                yield self._libraries(folder) | {"LD_PRELOAD": INTEL_SHIM, "VKFARM_I915_CHIP": chip.description}
            return
        if any((self._root / folder / AMD_SHIM).is_file() for folder in _LIBRARIES):
            yield self._libraries() | {"LD_PRELOAD": AMD_SHIM, "AMDGPU_GPU_ID": chip.name}
        for name in filter(None, (chip.name, chip.former_name)):  # Mesa before 26 can do without the shim.
            yield self._libraries() | {"RADV_FORCE_FAMILY": name}

    def _libraries(self, *more: Path) -> dict[str, str]:
        folders = [*more, *(self._root / folder for folder in _LIBRARIES if self._is_unpacked)]
        path = os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("LD_LIBRARY_PATH")]))
        return {"LD_LIBRARY_PATH": path} if path else {}


def _intel_shim(cache: Path) -> Path | None:
    """Return the folder of the Intel shim, which is built on first use, or None if it cannot be built."""
    folder = cache.absolute() / "programs" / f"i915-shim-{digest(_INTEL_SOURCE.read_bytes())[:8]}"
    if not (folder / INTEL_SHIM).exists() and (compiler := shutil.which("cc")):
        with suppress(OSError, subprocess.CalledProcessError):
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                built = Path(scratch, INTEL_SHIM)
                subprocess.run([compiler, "-shared", "-fPIC", "-o", built, _INTEL_SOURCE], check=True)
                built.replace(folder / INTEL_SHIM)
    return folder if (folder / INTEL_SHIM).exists() else None
