"""`vkfarm doctor`."""

import typer


def doctor() -> None:
    """List this machine's devices, programs and servers, and say how to fix what is missing.

    It installs nothing. The exit status is 3 if something needs fixing, and 0 if the rest can come by itself.

    \b
    Example:
      vkfarm doctor
    """
    from vkfarm.report.figures import printable
    from vkfarm_cli.checks import CHECKS, findings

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
