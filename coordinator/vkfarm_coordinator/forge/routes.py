"""The bot's routes behind the bearer token."""

from typing import Any

from fastapi import APIRouter

from vkfarm.store import repos
from vkfarm_coordinator.forge.answer import answer
from vkfarm_coordinator.forge.context import BotContext
from vkfarm_coordinator.forge.github import limits

_ERRORS = """
    SELECT repo, error FROM cursors WHERE error <> ''
    UNION SELECT repo, max(error) FROM inbox WHERE NOT done AND error <> '' GROUP BY repo
    UNION SELECT repo, max(error) FROM outbox WHERE delivered < revision AND error <> '' GROUP BY repo, kind
    ORDER BY error"""


def routes(hub: BotContext) -> APIRouter:
    router = APIRouter(prefix="/api")

    @router.get("/runs/{run}/markdown")
    def get_markdown(run: int) -> dict[str, str]:
        with hub.database.transaction() as connection:
            said = answer(connection, run, hub.context.dashboard_url)
        return {"markdown": said.markdown}

    @router.get("/github")
    def get_health() -> dict[str, Any]:
        with hub.database.transaction() as connection:
            errors = connection.execute(_ERRORS).fetchall()
            return {
                "credentials": hub.settings.kind,
                "webhook": hub.settings.webhook_secret is not None,
                "paused_until": limits.paused_until(connection),
                "undelivered": connection.execute("SELECT FROM outbox WHERE delivered < revision").rowcount,
                "repos": [
                    {
                        "name": repo.name,
                        "github": hub.settings.name_of(repo),
                        "errors": [row["error"] for row in errors if row["repo"] == repo.name],
                    }
                    for repo in repos.listing(connection)
                ],
            }

    return router
