"""Bisection on this machine's own devices. The checkout is never touched."""

import sys
from functools import partial
from pathlib import Path

from vkfarm.bisection.bisection import Bisection, commits_between
from vkfarm.bisection.identities import Identities
from vkfarm.bisection.outcome import Findings
from vkfarm.errors import InputError
from vkfarm.git.repository import Commit
from vkfarm.model.run import Selection
from vkfarm.report.headline import headline
from vkfarm.report.model import Report
from vkfarm.sources.harness.load import file_content, read_harnesses
from vkfarm.util.text import printable
from vkfarm_cli.local.runner import run_here
from vkfarm_cli.local.workspace import Workspace


def bisect_here(
    workspace: Workspace, good: Commit, bad: Commit, selection: Selection, harnesses: Path | None = None
) -> Report:
    commits = commits_between(workspace.repository, good, bad)
    known = {each.hash: each for each in commits}
    whole = _told(run_here(workspace, good, bad, selection, harnesses=harnesses))
    tables = read_harnesses(file_content(harnesses), str(harnesses)) if harnesses else {}
    identify = partial(Identities(workspace.root, workspace.suite).of, outside=workspace.outside, harnesses=tables)
    course = Bisection(commits, selection, whole, identify)
    while wanted := course.wanted():
        for request in wanted:
            base, head = known[request.base], known[request.commit]
            try:
                report = run_here(workspace, base, head, request.selection, harnesses=harnesses)
            except InputError as error:
                report = Report(state="refused", error=str(error), base=base, head=head)
            course.add(request, _told(report))
    findings = Findings(course)
    return Report(
        kind="bisect",
        source="local",
        revision=bad.hash,
        head=bad,
        base=good,
        summary=findings.summary(),
        outcome=findings.outcome(),
        notes=tuple(findings.notes()),
    )


def _told(report: Report) -> Report:
    if report.base and report.head:
        print(printable(f"{report.base.hash[:7]}..{report.head.hash[:7]}: {headline(report)}"), file=sys.stderr)
    return report
