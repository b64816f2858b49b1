"""The bot is put together for GitHub here, with the route that tells how it fares."""

from functools import partial
from typing import Any

from fastapi import APIRouter

from vkfarm.store import repos
from vkfarm.store.forge import health, outbox, rate_limits
from vkfarm_coordinator.context import ContextDependency, CoordinatorContext, Feature
from vkfarm_coordinator.forge.bot import BotTasks
from vkfarm_coordinator.forge.github.adapter import GitHubForge
from vkfarm_coordinator.forge.github.polling import poll
from vkfarm_coordinator.forge.github.settings import GitHubSettings
from vkfarm_coordinator.forge.github.webhook import webhook_router
from vkfarm_coordinator.periodic import PeriodicTask


def feature(context: CoordinatorContext) -> Feature:
    github = GitHubForge(context.database, GitHubSettings.read())
    bot = BotTasks(context, github)
    tasks = [bot.branches]
    if github.settings.kind:
        tasks += [*bot.pull_requests, PeriodicTask("polling GitHub", partial(poll, github), every=1)]
    return Feature(guarded=[_health_router(github.settings)], public=[webhook_router(github, bot.wake)], tasks=tasks)


def _health_router(settings: GitHubSettings) -> APIRouter:
    router = APIRouter(prefix="/api")

    @router.get("/github")
    def get_health(context: ContextDependency) -> dict[str, Any]:
        with context.database.transaction() as connection:
            errors = health.errors(connection)
            return {
                "credentials": settings.kind,
                "webhook": settings.webhook_secret is not None,
                "paused_until": rate_limits.paused_until(connection),
                "undelivered": outbox.undelivered(connection),
                "repos": [
                    {"name": repo.name, "github": settings.name_of(repo), "errors": errors.get(repo.name, [])}
                    for repo in repos.listing(connection)
                ],
            }

    return router
