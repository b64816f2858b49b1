"""`vkfarm doctor` checks the GitHub bot's settings on this machine, and the state of the running farm's bot."""

from collections.abc import Iterator
from typing import Any

from vkfarm.errors import VkfarmError
from vkfarm_cli.doctor.finding import Finding
from vkfarm_cli.remote.client import Client
from vkfarm_coordinator.forge.errors import RejectedError
from vkfarm_coordinator.forge.github.credentials import credentials_of
from vkfarm_coordinator.forge.github.rest import RestClient
from vkfarm_coordinator.forge.github.settings import GitHubSettings


def check_github() -> Iterator[Finding]:
    try:
        bot = Client.find().call("GET", "/api/github")
    except VkfarmError:  # The check of the farm reports that.
        bot = {"credentials": "", "repos": []}
    yield from _farm(bot)
    settings = GitHubSettings.read()
    if settings.kind:
        yield from _access(settings, [repo["github"] for repo in bot["repos"] if repo["github"]])
        yield _webhook(settings.webhook_secret is not None)
    elif settings.webhook_secret:
        fix = "Set VKFARM_GITHUB_TOKEN, or the App's id and key."
        yield Finding("fault", "There is a webhook secret, but nothing with which to answer on GitHub.", fix)
    elif not bot["credentials"]:
        yield Finding("note", "The bot is off.", "To turn it on, give the coordinator VKFARM_GITHUB_TOKEN or an App.")


def _webhook(has_secret: bool) -> Finding:
    if has_secret:
        return Finding("ok", "The webhook has a secret.")
    fix = "If GitHub can reach the coordinator, set VKFARM_GITHUB_WEBHOOK_SECRET for quicker answers."
    return Finding("note", "The webhook refuses everything, so the bot relies on polling.", fix)


def _access(settings: GitHubSettings, names: list[str]) -> Iterator[Finding]:
    credentials = credentials_of(settings)
    variables = "VKFARM_GITHUB_TOKEN" if settings.token else "VKFARM_GITHUB_APP_ID, the App's key"
    try:
        account = credentials.account()
    except VkfarmError as error:
        yield Finding("fault", str(error), f"Check {variables} and VKFARM_GITHUB_API_URL.")
        return
    yield Finding("ok", f"{settings.api_url} takes the {settings.kind}" + (f" of {account}." if account else "."))
    for name in dict.fromkeys(names):
        try:
            permissions = RestClient(credentials, name).call("GET", "").get("permissions", {})
        except RejectedError as error:
            yield Finding("fault", f"{name}: {error}", f"Give the {settings.kind} access to this repository.")
            continue
        if settings.token and account and permissions.get("push") is False:
            yield Finding("fault", f"{name}: {account} cannot set statuses.", f"Give {account} write permission.")
        else:
            yield Finding("ok", f"{name} can be read.")


def _farm(bot: dict[str, Any]) -> Iterator[Finding]:
    if bot["credentials"]:
        followed = ", ".join(repo["github"] for repo in bot["repos"] if repo["github"])
        text = f"The farm's bot has its {bot['credentials']}, and follows {followed or 'no repository'}."
        yield Finding("ok", text) if followed else Finding("note", text, "Run `vkfarm repo add NAME URL`.")
    for repo in bot["repos"]:
        for error in repo["errors"]:
            yield Finding("fault", f"{repo['name']}: {error}", "The bot keeps trying; nothing is lost meanwhile.")
    if bot.get("paused_until"):
        yield Finding("note", f"GitHub's rate limit holds the bot until {bot['paused_until']}.")
