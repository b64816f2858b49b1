"""This module finds the devices of this host. It loads drivers only in child processes."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import platformdirs

from vkfarm.errors import InputError, UnavailableError
from vkfarm.model.device import Device
from vkfarm.settings import Settings
from vkfarm_worker.devices.probing import Survey, driver_variables, probe, program_variables
from vkfarm_worker.devices.remembered import remembered
from vkfarm_worker.devices.watchdog import with_watchdog

log = logging.getLogger(__name__)

Probe = Callable[[], Survey]
_DRIVER_VARIABLES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_ADD_DRIVER_FILES")


def survey() -> Survey:
    """Return every device, GPUs first, and the faults of the drivers that gave none. Every driver is asked afresh."""
    return _Drivers(Settings.read(), afresh=True).everything()


def discover() -> list[Device]:
    """Return every device, GPUs first, and log the broken drivers."""
    return _reported(_Drivers(Settings.read()).everything())


def select_devices(texts: Sequence[str]) -> list[Device]:
    """Return the devices that `--device` names. The default is the GPUs, or lavapipe where there are none.

    An integrated GPU beside a discrete one is taken only for a text that does not name the discrete one too.
    """
    if not texts:
        return _default_devices(_Drivers(Settings.read()))
    devices = discover()
    for text in texts:
        if not any(_named(device, text) for device in devices):
            lines = [
                f"  {device.key}  {device.pool.label} ({device.pool.vendor}, {device.pool.driver})"
                for device in devices
            ]
            raise InputError("\n".join([f"no device matches {text!r}. This host has:", *(lines or ["  none"])]))
    named = [discrete_first([device for device in devices if _named(device, text)]) for text in texts]
    return [device for device in devices if any(device in matches for matches in named)]


def driver_manifests() -> list[Path]:
    """Return the manifests that the loader reads on Linux."""
    if named := os.environ.get("VK_DRIVER_FILES") or os.environ.get("VK_ICD_FILENAMES"):
        places = [Path(entry) for entry in named.split(os.pathsep) if entry]
    else:
        folders = platformdirs.PlatformDirs(multipath=True)
        roots = [*folders.iter_config_dirs(), "/etc", *folders.iter_data_dirs()]
        places = [Path(entry) for entry in os.environ.get("VK_ADD_DRIVER_FILES", "").split(os.pathsep) if entry]
        places += [Path(entry, "vulkan", "icd.d") for root in roots for entry in root.split(os.pathsep)]
    files = [file for place in places for file in (sorted(place.glob("*.json")) if place.is_dir() else [place])]
    return [file for file in dict.fromkeys(files) if file.is_file()]


def _named(device: Device, text: str) -> bool:
    return text == device.key or device.pool.matches(text)


def discrete_first(devices: Sequence[Device]) -> list[Device]:
    """Leave the integrated GPUs out if there is a discrete one. They are slow, and usually draw the desktop."""
    has_discrete = any(not (device.integrated or device.pool.software) for device in devices)
    return [device for device in devices if not (has_discrete and device.integrated)]


def _default_devices(drivers: "_Drivers") -> list[Device]:
    system = _reported(_together([drivers.system]))
    devices = (
        discrete_first([device for device in system if not device.pool.software])
        or _reported(_together(drivers.lavapipes()))
        or system
        or _reported(_together(drivers.swiftshader()))
    )
    if not devices:
        raise UnavailableError("this host has no Vulkan device; `vkfarm doctor` says what is missing")
    return devices


def _reported(found: Survey) -> list[Device]:
    for fault in found.faults:
        log.warning("%s", fault)
    return list(found.devices)


def _together(probes: Iterable[Probe]) -> Survey:
    with ThreadPoolExecutor(8) as threads:
        surveys = list(threads.map(lambda run_probe: run_probe(), probes))
    devices: dict[str, Device] = {}
    for found in surveys:
        devices |= {device.key: device for device in found.devices if device.engines}
    return Survey(
        devices=tuple(sorted(devices.values(), key=lambda device: device.pool.software)),
        faults=tuple(dict.fromkeys(fault for found in surveys for fault in found.faults)),
    )


@dataclass(frozen=True)
class _Drivers:
    """This asks the host's drivers for their devices. Unless it works afresh, a remembered answer will do."""

    settings: Settings
    afresh: bool = False

    def everything(self) -> Survey:
        return _together([self.system, *self.lavapipes(), *self.swiftshader()])

    def system(self) -> Survey:
        """Probe all the system's drivers in one process, or each in its own if one of them crashes that process."""
        variables = _common(self.settings) | {
            name: os.environ[name] for name in _DRIVER_VARIABLES if name in os.environ
        }
        try:
            found = self._probe(variables, driver_manifests())
        except UnavailableError as error:
            found = _together(partial(self._driver, manifest, {}) for manifest in driver_manifests())
            found = Survey(devices=found.devices, faults=found.faults or (f"the system's Vulkan drivers: {error}",))
        wanted = [device for device in found.devices if not (device.pool.software and self.settings.lavapipe)]
        return Survey(
            devices=tuple(with_watchdog(device, self.settings.watchdog) for device in wanted), faults=found.faults
        )

    def lavapipes(self) -> list[Probe]:
        if self.settings.lavapipe is None:
            return []
        # Mesa's disk cache does not tell the widths apart, and image code compiled for one crashes the other.
        widths = [
            {
                "LP_NATIVE_VECTOR_WIDTH": width,
                "MESA_SHADER_CACHE_DIR": str(self.settings.cache.absolute() / f"lavapipe-{width}"),
            }
            for width in ("128", "256")
        ]
        return [partial(self._named_driver, self.settings.lavapipe, width) for width in widths]

    def swiftshader(self) -> list[Probe]:
        return [partial(self._named_driver, self.settings.swiftshader, {})] if self.settings.swiftshader else []

    def _named_driver(self, manifest: Path, variables: dict[str, str]) -> Survey:
        """Probe a driver that a setting names. Unlike a system's driver, it is at fault if it has no device."""
        found = self._driver(manifest, variables)
        if found.faults:
            # On a user's first start, two lavapipes race to make their runtime folder, and the loser crashes.
            found = self._driver(manifest, variables)
        if found.devices or found.faults:
            return found
        return Survey(
            faults=(f"the Vulkan driver {manifest} {'has no device' if manifest.exists() else 'is missing'}",)
        )

    def _driver(self, manifest: Path, variables: dict[str, str]) -> Survey:
        try:
            return self._probe(_common(self.settings) | driver_variables(manifest) | variables, [manifest])
        except UnavailableError as error:
            return Survey(faults=(f"the Vulkan driver {manifest} {error}",))

    def _probe(self, variables: dict[str, str], manifests: Sequence[Path]) -> Survey:
        ask = partial(probe, variables, self.settings.time_limit)
        return ask() if self.afresh else remembered(ask, variables, manifests)


def _common(settings: Settings) -> dict[str, str]:
    # Mesa's selection layer orders devices by the display in use, and an index must hold without one.
    return program_variables(settings) | {"NODEVICE_SELECT": "1"}
