"""The bot starts and stops a pull request's runs, and asks for approval where it does not trust the author."""

from vkfarm.model.run import Priority, Request, Selection
from vkfarm.report.markdown import MARKER
from vkfarm.report.policy import CheckState
from vkfarm.store import runs
from vkfarm.store.database import Connection
from vkfarm.store.forge import outbox, pulls, watches
from vkfarm.store.forge.outbox import CheckPost, TextPost
from vkfarm.store.forge.pulls import StoredPull
from vkfarm_coordinator.forge.interface import PullRequest


def follow(connection: Connection, repo: str, pull: PullRequest, trusted: bool) -> StoredPull:
    """Catch up with a pull request's present state."""
    before = pulls.find(connection, repo, pull.number)
    if before and pull.matches(before):
        return before
    same_head = before is not None and before.head == pull.head
    run = before.run if before and same_head else None
    now = StoredPull(repo=repo, number=pull.number, head=pull.head, target=pull.target, open=pull.open, run=run)
    if before and before.run and not (same_head and (pull.open or pull.merged)):
        cancel(connection, before)
    same_target = before is not None and before.target == pull.target
    if not pull.open or (run and same_target and not pulls.run_was_cancelled(connection, now)):
        return pulls.save(connection, now)
    if trusted or run:
        return start(connection, now)
    _ask_for_approval(connection, now)
    return pulls.save(connection, now)


def start(connection: Connection, pull: StoredPull, only: tuple[str, ...] = ()) -> StoredPull:
    cancel(connection, pull)
    request = Request(repo=pull.repo, commit=pull.head, target=pull.target, selection=Selection(only=only))
    run = runs.create(connection, request, Priority.INTERACTIVE)
    watches.add(connection, run, pull.repo, pull.head, pull.number)
    return pulls.save(connection, pull.model_copy(update={"run": run}))


def cancel(connection: Connection, pull: StoredPull) -> bool:
    """Stop the pull request's run, or return False if nothing was left of it."""
    if pull.run is None or not runs.cancel(connection, pull.run):
        return False
    watches.refresh(connection, pull.repo, pull.head)
    return True


def _ask_for_approval(connection: Connection, pull: StoredPull) -> None:
    """Ask in the check. No new comment is posted, since nobody knows yet whether the commit touches a kernel."""
    command = f"/vkfarm run {pull.head}"
    body = (
        f"{MARKER} waiting -->\n### ⏳ Waiting for approval\n\n`{pull.head[:7]}` has not been run. "
        f"Someone with write permission can approve this commit with a comment:\n\n```text\n{command}\n```"
    )
    check = CheckPost(state=CheckState.PENDING, title=f"Waiting for a maintainer to comment: {command}", summary=body)
    outbox.put(connection, pull.repo, "check", pull.head, check)
    text = TextPost(number=pull.number, body=body, may_post=False)
    outbox.put(connection, pull.repo, "comment", str(pull.number), text)
