"""`vkfarm doctor` shows its findings and a device's calibration."""

import typer

from vkfarm.model.device import Pool
from vkfarm.stats.calibration import REPLICATES, RUN_OF, Calibration
from vkfarm.util.text import printable

_COLOURS = {"ok": "green", "note": "yellow", "fault": "red"}


def print_finding(level: str, text: str, fix: str) -> None:
    typer.echo(f"  {typer.style(f'{level:<5}', fg=_COLOURS[level])}  {printable(text)}")
    if fix:
        typer.echo(f"         {fix}")


def print_calibration(pool: Pool, calibration: Calibration) -> None:
    typer.secho(f"{pool.label}, {pool.driver}", bold=True)
    for line in _describe(calibration):
        typer.echo(f"  {line}")


def _describe(calibration: Calibration) -> list[str]:
    return [
        f"noise: {calibration.noise * 100:.2f} % from one replicate to the next",
        f"false alarms: {calibration.false_alarms} in {calibration.comparisons} comparisons of identical code; "
        f"{calibration.same * 100:.0f} % were called same",
        f"smallest change that it resolves: {calibration.resolution * 100:.2f} %, with {REPLICATES} replicates "
        f"in a run of {RUN_OF}, at a threshold of {calibration.threshold * 100:g} %",
    ]
