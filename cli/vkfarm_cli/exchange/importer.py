"""This module reads the files that `vkfarm import` is given, and sends their results to the farm."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlencode

import charset_normalizer

from vkfarm import formats
from vkfarm.errors import InputError
from vkfarm.exchange import envelope, pasted
from vkfarm.exchange.run_file import RunFile
from vkfarm.formats.detection import LONGEST_TEXT
from vkfarm.git.repository import check_revision
from vkfarm.model.run import ExternalOrigin
from vkfarm.report.model import Report
from vkfarm.util.text import count
from vkfarm_cli.exchange.files import errors_about

if TYPE_CHECKING:
    from vkfarm_cli.remote.client import Client


def read_run_file(path: Path) -> RunFile:
    with errors_about(path):
        data = envelope.read(path)
        try:
            return RunFile.unseal(data)
        except InputError:
            found = None
            with suppress(InputError):
                found = b'"vkfarm-' not in data[:200] and formats.read(_text(data)).format
            if found:
                raise InputError(f"it is the output of {found}: give two such files, BEFORE and AFTER") from None
            raise


def compare_files(before: Path, after: Path, device: str, format: str | None, threshold: float | None) -> Report:
    if threshold is not None and not 0 < threshold < 1:
        raise InputError("--threshold is a fraction between 0 and 1, such as 0.03 for 3 %")
    report = pasted.compare(_reading(before, format, True), _reading(after, format, False), device, threshold)
    return report.model_copy(update={"revision": f"{after.name}, against {before.name}"})


def _reading(path: Path, format: str | None, is_before: bool) -> formats.Reading:
    with errors_about(path):
        data = envelope.read(path)
        if b'"vkfarm-run"' in data[:100]:
            raise InputError("it is a run file, which has both sides: import it alone")
        reading = formats.read(_text(data), format)
        # Failures after a change are a finding; before it, they leave nothing to compare with.
        if not any(row.us or (not is_before and row.state in ("failed", "unsupported")) for row in reading.rows):
            first = reading.rows[0]
            raise InputError(f"no timings in its {count(len(reading.rows), 'row')}; {first.name}: {first.reason}")
        return reading


def _text(data: bytes) -> str:
    if len(data) > LONGEST_TEXT:
        raise InputError(f"it is larger than the limit of {LONGEST_TEXT // 2**20} MiB")
    text = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100).best()
    if text is None:
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252")
    return str(text)


def _client() -> "Client":
    from vkfarm_cli.remote.client import Client

    return Client.find()


def _query(**values: object) -> str:
    return urlencode({name: value for name, value in values.items() if value is not None})


def of_commits(report: Report, repo: str | None, base: str | None, head: str | None, run: int | None) -> RunFile:
    """Return pasted figures as a run file, of a run's commits or of those that the farm resolves."""
    if run is not None:
        sides = _client().report(run).model_dump(include={"repo", "base", "head"})
    else:
        revisions = {"commit": check_revision(head or ""), "base": base and check_revision(base)}
        sides = _client().call("GET", f"/api/sides?{_query(repo=repo, **revisions)}")
    return RunFile(pools=report.pools, notes=report.notes, **sides)


def send(client: "Client", file: RunFile, repo: str | None, run: int | None, source: ExternalOrigin) -> tuple[int, int]:
    """Post a run file. Return the run that the results joined, and how many of them were new."""
    joined = client.call("POST", f"/api/imports?{_query(repo=repo, run=run, source=source)}", json.loads(file.seal()))
    return joined["run"], joined["added"]


def store(file: RunFile, repo: str | None, run: int | None) -> Report:
    client = _client()
    run, added = send(client, file, repo, run, "imported")
    message = f"Added {count(added, 'result')} to run {run}." if added else f"Run {run} already has these results."
    print(message, file=sys.stderr)
    return client.report(run)


def store_figures(report: Report, repo: str | None, base: str | None, head: str | None, run: int | None) -> Report:
    """Store pasted figures, and return their own report under the number of the run that they joined."""
    joined = store(of_commits(report, repo, base, head, run), repo, run)
    return report.model_copy(update={name: getattr(joined, name) for name in ("run", "repo", "head", "base")})
