"""The Runs page lists what was asked of the farm, newest first."""

from collections.abc import Sequence

import streamlit as st
from markupsafe import Markup

from vkfarm.report.headline import headline
from vkfarm.report.model import Report
from vkfarm.report.policy import accepted_by, exit_status
from vkfarm.store import reports, repos
from vkfarm.store.dashboard import run_details
from vkfarm.store.database import Connection
from vkfarm_dashboard.database import reading
from vkfarm_dashboard.ui import page, theme
from vkfarm_dashboard.ui.markup import HtmlContent, joined, link, table, tag
from vkfarm_dashboard.ui.spreadsheet import CsvRow

PAGE = 20
CSV_HEADER = (
    *("run", "kind", "source", "state", "repo", "created_at", "head", "subject", "base", "status", "headline"),
    "acceptance",
)


def draw() -> None:
    repo = page.chosen_repository()
    with reading() as connection:
        names = [known.name for known in repos.listing(connection)]
        if repo and repo not in names:
            names.append(repos.find_even_removed(connection, repo).name)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        page.title("Runs")
        if len(names) > 1:
            with st.container(width=240):
                page.choice("Repository", "repo", [page.ALL_REPOSITORIES, *names], repo or "", resets=["before"])
            page.pin("repo", repo or "")
        with st.container(width=300):
            commit = page.text("Commit", "commit", "The first digits of a hash, or a branch", resets=["before"])
    before = page.number("before")

    def progress(connection: Connection) -> list[Report]:
        return reports.reports(connection, _numbers(connection, repo, commit, before), results=False)

    with reading() as connection:
        seen = progress(connection)
        found = reports.reports(connection, [report.run for report in seen[:PAGE] if report.run], brief=True)
    page.watch(progress, seen, seconds=5)
    if not found:
        page.empty("No run matches." if commit or before else "No runs yet. Post a commit:", "vkfarm run REV --wait")
        return
    kept = {name: page.parameter(name) or None for name in ("repo", "commit")}
    newest = link("← Newest", "runs", **kept) if before else None
    older = link("Older →", "runs", **kept, before=found[-1].run) if len(seen) > PAGE else None
    page.write(as_table(found))
    page.write(joined([newest, older]))
    page.download("runs", lambda: map(as_row, found), CSV_HEADER)


def _numbers(connection: Connection, repo: str | None, commit: str, before: int | None) -> list[int]:
    if not commit:
        return reports.recent(connection, PAGE + 1, before, repo)
    return run_details.of_commit(connection, repo, commit, PAGE + 1, before)


def as_table(found: Sequence[Report]) -> Markup:
    rows = (
        [
            tag("span.tight", link(str(report.run), "run", run=report.run)),
            _what(report),
            [theme.state(report), _meter(report)],
            [headline(report), tag("small", _acceptance(report)) if report.acceptance else None],
            theme.ago(report.created_at),
        ]
        for report in found
    )
    return table(["Run", "Commit", "State", "Outcome", "Posted"], rows)


def _acceptance(report: Report) -> str:
    return f"{accepted_by(report)}: {report.acceptance.reason}" if report.acceptance else ""


def _what(report: Report) -> HtmlContent:
    head = theme.commit(report.head) if report.head else report.revision or "A working tree"
    against = report.base and ["against ", tag("code", report.base.hash[:7])]
    details = [report.repo, report.kind, against, None if report.source == "fleet" else report.source]
    return tag("div.wide", link(head, "run", run=report.run)), tag("small", joined(details))


def _meter(report: Report) -> HtmlContent:
    finished, expected = (sum(getattr(part, name) for part in report.pools) for name in ("finished", "expected"))
    if finished >= expected or report.state == "cancelled":
        return None
    return tag("span.meter", style=f"--share: {finished / expected:.0%}"), tag(
        "small.tight", f"{finished} of {expected}"
    )


def as_row(report: Report) -> CsvRow:
    return {
        **report.model_dump(mode="json", include={"run", "kind", "source", "state", "repo", "created_at"}),
        "head": report.head and report.head.hash,
        "subject": report.head and report.head.subject,
        "base": report.base and report.base.hash,
        "status": int(exit_status(report)),
        "headline": headline(report),
        "acceptance": _acceptance(report),
    }
