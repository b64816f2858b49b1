"""This works through the inbox. An event only names a pull request: what counts is what the forge says of it now."""

from vkfarm.errors import InputError
from vkfarm.model.record import digest
from vkfarm.model.repo import Repo
from vkfarm.model.run import Priority
from vkfarm.report.markdown import MARKER
from vkfarm.report.model import Acceptance
from vkfarm.report.policy import needs_acceptance
from vkfarm.store import locks, reports, runs
from vkfarm.store.database import Connection
from vkfarm.store.forge import inbox, merge_groups, outbox, pulls, watches
from vkfarm.store.forge.inbox import InboxEvent
from vkfarm.store.forge.pulls import StoredPull
from vkfarm.store.history import acceptances, main_branch
from vkfarm.store.locks import Lock
from vkfarm_coordinator.context import CoordinatorContext
from vkfarm_coordinator.forge import pull_runs
from vkfarm_coordinator.forge.command import AcceptCommand, CancelCommand, RunCommand, command_line, parse
from vkfarm_coordinator.forge.errors import RateLimitError, RejectedError, backoff, cause, warn
from vkfarm_coordinator.forge.interface import Forge, PullRequest, served_repos
from vkfarm_coordinator.mirror import Mirror

RETRIES_WHEN_GONE = 20
"""This lasts about five hours, since a pull request also seems gone while the bot has lost its access."""


def add_comment(connection: Connection, repo: str, number: int, comment_id: int, author: str, body: str) -> bool:
    """Store a comment's command, if it has a new one. One that is both delivered and polled is obeyed once."""
    line = command_line(body)
    return bool(line) and inbox.add(connection, repo, f"comment {comment_id}", number, author, line)


def add_rerun(connection: Connection, repo: str, key: str, commit: str, author: str) -> bool:
    """Act on a press of a check's Re-run button, and return whether it is new and has something to run."""
    if sharing := pulls.with_head(connection, repo, commit):
        # The hash is cut short, so that the button approves nothing.
        line = f"/vkfarm run {commit[:12]}"
        added = [inbox.add(connection, repo, f"{key} {pull.number}", pull.number, author, line) for pull in sharing]
        return any(added)
    watch = watches.latest(connection, repo, commit)
    current = (
        merge_groups.has(connection, repo, commit) or main_branch.position_of(connection, repo, commit) is not None
    )
    if watch is None or (watch.number and not current) or not inbox.add_handled(connection, repo, key):
        return False
    runs.cancel(connection, watch.run)
    request = runs.request(connection, watch.run).model_copy(update={"commit": commit})
    run = runs.create(connection, request, Priority.INTERACTIVE)
    watches.add(connection, run, repo, commit, watch.number)
    merge_groups.set_run(connection, repo, commit, run)
    return True


def handle_event(context: CoordinatorContext, forge: Forge) -> bool:
    """Handle the oldest event that is due, and return whether there was one."""
    with context.database.transaction() as connection:
        if not locks.try_acquire(connection, Lock.INBOX) or forge.is_rate_limited(connection):
            return False
        served = served_repos(connection, forge)
        event = inbox.take(connection, list(served))
        if event is None:
            return False
        try:
            with connection.transaction():
                _handle(connection, forge, context.mirrors.open(served[event.repo]), event)
                inbox.finish(connection, event)
        except RateLimitError:
            return False
        except Exception as error:
            warn(f"{event.repo}: pull request {event.number} waits", error)
            inbox.postpone(connection, event, cause(error), backoff(event.failures, error))
            if isinstance(error, RejectedError) and error.is_gone and event.failures >= RETRIES_WHEN_GONE:
                inbox.finish(connection, event)
    context.wake_planner()
    return True


def _handle(connection: Connection, forge: Forge, mirror: Mirror, event: InboxEvent) -> None:
    repo = mirror.repo
    pull = forge.pull_request(repo, event.number)
    stale = not pull.matches(pulls.find(connection, repo.name, pull.number))
    trusted = (stale or bool(event.command)) and pull.open and _is_trusted(forge, repo, pull)
    allowed = bool(event.command) and forge.can_write(repo, event.author)
    untouched = stale and pull.open and not trusted and pull_runs.touches_nothing(connection, mirror, pull)
    locks.acquire(connection, Lock.PULLS, repo.name)
    stored = pull_runs.follow(connection, repo.name, pull, trusted=trusted, untouched=untouched)
    if allowed:
        try:
            _obey(connection, stored, event, trusted)
        except InputError as error:
            _reply(connection, event, event.key, str(error))
    elif event.command:
        # Each person is told once, so that nobody can make the bot fill a thread.
        _reply(
            connection, event, f"{event.number} {event.author}", "Commands need write permission on this repository."
        )


def _is_trusted(forge: Forge, repo: Repo, pull: PullRequest) -> bool:
    """Ask about the owner of the fork as well, since one can open a pull request from somebody else's branch."""
    listed = {account.lower() for account in repo.trusted}
    return bool(pull.accounts) and all(
        account.lower() in listed or forge.can_write(repo, account) for account in sorted(pull.accounts)
    )


def _obey(connection: Connection, stored: StoredPull, event: InboxEvent, trusted: bool) -> None:
    match parse(event.command):
        case RunCommand(commit, only):
            _check_runnable(stored, commit, trusted)
            pull_runs.start(connection, stored, only)
        case CancelCommand():
            if not pull_runs.cancel(connection, stored):
                raise InputError("Nothing is running for this pull request.")
        case AcceptCommand(commit, reason):
            _accept(connection, stored, commit, Acceptance(author=event.author, reason=reason))


def _check_runnable(stored: StoredPull, commit: str, trusted: bool) -> None:
    """Refuse a command that may not run the head. Approval needs the full hash, since a short one can be forged."""
    if not stored.open:
        raise InputError("This pull request is closed.")
    if not stored.head.startswith(commit):
        raise InputError(
            f"`{commit[:7]}` is not the head of this pull request. "
            f"To run the head, comment `/vkfarm run {stored.head}`."
        )
    if not (trusted or stored.run or commit == stored.head):
        raise InputError(f"This commit needs approval by its full hash: comment `/vkfarm run {stored.head}`.")


def _accept(connection: Connection, stored: StoredPull, prefix: str, acceptance: Acceptance) -> None:
    found = watches.of_pull(connection, stored.repo, stored.number, prefix)
    if len(found) != 1:
        fault = "is short for several commits" if found else "is not a commit that was run for this pull request"
        raise InputError(f"`{prefix}` {fault}.")
    ((commit, run),) = found.items()
    if not needs_acceptance(reports.report(connection, run)):
        raise InputError(f"`{commit[:7]}` has nothing to accept. Missing results cannot be accepted.")
    acceptances.add(connection, stored.repo, commit, acceptance)


def _reply(connection: Connection, event: InboxEvent, subject: str, text: str) -> None:
    marker = f"{MARKER} reply {digest(f'{event.repo} {subject}'.encode())[:12]} -->"
    outbox.put(connection, event.repo, "reply", subject, outbox.TextPost(number=event.number, body=f"{marker}\n{text}"))
