"""These dialogs accept a commit's regressions and withdraw an acceptance.

The commit is in the URL, and the button posts the regressions that were drawn with it, so that nothing which happens
on the farm meanwhile can change what is accepted.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import streamlit as st

from vkfarm.errors import InputError, VkfarmError
from vkfarm.git.repository import Commit
from vkfarm.report.figures import percent
from vkfarm.store import repos
from vkfarm.store.dashboard.regressions import Incident
from vkfarm.store.history import acceptances
from vkfarm.store.history.acceptances import AcceptanceRecord
from vkfarm.util.text import count
from vkfarm_dashboard.database import reading
from vkfarm_dashboard.ui import forms, page, theme
from vkfarm_dashboard.ui.markup import HtmlContent, banner, breakable, table, tag
from vkfarm_dashboard.ui.pool_columns import PoolColumns

RECORDS = 15


def accept_link(commit: Commit, named: bool) -> HtmlContent:
    return tag("a.tight", f"Accept {commit.hash[:7]}…" if named else "Accept…", href=page.here(accept=commit.hash[:12]))


def withdraw_link(commit: str) -> HtmlContent:
    return tag("a.tight", "Withdraw…", href=page.here(withdraw=commit[:12]))


def outcome() -> HtmlContent:
    """Return the banner that says what a dialog has just done. It stays until the visitor goes elsewhere."""
    address, said = st.session_state.get("acceptance-outcome", ("", None))
    return said if address == page.here() else None


def dialog(repo: str, found: Sequence[Incident], columns: PoolColumns) -> bool:
    """Open the dialog that the URL asks for, if any, and return whether there is one."""
    if prefix := page.parameter("accept"):
        title, body = "Accept regressions", partial(_accept, repo, prefix, found, columns)
    elif prefix := page.parameter("withdraw"):
        title, body = "Withdraw an acceptance", partial(_withdraw, repo, prefix)
    else:
        return False

    @st.dialog(title, width="medium", on_dismiss=_close)
    def show() -> None:
        if not (page.parameter("accept") or page.parameter("withdraw")):
            st.rerun()
        page.show(body)

    show()
    return True


def _close() -> None:
    page.navigate(accept=None, withdraw=None)


def _commit(repo: str, prefix: str) -> Commit:
    with reading() as connection:
        return repos.find_commit(connection, repo, prefix.lower())


def _accept(repo: str, prefix: str, found: Sequence[Incident], columns: PoolColumns) -> None:
    commit = _commit(repo, prefix)
    shown = [row for incident in found if incident.state == "open" for row in incident.blamed_on(commit.hash)]
    if not shown:
        page.empty(f"This page lists no open regression of {commit.hash[:7]}.")
        return
    rows = (
        [
            breakable(row.benchmark),
            columns.labels[row.lineage],
            [
                tag("span.tight", theme.flag(row.verdict, row.verdict if row.change is None else percent(row.change))),
                tag("small", "together with other commits") if set(row.culprits) - {commit.hash} else None,
            ],
        ]
        for row in shown
    )
    page.section(
        theme.commit(commit), "Only what is listed here is accepted.", table(["Benchmark", "Device", "Found"], rows)
    )
    named = [row.model_dump(include={"run", "pool", "benchmark"}) for row in shown]
    done = [f"✓ Accepted {count(len(shown), 'regression')} of ", theme.commit(commit)]
    _form("Accept", "/api/acceptances", {"repo": repo, "commit": commit.hash, "regressions": named}, done)


def _withdraw(repo: str, prefix: str) -> None:
    commit = _commit(repo, prefix)
    with reading() as connection:
        given = [
            record for record in acceptances.records(connection, repo, None, [commit.hash]) if not record.withdrawn_at
        ]
    if not given:
        page.empty(f"{commit.hash[:7]} has no acceptance.")
        return
    page.section(
        theme.commit(commit), "What these cover will be open again.", [tag("p", _given(record)) for record in given]
    )
    done = ["✓ Withdrew the acceptance of ", theme.commit(commit)]
    _form("Withdraw", "/api/withdrawals", {"repo": repo, "commit": commit.hash}, done)


def _form(action: str, path: str, body: dict[str, Any], done: HtmlContent) -> None:
    with st.form("acceptance", border=False):
        st.text_input("Reason", key="accept-reason")
        with st.container(horizontal=True, vertical_alignment="bottom"):
            st.text_input("Your name", key="accept-author")
            st.text_input("API token", type="password", help=forms.TOKEN_HELP, key="accept-token")
            st.form_submit_button(action, type="primary", key="accept-submit", on_click=_poster(path, body, done))
    if error := st.session_state.pop("acceptance-error", None):
        page.write(banner("failed", "✖ Nothing was changed", error))


def _poster(path: str, body: dict[str, Any], done: HtmlContent) -> Callable[[], None]:
    def post() -> None:
        signature = {name: st.session_state[f"accept-{name}"].strip() for name in ("author", "reason")}
        try:
            if not all(signature.values()):
                raise InputError("Give a reason and your name.")
            forms.post(path, body | signature, st.session_state["accept-token"])
        except VkfarmError as error:
            st.session_state["acceptance-error"] = str(error)
            return
        _close()
        st.session_state["acceptance-outcome"] = page.here(), banner("good", done)

    return post


def _given(record: AcceptanceRecord) -> HtmlContent:
    return f"{record.author}: {record.reason}", tag("small", theme.ago(record.created_at))


def log(repo: str) -> None:
    """List the latest acceptances and withdrawals."""
    with reading() as connection:
        records = acceptances.records(connection, repo, RECORDS)
        commits = repos.commits(connection, [record.commit for record in records])
    rows = [
        [
            theme.commit(commit),
            _given(record),
            [f"{record.withdrawn_by}: {record.withdrawn_for}", tag("small", theme.ago(record.withdrawn_at))]
            if record.withdrawn_at
            else withdraw_link(record.commit),
        ]
        for record, commit in zip(records, commits, strict=True)
    ]
    if rows:
        page.section("Acceptances", f"The latest {RECORDS}.", table(["Commit", "Accepted by", "Withdrawn by"], rows))
