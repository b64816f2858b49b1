"""A forge keeps one check for each commit, so it shows the worst answer of all who rely on it."""

from collections.abc import Callable

from vkfarm.report.markdown import MARKER
from vkfarm.report.policy import CheckState
from vkfarm.store.database import Connection
from vkfarm.store.forge import outbox, pulls, watches
from vkfarm.store.forge.outbox import CheckPost
from vkfarm.store.forge.watches import Watch


def awaiting_approval(commit: str) -> CheckPost:
    command = f"/vkfarm run {commit}"
    body = (
        f"{MARKER} waiting -->\n### ⏳ Waiting for approval\n\n`{commit[:7]}` has not been run. "
        f"Someone with write permission can approve this commit with a comment:\n\n```text\n{command}\n```"
    )
    return CheckPost(state=CheckState.PENDING, title=f"Waiting for a maintainer to comment: {command}", summary=body)


def put_check(connection: Connection, changed: Watch, check_of: Callable[[Watch], CheckPost]) -> None:
    """Set the check of a commit, one of whose runs has changed. If nobody relies on it, it shows the latest run."""
    repo, commit = changed.repo, changed.commit
    latest = watches.latest(connection, repo, commit) or changed
    sharing = pulls.with_head(connection, repo, commit)
    answered = {pull.target for pull in sharing if pull.run}
    checks = [(watch.number, check_of(watch)) for watch in watches.relied_on(connection, repo, commit)]
    checks += [(pull.number, awaiting_approval(commit)) for pull in sharing if pull.target not in answered]
    number, check = max(checks or [(None, check_of(latest))], key=lambda pair: pair[1].state.severity)
    if number and len(checks) > 1:
        check = check.model_copy(update={"title": f"#{number}: {check.title}"})
    outbox.put(connection, repo, "check", commit, check, latest.run, urgent=bool(sharing or latest.number))
