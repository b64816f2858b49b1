"""The pull-request bot.

    webhook, polling -> inbox -> pulls (commands) -> runs -> reporter -> outbox -> sender -> GitHub
                     -> branches ---------------------^

Every arrow passes through Postgres, so any step can die or run on a second coordinator.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vkfarm_coordinator.context import CoordinatorContext, Feature


def feature(context: "CoordinatorContext") -> "Feature":
    # Imported late, because the mirror and `doctor` need this package's credentials and none of the rest.
    from vkfarm_coordinator.forge.github.bot import bot
    from vkfarm_coordinator.forge.github.settings import GitHubSettings

    return bot(context, GitHubSettings.read())
