"""`vkfarm demo` sends a sample history through a farm on this machine."""

import sys
from typing import Annotated

import typer


def demo(
    then_exit: Annotated[bool, typer.Option("--exit", help="Stop after the last report.")] = False,
    dashboard_port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 0,
) -> None:
    """Start a farm on this machine, and show changes that one device gains by and another loses by.

    \b
    It uses the GPUs that are here, or else two software devices,
    and shows a recording of a real GPU beside them.
    Example:
      vkfarm demo --exit
    """
    from vkfarm.settings import Settings
    from vkfarm_cli.demo.walkthrough import Walkthrough
    from vkfarm_cli.stack.farm import local_farm

    home = Settings.read().home.absolute()
    with local_farm(home, port=0, dashboard_port=dashboard_port) as farm:
        if all(device.pool.software for device in farm.devices):
            print("This machine has no GPU, so the farm uses software devices, which run on its CPU.", file=sys.stderr)
        Walkthrough(farm, home).run(stays_up=not then_exit)
        if not then_exit:
            farm.watch()
