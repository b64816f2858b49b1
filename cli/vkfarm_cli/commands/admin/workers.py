"""`vkfarm worker add`, `revoke` and `list` manage the credentials of GPU machines."""

from typing import Annotated
from urllib.parse import quote

import typer

from vkfarm_cli.commands import options
from vkfarm_cli.commands.api import call
from vkfarm_cli.render import listings

app = typer.Typer()


@app.command("add")
def add_worker(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    expires: Annotated[
        str | None, typer.Option(metavar="AGE", help="For a guest: the credentials last this long, such as 12h or 7d.")
    ] = None,
) -> None:
    """Make credentials for a GPU machine, and print the command to run there.

    \b
    Example:
      vkfarm worker add radeon-box --expires 7d
    """
    lifetime = None if expires is None else options.seconds(expires, "--expires")
    invitation = call("POST", "/api/workers", {"name": name, "seconds": lifetime})
    typer.echo(f"Run this on {name}. It holds a password, and is shown only once.", err=True)
    print(invitation["command"])
    if invitation["warning"]:
        typer.echo(invitation["warning"], err=True)


@app.command("revoke")
def revoke_worker(name: Annotated[str, typer.Argument(metavar="NAME")]) -> None:
    """Cut a worker off at once. Its results stay.

    \b
    Example:
      vkfarm worker revoke radeon-box
    """
    call("DELETE", f"/api/workers/{quote(name, safe='')}")
    print(f"Revoked {name}.")


@app.command("list")
def list_workers() -> None:
    """List the workers' credentials.

    \b
    Example:
      vkfarm worker list
    """
    listings.print_workers(call("GET", "/api/workers"))
