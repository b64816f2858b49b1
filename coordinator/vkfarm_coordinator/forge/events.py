"""Works through the inbox. An event only names a pull request: what counts is what GitHub says of it now."""

import logging

from vkfarm.errors import InputError, VkfarmError
from vkfarm.model.record import digest
from vkfarm.model.repo import Repo
from vkfarm.report.markdown import MARKER
from vkfarm.report.policy import Acceptance, is_regression
from vkfarm.store import reports
from vkfarm.store.database import Connection
from vkfarm_coordinator.forge import inbox, outbox, pulls, watches
from vkfarm_coordinator.forge.answer import accept
from vkfarm_coordinator.forge.command import Accept, Cancel, Run, parse
from vkfarm_coordinator.forge.context import BotContext, backoff
from vkfarm_coordinator.forge.github import limits
from vkfarm_coordinator.forge.github.errors import GitHubError, RateLimitError, cause
from vkfarm_coordinator.forge.github.payloads import Pull
from vkfarm_coordinator.forge.github.rest import Rest
from vkfarm_coordinator.forge.inbox import Event
from vkfarm_coordinator.forge.locks import lock_state, try_lock

log = logging.getLogger(__name__)

TRIES_FOR_THE_ABSENT = 20
"""About five hours, since GitHub also calls absent what the bot has lost its access to."""


def handle_event(hub: BotContext) -> bool:
    with hub.database.transaction() as connection:
        if not try_lock(connection, "events") or limits.paused_until(connection):
            return False
        served = hub.served(connection)
        event = inbox.take(connection, list(served))
        if event is None:
            return False
        try:
            with connection.transaction():
                _handle(connection, hub.rest(served[event.repo]), served[event.repo], event)
                inbox.finish(connection, event)
        except RateLimitError:
            return False
        except Exception as error:
            surprise = not isinstance(error, VkfarmError)
            log.warning("%s: pull request %d waits: %s", event.repo, event.number, cause(error), exc_info=surprise)
            inbox.postpone(connection, event, cause(error), backoff(event.failures, error))
            if isinstance(error, GitHubError) and error.status in (404, 410) and event.failures >= TRIES_FOR_THE_ABSENT:
                inbox.finish(connection, event)
    hub.context.wake_planner()
    return True


def _handle(connection: Connection, rest: Rest, repo: Repo, event: Event) -> None:
    pull = Pull.model_validate(rest.call("GET", f"/pulls/{event.number}"))
    before = pulls.find(connection, repo.name, pull.number)
    stale = before is None or not before.agrees_with(pull)
    trusted = (stale or bool(event.command)) and pull.state == "open" and _trusted(rest, repo, pull)
    allowed = bool(event.command) and rest.can_write(event.author)
    lock_state(connection, repo.name)
    known = pulls.follow(connection, repo.name, pull, trusted)
    if allowed:
        try:
            _obey(connection, known, event, trusted)
        except InputError as error:
            _reply(connection, event, event.key, str(error))
    elif event.command:
        # Once for each person, so that nobody can make the bot fill a thread.
        _reply(
            connection, event, f"{event.number} {event.author}", "Commands need write permission on this repository."
        )


def _trusted(rest: Rest, repo: Repo, pull: Pull) -> bool:
    """The author, and the owner of the fork as well: one can open a pull request from somebody else's branch."""
    if pull.user is None or pull.head.repo is None:
        return False
    accounts = {pull.user.login}
    if pull.head.repo.full_name.lower() != rest.name.lower():
        accounts.add(pull.head.repo.full_name.partition("/")[0])
    listed = {account.lower() for account in repo.trusted}
    return all(account.lower() in listed or rest.can_write(account) for account in sorted(accounts))


def _obey(connection: Connection, known: pulls.Known, event: Event, trusted: bool) -> None:
    match parse(event.command):
        case Run(commit, only):
            _check_runnable(known, commit, trusted)
            pulls.start(connection, known, only)
        case Cancel():
            if not pulls.cancel(connection, known):
                raise InputError("Nothing is running for this pull request.")
        case Accept(commit, reason):
            _accept(connection, known, commit, Acceptance(author=event.author, reason=reason))


def _check_runnable(known: pulls.Known, commit: str, trusted: bool) -> None:
    """A comment does not say which head its author saw, and a short hash can be forged: approval takes the whole."""
    if not known.open:
        raise InputError("This pull request is closed.")
    if not known.head.startswith(commit):
        raise InputError(
            f"`{commit[:7]}` is not the head of this pull request. To run the head, comment `/vkfarm run {known.head}`."
        )
    if not (trusted or known.run or commit == known.head):
        raise InputError(f"This commit needs approval by its full hash: comment `/vkfarm run {known.head}`.")


def _accept(connection: Connection, known: pulls.Known, prefix: str, acceptance: Acceptance) -> None:
    found = watches.of_pull(connection, known.repo, known.number, prefix)
    if len(found) != 1:
        fault = "is short for several commits" if found else "is not a commit that was run for this pull request"
        raise InputError(f"`{prefix}` {fault}.")
    ((commit, run),) = found.items()
    if not any(is_regression(result) for _, result in reports.report(connection, run).results()):
        raise InputError(f"`{commit[:7]}` has no regression to accept. Missing results cannot be accepted.")
    accept(connection, known.repo, commit, acceptance)


def _reply(connection: Connection, event: Event, subject: str, text: str) -> None:
    marker = f"{MARKER} reply {digest(f'{event.repo} {subject}'.encode())[:12]} -->"
    outbox.wish(
        connection, event.repo, "reply", subject, outbox.TextPost(number=event.number, body=f"{marker}\n{text}")
    )
