"""The demo shows a change that splits two vendors, then one that splits its own devices, and then a short history."""

from pathlib import Path

from vkfarm.errors import UnavailableError
from vkfarm.model.repo import Repo
from vkfarm.model.run import Request, Selection
from vkfarm.report.model import Report
from vkfarm_cli.demo import llama_cpp, recordings, sample_history
from vkfarm_cli.demo.sample_history import Change, Story
from vkfarm_cli.exchange import importer
from vkfarm_cli.remote.client import Client
from vkfarm_cli.render import terminal
from vkfarm_cli.stack.farm import LocalFarm


class Walkthrough:
    def __init__(self, farm: LocalFarm, home: Path) -> None:
        self._farm, self._home = farm, home
        self._client = Client(farm.url, farm.token)
        self._devices = tuple(device.pool.key for device in farm.devices)

    def run(self, stays_up: bool) -> None:
        """Show each part, and raise if a run misses what was planted."""
        real = self._real_split()
        (_, _), (change, commit) = self._add(sample_history.SPLIT)
        request = Request(repo=sample_history.SPLIT.repo, commit=commit, selection=Selection(devices=self._devices))
        _heading("Live: a toy kernel is tuned for subgroups of four, and measured on this machine")
        live = self._client.wait_until_settled(self._client.post_run(request))
        terminal.print_report(live)
        self._require(change, live)
        wrong = self._history()
        # As the newest run, the ranking also decides which repository the dashboard opens on.
        ranking = self._client.post_run(request.model_copy(update={"kind": "bench"}))
        self._require(change, self._client.wait_until_settled(ranking))
        self._what_next(real, wrong, stays_up)

    def _add(self, story: Story) -> list[tuple[Change, str]]:
        folder = self._home / story.repo
        history = sample_history.build(folder, story)
        self._client.call("POST", "/api/repos", Repo(name=story.repo, url=str(folder)).model_dump())
        return history

    def _require(self, change: Change, report: Report) -> None:
        if not change.shows_in(report):
            terminal.print_report(report)
            raise UnavailableError(f"run {report.run} did not go as it should; the logs are in {self._home / 'logs'}")

    def _real_split(self) -> int:
        (_, base), (_, head) = self._add(sample_history.LLAMA_CPP)
        repo, figures = sample_history.LLAMA_CPP.repo, llama_cpp.report()
        file = importer.of_commits(self._client, figures, repo, base, head, None)
        run, _ = importer.send(self._client, file, repo, None, "imported")
        _heading("A real change to llama.cpp's convolution: load only if in range")
        terminal.print_report(figures.model_copy(update={"run": run, "repo": repo}))
        return run

    def _history(self) -> int:
        """Run each commit beside its recording on a real GPU, and return the run of the one that is wrong."""
        _heading("A history of our own convolution, live and as recorded on an NVIDIA H200")
        story, recorded, wrong = sample_history.CONVOLUTION, recordings.load(), 0
        selection = Selection(only=sample_history.benchmarks_for(self._farm.devices), devices=self._devices)
        for change, commit in self._add(story):
            run = self._client.post_run(Request(repo=story.repo, commit=commit, selection=selection))
            if self._client.wait_until_settled(run).state == "done":
                for file in recorded:
                    if file.head and file.head.hash == commit:
                        importer.send(self._client, file, story.repo, run, "recorded")
            report = self._client.report(run)
            self._require(change, report)
            terminal.print_answer(report)
            wrong = run if change.wrong else wrong
        return wrong

    def _what_next(self, real: int, wrong: int, stays_up: bool) -> None:
        _heading("What next")
        if stays_up:
            print(f"Open {self._farm.dashboard_url}. Its Vendors page shows which variant each device should run,")
            print(f"and run {real} is the real case. Ctrl-C stops the farm. Until then, in another terminal:")
        else:
            print("`vkfarm up` starts this farm again, and prints the dashboard's address. Open its Vendors page,")
            print(f"and run {real}, which is the real case. Then, in another terminal:")
        steps = {
            f"vkfarm show {wrong}": "which elements are wrong, and on which devices",
            "vkfarm import before.txt after.txt": "judge the output of your own benchmark",
            "vkfarm init && vkfarm bench": "in your repository: check and time a first kernel",
        }
        print("".join(f"\n  {command:<37}{purpose}" for command, purpose in steps.items()), flush=True)


def _heading(words: str) -> None:
    terminal.console().print(terminal.text(f"\n== {words} ==\n", "bold"), soft_wrap=True)
