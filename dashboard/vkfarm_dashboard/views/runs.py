"""The Runs page lists what was asked of the farm, newest first."""

from collections.abc import Sequence

import streamlit as st
from markupsafe import Markup

from vkfarm.report.headline import headline
from vkfarm.report.model import Report
from vkfarm.report.policy import exit_status
from vkfarm.store import reports
from vkfarm.store.dashboard import run_details
from vkfarm.store.database import Connection
from vkfarm_dashboard.database import reading
from vkfarm_dashboard.ui import page, theme
from vkfarm_dashboard.ui.markup import HtmlContent, joined, link, table, tag
from vkfarm_dashboard.ui.spreadsheet import CsvRow

PAGE = 20


def draw() -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        page.title("Runs")
        with st.container(width=300):
            commit = page.text("Commit", "commit", "The first digits of a hash", resets=["before"]).lower()
    before = page.number("before")

    def progress(connection: Connection) -> list[Report]:
        return reports.reports(connection, _numbers(connection, commit, before), results=False)

    with reading() as connection:
        seen = progress(connection)
        found = reports.reports(connection, [report.run for report in seen[:PAGE] if report.run], brief=True)
    page.watch(progress, seen, seconds=5)
    if not found:
        page.empty("No run matches." if commit or before else "No runs yet. Post a commit:", "vkfarm run REV --wait")
        return
    newest = link("← Newest", "runs", commit=commit or None) if before else None
    older = link("Older →", "runs", commit=commit or None, before=found[-1].run) if len(seen) > PAGE else None
    page.write(as_table(found))
    page.write(joined([newest, older]))
    page.download("runs", lambda: map(as_row, found))


def _numbers(connection: Connection, commit: str, before: int | None) -> list[int]:
    if not commit:
        return reports.recent(connection, PAGE + 1, before)
    return run_details.of_commit(connection, commit, PAGE + 1, before)


def as_table(found: Sequence[Report]) -> Markup:
    rows = (
        [
            tag("span.tight", link(str(report.run), "run", run=report.run)),
            _what(report),
            [theme.state(report), _meter(report)],
            headline(report),
            theme.ago(report.created_at),
        ]
        for report in found
    )
    return table(["Run", "Commit", "State", "Outcome", "Posted"], rows)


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
    }
