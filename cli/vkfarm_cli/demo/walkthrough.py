"""The demo posts each commit of the sample history to a farm, and prints its report."""

from pathlib import Path

from vkfarm.errors import UnavailableError
from vkfarm.model.repo import Repo
from vkfarm.model.run import Request, Selection
from vkfarm_cli.demo import recordings, sample_history
from vkfarm_cli.exchange import importer
from vkfarm_cli.remote.client import Client
from vkfarm_cli.render import terminal
from vkfarm_cli.stack.farm import LocalFarm

REPO = "vkfarm-demo"


def run_sample_history(farm: LocalFarm, home: Path) -> None:
    """Run every commit, add the recordings of real GPUs, and raise if a run misses what was planted."""
    history = sample_history.build(home / REPO)
    client = Client(farm.url, farm.token)
    client.call("POST", "/api/repos", Repo(name=REPO, url=str(home / REPO)).model_dump())
    selection = Selection(
        only=sample_history.benchmarks_for(farm.devices), devices=tuple(device.pool.key for device in farm.devices)
    )
    recorded = recordings.load()
    for change, commit in history:
        run = client.post_run(Request(repo=REPO, commit=commit, selection=selection))
        if client.wait_until_settled(run).state == "done":
            for file in recorded:
                if file.head and file.head.hash == commit:
                    importer.send(client, file, REPO, run, "recorded")
        report = client.report(run)
        print()
        terminal.print_report(report)
        if not change.shows_in(report):
            raise UnavailableError(f"run {report.run} did not go as it should; the logs are in {home / 'logs'}")
