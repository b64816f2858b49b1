"""This module keeps each device's latest calibration where its worker finds it and passes it to the farm."""

from pathlib import Path

from vkfarm.model.device import Device
from vkfarm.stats.calibration import Calibration
from vkfarm.util.files import write_atomically


def save(home: Path, device: Device, calibration: Calibration) -> None:
    path = _path(home, device)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, calibration.model_dump_json())


def load(home: Path, device: Device) -> Calibration | None:
    path = _path(home, device)
    return Calibration.model_validate_json(path.read_bytes()) if path.exists() else None


def _path(home: Path, device: Device) -> Path:
    return home / "calibrations" / f"{device.key}.json"
