"""This module finds the sensor that suits a device."""

from pathlib import Path

from vkfarm.model.device import Device
from vkfarm_worker.sensors.base import Sensor
from vkfarm_worker.sensors.sysfs import SysfsSensor


def sensor_of(device: Device, root: Path = Path("/")) -> Sensor:
    """Return the device's sensor. If it has none, the readings are empty."""
    if device.pool.software:
        return Sensor()
    if device.pool.vendor == "NVIDIA":
        import pynvml

        from vkfarm_worker.sensors.nvml import NvmlSensor

        try:
            return NvmlSensor(device.slot)
        except pynvml.NVMLError:
            return Sensor()
    return SysfsSensor(device.slot, root) if (root / "sys/bus/pci/devices" / device.slot).is_dir() else Sensor()
