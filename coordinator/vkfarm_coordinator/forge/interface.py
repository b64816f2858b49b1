"""The bot asks this of a forge."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Protocol

from vkfarm.model.repo import Repo
from vkfarm.store import repos
from vkfarm.store.database import Connection
from vkfarm.store.forge.outbox import Post
from vkfarm.store.forge.pulls import StoredPull


@dataclass(frozen=True)
class PullRequest:
    """This is what the forge says of a pull request now."""

    number: int
    head: str
    target: str
    open: bool
    merged: bool
    accounts: frozenset[str]
    """These are its author and the owner of its fork. It is empty if either has been deleted."""

    def matches(self, stored: StoredPull | None) -> bool:
        return stored is not None and (self.head, self.target, self.open) == (stored.head, stored.target, stored.open)


@dataclass(frozen=True)
class QueueEntry:
    """A merge queue holds this pull request, which is meant for this branch."""

    number: int
    target: str


class Forge(Protocol):
    """A request may raise `RejectedError` or `RateLimitError`. After any other error it may have taken effect."""

    poll_interval: timedelta
    settling_time: timedelta
    """After this long, whatever a request without an answer has created can be found."""
    shows_summary: bool
    """A check can show the whole report, and not only a title."""

    def serves(self, repo: Repo) -> bool:
        """Return whether the repository is on this forge, and the bot has credentials for it."""

    def is_rate_limited(self, connection: Connection, *, writing: bool = False) -> bool:
        """Return whether a request must wait."""

    def queue_entry(self, ref: str) -> QueueEntry | None:
        """Return what a ref stands for, if it is one that a merge queue makes."""

    def pull_request(self, repo: Repo, number: int) -> PullRequest: ...

    def can_write(self, repo: Repo, account: str) -> bool: ...

    def deliver(self, repo: Repo, post: Post) -> None:
        """Make the forge show the post. Repeating this after any failure must not show it twice."""


def served_repos(connection: Connection, forge: Forge) -> dict[str, Repo]:
    return {repo.name: repo for repo in repos.listing(connection) if forge.serves(repo)}
