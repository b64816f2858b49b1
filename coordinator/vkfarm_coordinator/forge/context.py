"""What the bot's parts share: the farm, and the registered repositories that are on GitHub."""

from datetime import timedelta

from vkfarm.model.repo import Repo
from vkfarm.store import repos
from vkfarm.store.database import Connection
from vkfarm_coordinator.context import CoordinatorContext
from vkfarm_coordinator.forge.github.credentials import credentials_of
from vkfarm_coordinator.forge.github.errors import GitHubError
from vkfarm_coordinator.forge.github.limits import Limits
from vkfarm_coordinator.forge.github.rest import Rest
from vkfarm_coordinator.forge.github.settings import GitHubSettings


class BotContext:
    def __init__(self, context: CoordinatorContext, settings: GitHubSettings) -> None:
        self.context, self.database, self.settings = context, context.database, settings
        self.poll_interval = timedelta(seconds=settings.poll_seconds)
        self._credentials = credentials_of(settings)
        self._rests: dict[str, Rest] = {}

    def serves(self, repo: Repo) -> bool:
        return bool(self.settings.kind and self.settings.name_of(repo))

    def served(self, connection: Connection) -> dict[str, Repo]:
        return {repo.name: repo for repo in repos.listing(connection) if self.serves(repo)}

    def rest(self, repo: Repo) -> Rest:
        name = self.settings.name_of(repo) or ""
        return self._rests.setdefault(name, Rest(self._credentials, name, Limits(self.database)))


def backoff(failures: int, error: Exception) -> timedelta:
    """An outage is looked at again within two minutes. A refusal needs a person, so it may wait for half an hour."""
    return timedelta(seconds=min(2 ** min(failures, 20), 1800 if isinstance(error, GitHubError) else 120))
