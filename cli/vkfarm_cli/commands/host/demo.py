"""`vkfarm demo`."""

import sys
from typing import Annotated

import typer

from vkfarm.errors import UnavailableError

REPO = "vkfarm-demo"


def demo(
    then_exit: Annotated[bool, typer.Option("--exit", help="Stop after the last report.")] = False,
    dashboard_port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 0,
) -> None:
    """Start a farm on this machine, and send a sample history through it.

    \b
    It uses the GPUs that are here, or else two software devices,
    and shows a recording of a real GPU beside them.
    Example:
      vkfarm demo --exit
    """
    from vkfarm.model.repo import Repo
    from vkfarm.model.run import Request, Selection
    from vkfarm.settings import Settings
    from vkfarm_cli.demo import recordings, sample_history
    from vkfarm_cli.exchange import importer
    from vkfarm_cli.remote.client import Client
    from vkfarm_cli.render import terminal
    from vkfarm_cli.stack.farm import local_farm

    home = Settings.read().home.absolute()
    with local_farm(home, port=0, dashboard_port=dashboard_port) as farm:
        if all(device.pool.software for device in farm.devices):
            print("This machine has no GPU, so the farm uses software devices, which run on its CPU.", file=sys.stderr)
        history = sample_history.build(home / REPO)
        client = Client(farm.url, farm.token)
        client.call("POST", "/api/repos", Repo(name=REPO, url=str(home / REPO)).model_dump())
        selection = Selection(only=sample_history.BENCHMARKS, devices=tuple(each.pool.key for each in farm.devices))
        recorded = recordings.load()
        for change, commit in history:
            run = client.post_run(Request(repo=REPO, commit=commit, selection=selection))
            if client.settled(run).state == "done":
                for file in (each for each in recorded if each.head and each.head.hash == commit):
                    importer.send(client, file, REPO, run, "recorded")
            report = client.report(run)
            print()
            terminal.print_report(report)
            if not change.shows_in(report):
                raise UnavailableError(f"run {report.run} did not go as it should; the logs are in {home / 'logs'}")
        if not then_exit:
            print(f"\nThe dashboard is at {farm.dashboard_url}. Ctrl-C stops the farm.", flush=True)
            farm.watch()
