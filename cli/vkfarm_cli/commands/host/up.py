"""`vkfarm up` runs a whole farm on this machine."""

from contextlib import suppress
from typing import Annotated

import typer


def up(
    port: Annotated[int, typer.Option(help="The HTTP API's port; 0 picks a free one.")] = 8700,
    dashboard_port: Annotated[int, typer.Option(help="The dashboard's port; 0 picks a free one.")] = 8501,
    device: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Use the devices whose name has this text. Repeatable.")
    ] = None,
    share: Annotated[
        str | None,
        typer.Option(
            metavar="HOST", help="Let other machines join, over TLS. HOST is their name or address for this one."
        ),
    ] = None,
) -> None:
    """Run a farm on this machine until Ctrl-C.

    Starts Postgres, Redis, the coordinator, a worker for each device and the dashboard, all on loopback. The data
    stays under VKFARM_HOME for the next start.

    \b
    Examples:
      vkfarm up --port 9000 --device nvidia
      vkfarm up --share 192.168.1.20      (then: vkfarm worker add NAME)
    """
    import sys
    from urllib.parse import urlsplit

    from vkfarm.errors import InputError
    from vkfarm.settings import Settings

    if sys.platform != "linux":
        raise InputError("The farm runs on Linux only. `vkfarm compare` and `vkfarm bench` need no farm.")
    from vkfarm_cli.stack.farm import local_farm

    home = Settings.read().home
    typer.echo("Starting the farm", err=True)
    with suppress(KeyboardInterrupt), local_farm(home, port, dashboard_port, device or (), share=share) as farm:
        typer.echo(f"API        {farm.url}\nDashboard  {farm.dashboard_url}\nData       {home}")
        for pool in (found.pool for found in farm.devices):
            typer.echo(f"Device     {pool.label}, {pool.driver}")
        if share:
            ports = " and ".join(str(urlsplit(url).port) for url in (farm.database_url, farm.redis_url))
            typer.echo(f"Shared     {share}, ports {ports}. To add a machine: vkfarm worker add NAME")
        typer.echo("The farm is up. In another terminal: vkfarm repo add NAME URL, then vkfarm run REV --wait")
        typer.echo("Ctrl-C stops it.")
        farm.watch()
