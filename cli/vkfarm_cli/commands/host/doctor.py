"""`vkfarm doctor` checks this machine, or calibrates its devices."""

from typing import Annotated

import typer

from vkfarm.model.run import ExitStatus
from vkfarm_cli.commands import options


def doctor(
    calibrate: Annotated[
        bool, typer.Option("--calibrate", help="Measure each device's noise, false alarms and resolution instead.")
    ] = False,
    device: options.Devices = None,
) -> None:
    """List this machine's devices, programs and servers, and say how to fix what is missing.

    It installs nothing. The exit status is 3 if something needs fixing, and 0 if the rest can come by itself.

    \b
    Examples:
      vkfarm doctor
      vkfarm doctor --calibrate --device nvidia
    """
    if calibrate:
        _calibrate(device or [])
    else:
        _check()


def _calibrate(texts: list[str]) -> None:
    from vkfarm_cli.local.calibration import calibrate
    from vkfarm_cli.render.doctor import print_calibration
    from vkfarm_cli.toolchain.provision import provide
    from vkfarm_worker.devices.discovery import select_devices

    provide("glslc", "vulkan", "lavapipe", "kp")
    for device in select_devices(texts):
        print_calibration(device.pool, calibrate(device))


def _check() -> None:
    from vkfarm_cli.doctor.checks import CHECKS, findings
    from vkfarm_cli.render.doctor import print_finding

    healthy = True
    for title, check in CHECKS.items():
        typer.secho(title, bold=True)
        for finding in findings(check):
            print_finding(finding.level, finding.text, finding.fix)
            healthy &= finding.level != "fault"
    raise typer.Exit(ExitStatus.PASSED if healthy else ExitStatus.INCOMPLETE)
