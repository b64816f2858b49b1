"""`vkfarm secrets` prepares a deployment under Compose or systemd."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def secrets(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", file_okay=False)],
    host: Annotated[str, typer.Option(metavar="NAME", help="The name or address by which others reach the farm.")],
) -> None:
    """Make the passwords and certificates for Compose or systemd.

    \b
    Example:
      vkfarm secrets deploy --host farm.example.com
    """
    from vkfarm_cli.stack.deployment import write_secrets

    write_secrets(folder, host)
    print(f"Wrote {folder / '.env'} and {folder / 'tls'}.")
