"""This module remembers what a probe found, for as long as the drivers and the hardware look the same.

A measuring child checks that its device is the one that was described, and a device that fails to open is forgotten.
"""

import json
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from vkfarm.model.record import digest
from vkfarm.settings import Settings
from vkfarm.util.files import write_atomically
from vkfarm_worker.devices.environment import inherited_environment
from vkfarm_worker.devices.probing import Survey

LONGEST = 24 * 3600
"""A survey is trusted for at most this many seconds."""
TEXTS = ("proc/sys/kernel/random/boot_id", "proc/driver/nvidia/version")
CARDS = ("dev/dri/render*", "dev/nvidia[0-9]*")
LISTINGS = ("sys/bus/pci/devices/*", *CARDS)
OWN_CODE = ("devices/probe_main.py", "engines/*.py", "engines/vulkan/*.py")


def remembered(
    probe: Callable[[], Survey], variables: Mapping[str, str], manifests: Sequence[Path], root: Path = Path("/")
) -> Survey:
    """Return the survey of these drivers under these variables. One with a fault is never kept."""
    if sys.platform != "linux":
        return probe()
    file = _folder() / f"{_fingerprint(variables, manifests, root)}.json"
    with suppress(OSError, ValidationError):
        if 0 <= time.time() - file.stat().st_mtime < LONGEST:
            return Survey.model_validate_json(file.read_bytes())
    survey = probe()
    has_card = any(path for pattern in CARDS for path in root.glob(pattern))
    # A driver that is not ready may hide its card without a fault.
    if not survey.faults and not (has_card and _lacks_gpu(survey, variables)):
        with suppress(OSError):
            forget(older_than=LONGEST)
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, survey.model_dump_json())
    return survey


def forget(older_than: float = 0) -> None:
    for file in _folder().glob("*.json"):
        with suppress(OSError):
            if not older_than or time.time() - file.stat().st_mtime > older_than:
                file.unlink()


def _lacks_gpu(survey: Survey, variables: Mapping[str, str]) -> bool:
    """Return whether no GPU was found, unless one software driver was asked for and gave its device."""
    is_named = bool(survey.devices) and "VK_DRIVER_FILES" in variables
    return not is_named and all(device.pool.software for device in survey.devices)


def _folder() -> Path:
    return Settings.read().cache / "devices"


def _fingerprint(variables: Mapping[str, str], manifests: Sequence[Path], root: Path) -> str:
    """Return a digest of all that decides what a probe finds. Installing a system library rewrites `ld.so.cache`."""
    environment = inherited_environment() | dict(variables)
    files = [root / "etc/ld.so.cache", *manifests, *_libraries(manifests, environment.get("LD_LIBRARY_PATH", ""))]
    files += [Path(environment[name]) for name in ("VKFARM_VULKAN_LOADER", "VKFARM_KP") if name in environment]
    files += sorted(path for pattern in OWN_CODE for path in Path(__file__).parents[1].glob(pattern))
    hardware = sorted(path for pattern in LISTINGS for path in root.glob(pattern))
    facts = [
        [socket.gethostname(), sys.executable, sorted(environment.items())],
        [_text(root / name) for name in TEXTS],
        [(str(path), os.access(path, os.W_OK)) for path in hardware],
        [(str(path), _version(path)) for path in files],
    ]
    return digest(json.dumps(facts).encode())


def _libraries(manifests: Sequence[Path], search_path: str) -> Iterator[Path]:
    for manifest in manifests:
        with suppress(ValueError, KeyError, TypeError):
            library = json.loads(_text(manifest))["ICD"]["library_path"]
            folders = [str(manifest.parent), *search_path.split(os.pathsep)]
            yield from (Path(folder, library) for folder in folders)


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(encoding="utf-8", errors="replace")
    return ""


def _version(path: Path) -> tuple[int, ...]:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()
