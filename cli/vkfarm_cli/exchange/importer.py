"""This module reads the files that `vkfarm import` is given, and sends their results to the farm."""

import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self
from urllib.parse import urlencode

import charset_normalizer

from vkfarm.errors import InputError
from vkfarm.exchange import envelope, pasted
from vkfarm.exchange.run_file import RunFile
from vkfarm.formats.detection import LONGEST_TEXT, Paste, UnknownOutputError, read_paste
from vkfarm.formats.model import Hints
from vkfarm.formats.pastes import sides
from vkfarm.formats.pastes.repeats import Repeats
from vkfarm.git.repository import check_revision
from vkfarm.model.run import ExternalOrigin
from vkfarm.report.model import Report
from vkfarm.util.text import count
from vkfarm_cli.exchange.files import errors_about

if TYPE_CHECKING:
    from vkfarm_cli.remote.client import Client


@dataclass(frozen=True)
class PasteOptions:
    """What the command line says of how to read and judge pasted output."""

    device: str = ""
    format: str | None = None
    threshold: float | None = None
    before: str = ""
    after: str = ""
    hints: Hints = field(default_factory=Hints)
    repeats: Repeats | None = None


class Input(NamedTuple):
    path: Path
    data: bytes

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file, or standard input for `-`."""
        if str(path) == "-":
            return cls(Path("standard input"), sys.stdin.buffer.read(envelope.LARGEST + 1))
        with errors_about(path):
            return cls(path, envelope.read(path))

    @property
    def is_run_file(self) -> bool:
        """Return whether it is one of vkfarm's own files, though perhaps a damaged one."""
        start = self.data[:LONGEST_TEXT].replace(b"\0", b"")
        return len(self.data) > envelope.LARGEST or bool(re.search(rb'"vkfarm-(?:run|bundle)"|"sha256"\s*:', start))

    def run_file(self) -> RunFile:
        with errors_about(self.path):
            return RunFile.unseal(self.data)


def compare_inputs(inputs: Sequence[Input], options: PasteOptions) -> Report:
    """Compare the output before with the output after, or the two sides of one paste."""
    if options.threshold is not None and not 0 < options.threshold < 1:
        raise InputError("--threshold is a fraction between 0 and 1, such as 0.03 for 3 %")
    pastes = [_paste(given, options, alone=len(inputs) == 1) for given in inputs]
    if len(pastes) == 1:
        with errors_about(inputs[0].path):
            halves = sides.split(pastes[0].entries, options.before, options.after)
        pastes = [Paste(pastes[0].format, half) for half in halves]
    elif [sides.stated_side(paste.entries) for paste in pastes] == ["after", "before"]:
        raise InputError(f"by their headings, {inputs[0].path} is after and {inputs[1].path} before: swap the files")
    before, after = pastes
    # Failures after a change are a finding; before it, they leave nothing to compare with.
    for given, paste, findings in ((inputs[0], before, ()), (inputs[-1], after, ("failed", "unsupported"))):
        rows = [entry.row for entry in paste.entries]
        if not any(row.us or row.state in findings for row in rows):
            cause = f"{rows[0].name}: {rows[0].reason}"
            raise InputError(f"{given.path}: no timings in its {count(len(rows), 'row')}; {cause}")
    report = pasted.compare_pastes(before, after, options.device, options.threshold, options.repeats)
    return report.model_copy(update={"revision": ", against ".join(given.path.name for given in reversed(inputs))})


def _paste(given: Input, options: PasteOptions, alone: bool) -> Paste:
    with errors_about(given.path):
        if given.is_run_file:
            raise InputError("it is a run file, which has both sides: import it alone")
        try:
            paste = read_paste(_text(given.data), options.format, options.hints)
        except UnknownOutputError as error:
            raise InputError(f"{error}; it is not a run file either, or is damaged" if alone else str(error)) from None
        if not alone and sides.has_both_sides(paste.entries):
            raise InputError("it has rows both before and after: import it alone")
        return paste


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


def of_commits(
    client: "Client", report: Report, repo: str | None, base: str | None, head: str | None, run: int | None
) -> RunFile:
    """Return pasted figures as a run file, of a run's commits or of those that the farm resolves."""
    if run is not None:
        commits = client.report(run).model_dump(include={"repo", "base", "head"})
    else:
        revisions = {"commit": check_revision(head or ""), "base": base and check_revision(base)}
        commits = client.call_with_fetch("GET", f"/api/sides?{_query(repo=repo, **revisions)}")
    return RunFile(pools=report.pools, notes=report.notes, **commits)


def send(client: "Client", file: RunFile, repo: str | None, run: int | None, source: ExternalOrigin) -> tuple[int, int]:
    """Post a run file. Return the run that the results joined, and how many of them were new."""
    path = f"/api/imports?{_query(repo=repo, run=run, source=source)}"
    joined = client.call_with_fetch("POST", path, json.loads(file.seal()))
    return joined["run"], joined["added"]


def store(file: RunFile, repo: str | None, run: int | None) -> Report:
    client = _client()
    run, added = send(client, file, repo, run, "imported")
    message = f"Added {count(added, 'result')} to run {run}." if added else f"Run {run} already has these results."
    print(message, file=sys.stderr)
    return client.report(run)


def store_figures(report: Report, repo: str | None, base: str | None, head: str | None, run: int | None) -> Report:
    """Store pasted figures, and return their own report under the number of the run that they joined."""
    joined = store(of_commits(_client(), report, repo, base, head, run), repo, run)
    return report.model_copy(update={name: getattr(joined, name) for name in ("run", "repo", "head", "base")})
