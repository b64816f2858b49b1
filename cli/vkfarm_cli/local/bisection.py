"""`bisect --local` bisects on this machine's devices. The checkout is never touched."""

import sys

from vkfarm.bisection.bisection import Bisection, commits_between
from vkfarm.bisection.digests import PlanDigests
from vkfarm.bisection.outcome import BisectionFindings
from vkfarm.errors import InputError
from vkfarm.git.repository import Commit
from vkfarm.model.run import Selection
from vkfarm.report.headline import headline
from vkfarm.report.model import Report
from vkfarm.util.text import printable
from vkfarm_cli.local.runner import run_here
from vkfarm_cli.local.workspace import Workspace


def bisect_here(workspace: Workspace, good: Commit, bad: Commit, selection: Selection) -> Report:
    commits = commits_between(workspace.repository, good, bad)
    known = {commit.hash: commit for commit in commits}
    overall = _announced(run_here(workspace, good, bad, selection))
    bisection = Bisection(commits, selection, overall, PlanDigests(workspace).at)
    while wanted := bisection.wanted():
        for request in wanted:
            base, head = known[request.base], known[request.commit]
            try:
                report = run_here(workspace, base, head, request.selection)
            except InputError as error:
                report = Report(state="refused", error=str(error), base=base, head=head)
            bisection.add(request, _announced(report))
    findings = BisectionFindings(bisection)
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


def _announced(report: Report) -> Report:
    if report.base and report.head:
        print(printable(f"{report.base.hash[:7]}..{report.head.hash[:7]}: {headline(report)}"), file=sys.stderr)
    return report
