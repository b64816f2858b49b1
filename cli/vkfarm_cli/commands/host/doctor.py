"""`vkfarm doctor` checks this machine, calibrates its devices, or writes a report on them."""

import os
from pathlib import Path
from typing import Annotated

import typer

from vkfarm.model.run import ExitStatus
from vkfarm_cli.commands import options


def doctor(
    calibrate: Annotated[
        bool, typer.Option("--calibrate", help="Measure each device's noise, false alarms and resolution instead.")
    ] = False,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            dir_okay=False,
            help="Try every shipped variant, the clock, the sensors and the false alarms; write a file to send us.",
        ),
    ] = None,
    device: options.Devices = None,
) -> None:
    """List this machine's devices, programs and servers, and say how to fix what is missing.

    It installs nothing. The exit status is 3 if something needs fixing, and 0 if the rest can come by itself.

    \b
    Examples:
      vkfarm doctor
      vkfarm doctor --calibrate --device nvidia
      vkfarm doctor --report my-card.json     takes a few minutes; the file has no personal details
    """
    if report:
        _report(report, device or [])
    elif calibrate:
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


def _report(path: Path, texts: list[str]) -> None:
    from vkfarm.errors import InputError
    from vkfarm.util.files import write_atomically
    from vkfarm_cli.doctor.card_report import CardReport, card_findings, try_card
    from vkfarm_cli.render.doctor import print_finding
    from vkfarm_cli.toolchain.provision import provide
    from vkfarm_worker.devices.discovery import select_devices

    if not os.access(path.absolute().parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is missing or read-only")
    provide("glslc", "vulkan", "lavapipe", "kp")
    cards, healthy = [], True
    for device in select_devices(texts):
        cards.append(try_card(device, lambda text: typer.echo(text, err=True)))
        write_atomically(path, CardReport(cards=tuple(cards)).model_dump_json(indent=1))
        typer.secho(f"{device.pool.label}, {device.pool.driver}", bold=True)
        for finding in card_findings(cards[-1]):
            print_finding(finding.level, finding.text, finding.fix)
            healthy &= finding.level != "fault"
    typer.echo(f"Wrote {path}. It is plain JSON, with no host name, user name or path. Nothing was sent anywhere.")
    raise typer.Exit(ExitStatus.PASSED if healthy else ExitStatus.INCOMPLETE)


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
