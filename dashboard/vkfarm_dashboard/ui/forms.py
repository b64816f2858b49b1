"""The forms post to the coordinator's API with the visitor's token; the dashboard has none of its own."""

from typing import Any

import streamlit as st

from vkfarm.errors import InputError, VkfarmError
from vkfarm.net.api_client import ApiClient
from vkfarm.report.headline import headline
from vkfarm.report.policy import dashboard_label
from vkfarm.settings import Settings
from vkfarm.store import reports
from vkfarm_dashboard.database import reading
from vkfarm_dashboard.ui import page
from vkfarm_dashboard.ui.markup import HtmlContent, banner, link

TOKEN_HELP = "The coordinator's `VKFARM_TOKEN`. Under `vkfarm up` it is in the file `token` in `VKFARM_HOME`."


def post(path: str, body: dict[str, Any], token: str) -> dict[str, Any]:
    url, token = Settings.read().url, token.strip()
    if url is None:
        raise InputError("The dashboard was started without VKFARM_URL, the coordinator's address.")
    if not (token and token.isascii() and token.isprintable()):
        raise InputError("Give the farm's API token.")
    with ApiClient(url, token, timeout=30) as client:
        answer: dict[str, Any] = client.call("POST", path, body)
    return answer


def commit_form(repo: str) -> None:
    """Draw the form that posts a commit. It keeps its focus only if the elements before it keep their number."""
    with st.form("post"), st.container(horizontal=True, vertical_alignment="bottom"):
        commit = st.text_input("Commit", placeholder="A hash, branch or tag", key="post-commit").strip()
        token = st.text_input("API token", type="password", help=TOKEN_HELP, key="post-token")
        posted = st.form_submit_button("Run on the fleet", type="primary")
    key = f"posted-{repo}"
    if posted:
        try:
            st.session_state[key] = post("/api/runs", {"repo": repo, "commit": commit}, token)["run"]
        except VkfarmError as error:
            st.session_state[key] = banner("failed", "✖ Not posted", str(error))
    outcome = st.session_state.get(key)
    page.write(_progress(outcome) if isinstance(outcome, int) else outcome)


def _progress(run: int) -> HtmlContent:
    """Return what has become of a run that the form posted."""
    with reading() as connection:
        (report,) = reports.reports(connection, [run], brief=True)
    name = link(f"run {run}", "run", run=run)
    if report.state == "refused":
        return banner("failed", ["✖ The farm refused ", name], report.error)
    label = dashboard_label(report)
    return banner(label.tone, ["Posted as ", name, f": {label.text}"], headline(report))
