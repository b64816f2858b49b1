"""This implements the `Forge` interface for GitHub."""

import re
from datetime import timedelta

from vkfarm.model.repo import Repo
from vkfarm.store.database import Connection, Database
from vkfarm.store.forge.outbox import Post
from vkfarm_coordinator.forge.github.credentials import credentials_of
from vkfarm_coordinator.forge.github.limits import SharedRateLimiter, is_rate_limited
from vkfarm_coordinator.forge.github.payloads import PullPayload
from vkfarm_coordinator.forge.github.posting import SETTLING_TIME, Poster
from vkfarm_coordinator.forge.github.rest import RestClient
from vkfarm_coordinator.forge.github.settings import GitHubSettings
from vkfarm_coordinator.forge.interface import PullRequest, QueueEntry

_QUEUE_REF = re.compile(r"refs/heads/gh-readonly-queue/(?P<target>.+)/pr-(?P<number>[1-9]\d{0,8})-[0-9a-f]+")


class GitHubForge:
    settling_time = SETTLING_TIME

    def __init__(self, database: Database, settings: GitHubSettings) -> None:
        self.database, self.settings = database, settings
        self.poll_interval = timedelta(seconds=settings.poll_seconds)
        self.shows_summary = settings.kind == "App"
        self._credentials = credentials_of(settings)
        self._clients: dict[str, RestClient] = {}

    def rest(self, repo: Repo) -> RestClient:
        name = self.settings.name_of(repo) or ""
        return self._clients.setdefault(name, RestClient(self._credentials, name, SharedRateLimiter(self.database)))

    def serves(self, repo: Repo) -> bool:
        return bool(self.settings.kind and self.settings.name_of(repo))

    def is_rate_limited(self, connection: Connection, *, writing: bool = False) -> bool:
        return is_rate_limited(connection, writing=writing)

    def queue_entry(self, ref: str) -> QueueEntry | None:
        found = _QUEUE_REF.fullmatch(ref)
        return QueueEntry(int(found["number"]), found["target"]) if found else None

    def pull_request(self, repo: Repo, number: int) -> PullRequest:
        rest = self.rest(repo)
        return PullPayload.model_validate(rest.call("GET", f"/pulls/{number}")).in_repository(rest.name)

    def can_write(self, repo: Repo, account: str) -> bool:
        return self.rest(repo).can_write(account)

    def deliver(self, repo: Repo, post: Post) -> None:
        Poster(self.database, self.rest(repo), post).deliver()
