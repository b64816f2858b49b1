"""`vkfarm device` and `vkfarm pool` list and manage the farm's hardware."""

from typing import Annotated

import typer

from vkfarm_cli.commands.api import call
from vkfarm_cli.render import listings

app = typer.Typer()
device_app = typer.Typer(no_args_is_help=True, help="List, drain and resume the farm's devices.")
pool_app = typer.Typer(no_args_is_help=True, help="Say which pools a run must hear from.")
app.add_typer(device_app, name="device")
app.add_typer(pool_app, name="pool")

DeviceArgument = Annotated[
    str, typer.Argument(metavar="DEVICE", help="A key, host or worker, or text from devices' names.")
]
PoolArgument = Annotated[
    str, typer.Argument(metavar="POOL", help="A key, or text from one pool's vendor, name or driver.")
]


@device_app.command("list")
def list_devices() -> None:
    """List the devices, with their pools and states.

    \b
    Example:
      vkfarm device list
    """
    listings.print_devices(call("GET", "/api/devices"))


@device_app.command()
def drain(device: DeviceArgument) -> None:
    """Let devices finish their jobs and take no more, until they are resumed.

    \b
    Example:
      vkfarm device drain radeon-box
    """
    listings.print_devices(call("PATCH", "/api/devices", {"device": device, "action": "drain"}))


@device_app.command()
def resume(device: DeviceArgument) -> None:
    """Put drained or out-of-service devices back to work.

    \b
    Example:
      vkfarm device resume radeon-box
    """
    listings.print_devices(call("PATCH", "/api/devices", {"device": device, "action": "resume"}))


@pool_app.command()
def require(pool: PoolArgument) -> None:
    """A run is incomplete until this pool has answered.

    \b
    Example:
      vkfarm pool require 'RX 470'
    """
    listings.print_devices(call("PATCH", "/api/pools", {"pool": pool, "action": "require"}))


@pool_app.command()
def optional(pool: PoolArgument) -> None:
    """A run can pass without this pool, which the headline still names.

    \b
    Example:
      vkfarm pool optional 'RX 470'
    """
    listings.print_devices(call("PATCH", "/api/pools", {"pool": pool, "action": "optional"}))


@pool_app.command()
def retire(pool: PoolArgument) -> None:
    """Give this pool no more jobs. Its results stay.

    \b
    Example:
      vkfarm pool retire 'RX 470'
    """
    listings.print_devices(call("PATCH", "/api/pools", {"pool": pool, "action": "retire"}))
