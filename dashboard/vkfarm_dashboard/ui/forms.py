"""The two forms post to the coordinator's API with the visitor's token; the dashboard has none of its own."""

from typing import Any

import streamlit as st

from vkfarm.errors import InputError, VkfarmError
from vkfarm.net.api_client import ApiClient
from vkfarm.settings import Settings
from vkfarm_dashboard.ui import page
from vkfarm_dashboard.ui.markup import banner, link

_TOKEN_HELP = "The coordinator's `VKFARM_TOKEN`. Under `vkfarm up` it is in the file `token` in `VKFARM_HOME`."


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
    with st.form("post"), st.container(horizontal=True, vertical_alignment="bottom"):
        commit = st.text_input("Commit", placeholder="A hash, branch or tag", key="post-commit").strip()
        token = st.text_input("API token", type="password", help=_TOKEN_HELP, key="post-token")
        posted = st.form_submit_button("Run on the fleet", type="primary")
    if posted:
        try:
            run = post("/api/runs", {"repo": repo, "commit": commit}, token)["run"]
            st.session_state["posted"] = banner("good", ["✓ Posted as ", link(f"run {run}", "run", run=run)])
        except VkfarmError as error:
            st.session_state["posted"] = banner("failed", "✖ Not posted", str(error))
    if "posted" in st.session_state:
        page.write(st.session_state["posted"])


def acceptance_form(repo: str, commits: dict[str, str]) -> None:
    """Draw the form that accepts a commit's regressions. `commits` has the subject of each hash."""
    with st.expander("Accept a commit's regressions"):
        with st.form("accept", border=False):
            commit = st.selectbox("Commit", commits, format_func=lambda sha: f"{sha[:7]} {commits[sha]}")
            reason = st.text_input("Reason", key="accept-reason")
            with st.container(horizontal=True, vertical_alignment="bottom"):
                author = st.text_input("Your name", key="accept-author")
                token = st.text_input("API token", type="password", help=_TOKEN_HELP, key="accept-token")
                posted = st.form_submit_button("Accept")
        if posted:
            try:
                if not (reason.strip() and author.strip()):
                    raise InputError("Give a reason and your name.")
                post("/api/acceptances", {"repo": repo, "commit": commit, "author": author, "reason": reason}, token)
                page.write(banner("good", "✓ Accepted"))
            except VkfarmError as error:
                page.write(banner("failed", "✖ Not accepted", str(error)))
