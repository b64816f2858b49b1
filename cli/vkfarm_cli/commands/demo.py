"""`vkfarm demo`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from vkfarm.errors import UnavailableError
from vkfarm.report.model import Report
from vkfarm.result import Verdict

if TYPE_CHECKING:
    from vkfarm_cli.sample_history import Change

REPO = "vkfarm-demo"


def demo(
    then_exit: Annotated[bool, typer.Option("--exit", help="Stop after the last report.")] = False,
    dashboard_port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 0,
) -> None:
    """Start a farm on this machine, and send a sample history through it.

    \b
    It uses the GPUs that are here, or else two software devices.
    Example:
      vkfarm demo --exit
    """
    from vkfarm.repo import Repo
    from vkfarm.run import Request, Selection
    from vkfarm.settings import Settings
    from vkfarm_cli import sample_history, terminal
    from vkfarm_cli.client import Client
    from vkfarm_cli.farm import local_farm

    home = Settings.read().home.absolute()
    with local_farm(home, port=0, dashboard_port=dashboard_port) as farm:
        if all(device.pool.software for device in farm.devices):
            print("This machine has no GPU, so the farm uses software devices, which run on its CPU.", file=sys.stderr)
        history = sample_history.build(home / REPO)
        client = Client(farm.url, farm.token)
        client.call("POST", "/api/repos", Repo(name=REPO, url=str(home / REPO)).model_dump())
        selection = Selection(only=("conv2d/default",), devices=tuple(each.pool.key for each in farm.devices))
        for change, commit in history:
            report = client.settled(client.post_run(Request(repo=REPO, commit=commit, selection=selection)))
            print()
            terminal.print_report(report)
            if not _as_planted(change, report):
                raise UnavailableError(f"run {report.run} did not go as it should; the logs are in {home / 'logs'}")
        if not then_exit:
            print(f"\nThe dashboard is at {farm.dashboard_url}. Ctrl-C stops the farm.", flush=True)
            farm.watch()


def _as_planted(change: "Change", report: Report) -> bool:
    """Every pool answered, and found a fault where there is one and nowhere else."""
    for each in report.pools:
        verdicts = {result.verdict for result in each.results}
        if each.state != "done" or Verdict.FAILED in verdicts or (Verdict.WRONG in verdicts) != change.wrong:
            return False
    return not report.nothing_ran
