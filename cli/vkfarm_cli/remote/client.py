"""The commands post runs to the coordinator and follow them with this client."""

import json
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlencode

from vkfarm.errors import UnavailableError
from vkfarm.model.run import RangeRequest, Request, TuneRequest
from vkfarm.net.api_client import ApiClient
from vkfarm.report.model import Report
from vkfarm_cli.remote.address import find_farm
from vkfarm_cli.render.progress import LiveProgress

OUTAGE_LIMIT = 60.0
"""A run is still followed for this many seconds while the coordinator does not answer."""
FETCH_NOTICE = 15.0
"""After this many seconds, a call that may be waiting for a fetch says so."""


class Client(ApiClient):
    @classmethod
    def find(cls) -> "Client":
        address = find_farm()
        return cls(address.url, address.token)

    def call_with_fetch(self, method: str, path: str, body: Any = None) -> Any:
        """Make a call for which the farm may first have to fetch a repository, however long that takes."""
        notice = "The farm is fetching the repository, which may take long the first time. Its log shows the progress."
        timer = threading.Timer(FETCH_NOTICE, print, [notice], {"file": sys.stderr})
        timer.start()
        try:
            with self.without_time_limit():
                return self.call(method, path, body)
        finally:
            timer.cancel()

    def post_run(self, request: Request) -> int:
        return int(self.call("POST", "/api/runs", request.model_dump(mode="json"))["run"])

    def post_search(self, path: str, request: TuneRequest | RangeRequest) -> int:
        return int(self.call("POST", path, request.model_dump(mode="json"))["run"])

    def report(self, run: int) -> Report:
        return Report.model_validate(self.call("GET", f"/api/runs/{run}/report"))

    def run_file(self, run: int, devices: Sequence[str]) -> bytes:
        """Return the content of the run's file, with the results of these devices or else of all."""
        sealed = self.call("GET", f"/api/runs/{run}/file?{urlencode({'device': devices}, doseq=True)}")
        return json.dumps(sealed, separators=(",", ":")).encode() + b"\n"

    def wait_until_planned(self, run: int) -> Report:
        """Wait until the run is planned, refused, or held up."""
        return self._follow(run, lambda report: report.state != "planning" or bool(report.error))

    def wait_until_settled(self, run: int) -> Report:
        """Wait until every pool that can answer has."""
        return self._follow(run, lambda report: report.settled or bool(report.outcome.waiting_for))

    def _follow(self, run: int, is_done: Callable[[Report], bool]) -> Report:
        started = answered = time.monotonic()
        with LiveProgress() as progress:
            while True:
                try:
                    report = Report.model_validate(self.call("GET", f"/api/runs/{run}/report?results=false"))
                    if is_done(report):
                        return self.report(run)
                    answered = time.monotonic()
                    _show_progress(progress, report)
                except UnavailableError as error:
                    if time.monotonic() > answered + OUTAGE_LIMIT:
                        raise
                    progress.say(f"Run {run} is kept; trying again: {error}")
                time.sleep(min(0.5, 0.05 + (time.monotonic() - started) / 10))


def _show_progress(progress: LiveProgress, report: Report) -> None:
    if report.error:
        progress.say(f"Run {report.run} waits: {report.error}")
    if report.summary and not report.settled:
        progress.say(report.summary)
    for step in report.progress:
        progress.say(step)
    for label, pool in zip(report.labels(), report.pools, strict=True):
        if pool.state == "missing":
            progress.say(f"No live worker for {label}: its jobs are kept until one returns.")
        else:
            progress.update(label, pool.finished, pool.expected)
