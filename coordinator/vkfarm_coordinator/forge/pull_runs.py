"""The bot starts and stops a pull request's runs, and asks for approval where it does not trust the author."""

import logging

from vkfarm.errors import VkfarmError
from vkfarm.model.run import Priority, Request, Selection
from vkfarm.planning.reach import may_affect
from vkfarm.report.markdown import MARKER
from vkfarm.report.policy import CheckState
from vkfarm.store import runs
from vkfarm.store.database import Connection
from vkfarm.store.forge import outbox, pulls, watches
from vkfarm.store.forge.outbox import CheckPost, TextPost
from vkfarm.store.forge.pulls import StoredPull
from vkfarm_coordinator.forge.checks import awaiting_approval
from vkfarm_coordinator.forge.interface import PullRequest
from vkfarm_coordinator.mirror import Mirror
from vkfarm_coordinator.scheduler.inputs import MirrorProject

log = logging.getLogger(__name__)


def follow(connection: Connection, repo: str, pull: PullRequest, *, trusted: bool, untouched: bool) -> StoredPull:
    """Catch up with a pull request's present state. One that is `untouched` passes even if it may not be run."""
    before = pulls.find(connection, repo, pull.number)
    if before and pull.matches(before):
        return before
    for commit in {pull.head, before.head if before else pull.head}:  # It joins or leaves those who share a check.
        watches.mark_unseen(connection, repo, commit)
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
    _show(connection, now, _passed_without_running(now.head) if untouched else awaiting_approval(now.head))
    return pulls.save(connection, now)


def touches_nothing(connection: Connection, mirror: Mirror, pull: PullRequest) -> bool:
    """Return whether the pull request is known to change nothing that is measured or watched. None of it is run.

    The check belongs to the commit, so this must hold for the target of every pull request that has this head,
    and the commit must have no run of its own, whose answer a pass would overwrite.
    """
    if watches.latest(connection, mirror.repo.name, pull.head):
        return False
    others = [
        other for other in pulls.with_head(connection, mirror.repo.name, pull.head) if other.number != pull.number
    ]
    try:
        mirror.fetch()
        project, head = MirrorProject.read(connection, mirror), mirror.commit(pull.head).hash
        targets = {pull.target, *(other.target for other in others)}
        return not any(may_affect(project, mirror.commit(f"refs/heads/{target}").hash, head) for target in targets)
    except VkfarmError as error:
        log.info("%s: cannot tell what pull request %d touches: %s", mirror.repo.name, pull.number, error)
        return False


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


def _passed_without_running(commit: str) -> CheckPost:
    title = "No kernel changed"
    body = f"{MARKER} untouched -->\n### 🟢 {title}\n\n`{commit[:7]}` touches nothing that is measured or watched."
    return CheckPost(state=CheckState.PASSED, title=title, summary=body)


def _show(connection: Connection, pull: StoredPull, check: CheckPost) -> None:
    """Post the check of a head that has no run, and put its summary in the comment if there is one."""
    outbox.put(connection, pull.repo, "check", pull.head, check)
    text = TextPost(number=pull.number, body=check.summary, may_post=False)
    outbox.put(connection, pull.repo, "comment", str(pull.number), text)
