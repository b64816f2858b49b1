"""`vkfarm doctor` checks the programs, devices, servers and farm. A check changes nothing."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from vkfarm.errors import InputError, VkfarmError
from vkfarm.model.device import Device
from vkfarm.settings import Settings
from vkfarm_cli.doctor.finding import Finding
from vkfarm_cli.doctor.github import check_github
from vkfarm_cli.remote.address import find_farm, local_address
from vkfarm_cli.remote.client import Client
from vkfarm_cli.toolchain import provision
from vkfarm_cli.toolchain.programs import WINDOWS
from vkfarm_worker.devices.discovery import discrete_first, survey
from vkfarm_worker.sensors.base import Sensor
from vkfarm_worker.sensors.detection import sensor_of

PCI_DEVICES = Path("/sys/bus/pci/devices")
DRIVER_PACKAGES = {
    "0x10de": ("NVIDIA", "NVIDIA's driver with its Vulkan library (in a container, see docs/farm/deploy.md)"),
    "0x1002": ("AMD", "Mesa's Vulkan drivers (mesa-vulkan-drivers)"),
    "0x8086": ("Intel", "Mesa's Vulkan drivers (mesa-vulkan-drivers)"),
}


DoctorCheck = Callable[[], Iterator[Finding]]


def findings(check: DoctorCheck) -> Iterator[Finding]:
    """Yield a check's findings. An error becomes a finding too, so that it does not hide the other checks."""
    try:
        yield from check()
    except (VkfarmError, OSError) as error:
        yield Finding("fault", str(error))


def devices() -> Iterator[Finding]:
    for name in () if WINDOWS else ("vulkan", "lavapipe", "kp"):
        with suppress(InputError):  # `programs` reports a bad setting.
            provision.export(name)
    if not WINDOWS and not os.environ.get("VKFARM_VULKAN_LOADER"):
        yield Finding("note", "Devices cannot be listed without a Vulkan loader.", "Run `vkfarm setup vulkan`.")
        return
    found = survey()
    for device in found.devices:
        pool = device.pool
        yield Finding("ok", f"{pool.label}: {pool.vendor}, {pool.driver}; engines: {', '.join(device.engines)}")
        yield from advice(device, found.devices, sensor_of(device))
    for fault in found.faults:
        yield Finding("fault", fault, "Reinstall that driver, or remove it.")
    gpus = {device.pool.vendor for device in found.devices if not device.pool.software}
    yield from cards_without_driver(gpus, PCI_DEVICES)
    if not found.devices:
        yield Finding("fault", "No Vulkan device.", "Install your GPU's Vulkan driver, or run `vkfarm setup lavapipe`.")
    elif not gpus:
        yield Finding("note", "No GPU. Software devices check results, but their times say nothing about a GPU's.")


def advice(device: Device, neighbours: Sequence[Device], sensor: Sensor) -> Iterator[Finding]:
    """Say what limits the measuring on a GPU, and what its owner can do about that."""
    if device not in discrete_first(neighbours):
        yield Finding(
            "note", "It is integrated, and left out beside a discrete GPU.", f"`--device {device.key}` asks for it."
        )
    if device.watchdog_seconds:
        where = "It drives a display, and its" if device.drives_display else "Its"
        text = f"{where} driver allows a dispatch {device.watchdog_seconds:g} s, so longer benchmarks are not run."
        yield Finding("note", text, "If you have lengthened that limit, set VKFARM_WATCHDOG to it.")
    if command := sensor.how_to_hold_clock():
        text = "vkfarm wakes it before timing, but its times are steadier at a fixed clock."
        yield Finding("note", text, f"To hold the clock until the next boot: {command}")


def cards_without_driver(vendors: set[str], bus: Path) -> Iterator[Finding]:
    """Point out the graphics cards that are in the machine, but that Vulkan does not show."""
    for card in sorted(bus.glob("*")):
        kind, vendor = ((card / name).read_text(encoding="ascii").strip() for name in ("class", "vendor"))
        if kind.startswith("0x03") and vendor in DRIVER_PACKAGES:
            name, package = DRIVER_PACKAGES[vendor]
            if name not in vendors:
                fix = f"Install {package}, and check that this user may open the card (group `render`)."
                yield Finding("note", f"The {name} card at {card.name} is not a Vulkan device.", fix)


def programs() -> Iterator[Finding]:
    git = shutil.which("git")
    yield (
        Finding("ok", f"git: {git}")
        if git
        else Finding("fault", "git is missing.", "Install it from your system's packages.")
    )
    for name in ("glslc",) if WINDOWS else ("glslc", "vulkan", "lavapipe", "kp", "postgres", "redis"):
        try:
            yield _program(provision.locate(name))
        except InputError as error:
            yield Finding("fault", str(error))


def _program(found: provision.ProgramLocation) -> Finding:
    name, variable = found.program.name, found.program.variable
    fix = f"Run `vkfarm setup {name}`, or set {variable}."
    if found.source in ("cache", "setting"):
        return Finding("ok", f"{name}: {found.path}" + (f" (from {variable})" if found.source == "setting" else ""))
    if found.source == "system":
        return Finding("note", f"{name}: only the system's, {found.path}", fix)
    if found.failure:
        return Finding("note", f"{name}: could not be installed: {found.failure}", fix)
    return Finding("note", f"{name}: not installed yet; the first command that needs it installs it.", fix)


def servers() -> Iterator[Finding]:
    settings = Settings.read()
    if WINDOWS:
        yield Finding("note", "The farm's services run on Linux only.")
        return
    for title, setting in (("Postgres", "database_url"), ("Redis", "redis_url")):
        variable = f"VKFARM_{setting.upper()}"
        if getattr(settings, setting) is None:
            yield Finding("ok", f"{title}: `vkfarm up` runs its own, since {variable} is not set.")
        elif problem := _connection_error(title, settings.required(setting)):
            yield Finding("fault", f"{title}: {problem}", f"Start the server, or correct {variable}.")
        else:
            yield Finding("ok", f"{title}: the server in {variable} answers.")


def _connection_error(title: str, url: str) -> str | None:
    from vkfarm_cli.stack.servers import postgres_connection_error, redis_connection_error

    return postgres_connection_error(url) if title == "Postgres" else redis_connection_error(url)


def farm() -> Iterator[Finding]:
    settings = Settings.read()
    if settings.url is None and local_address(settings.home) is None:
        fix = "Run `vkfarm up`, or set VKFARM_URL and VKFARM_TOKEN. `compare` and `bench` need no farm."
        yield Finding("note", f"No farm is running on {settings.home}.", fix)
        return
    address = find_farm()
    try:
        listed = Client(address.url, address.token).call("GET", "/api/devices")
    except VkfarmError as error:
        yield Finding("fault", f"{address.url}: {error}", "Check the coordinator, VKFARM_URL and VKFARM_TOKEN.")
        return
    online = sum(device["online"] for device in listed)
    text = f"{address.url} answers; {online} of {len(listed)} devices are online."
    yield Finding("ok", text) if online else Finding("fault", text, "Run `vkfarm worker` on a machine with a GPU.")


CHECKS: dict[str, DoctorCheck] = {
    "Programs": programs,
    "Devices": devices,
    "Servers": servers,
    "Farm": farm,
    "GitHub": check_github,
}
