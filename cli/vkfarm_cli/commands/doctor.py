"""`vkfarm doctor`."""

from typing import Annotated

import typer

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
    from vkfarm_cli.local import calibration as calibrating
    from vkfarm_cli.toolchain.provision import provide
    from vkfarm_worker.devices.discovery import select_devices

    provide("glslc", "vulkan", "lavapipe", "kp")
    for device in select_devices(texts):
        calibration = calibrating.calibrate(device)
        typer.secho(f"{device.pool.label}, {device.pool.driver}", bold=True)
        for line in calibrating.describe(calibration):
            typer.echo(f"  {line}")


def _check() -> None:
    from vkfarm.util.text import printable
    from vkfarm_cli.doctor.checks import CHECKS, findings

    sound = True
    for title, check in CHECKS.items():
        typer.secho(title, bold=True)
        for finding in findings(check):
            colour = {"ok": "green", "note": "yellow", "fault": "red"}[finding.level]
            typer.echo(f"  {typer.style(f'{finding.level:<5}', fg=colour)}  {printable(finding.text)}")
            if finding.fix:
                typer.echo(f"         {finding.fix}")
            sound &= finding.level != "fault"
    raise typer.Exit(0 if sound else 3)
