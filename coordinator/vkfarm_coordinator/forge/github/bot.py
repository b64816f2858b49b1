"""The bot's routes and periodic tasks, put together."""

from functools import partial

from vkfarm_coordinator.context import CoordinatorContext, Feature
from vkfarm_coordinator.forge.branches import follow_branches
from vkfarm_coordinator.forge.context import BotContext
from vkfarm_coordinator.forge.events import handle_event
from vkfarm_coordinator.forge.github.polling import poll
from vkfarm_coordinator.forge.github.settings import GitHubSettings
from vkfarm_coordinator.forge.github.webhook import webhook
from vkfarm_coordinator.forge.reporter import report_changes
from vkfarm_coordinator.forge.routes import routes
from vkfarm_coordinator.forge.sender import send
from vkfarm_coordinator.periodic import PeriodicTask


def bot(context: CoordinatorContext, settings: GitHubSettings) -> Feature:
    hub = BotContext(context, settings)
    branches = PeriodicTask("following branches", partial(follow_branches, hub), every=1, threads=2)
    events = PeriodicTask("reading the inbox", partial(handle_event, hub), every=1)
    sending = PeriodicTask("posting to GitHub", partial(send, hub), every=1)

    def report() -> bool:
        if changed := report_changes(hub):
            sending.wake()
        return changed

    def wake() -> None:
        branches.wake()
        events.wake()

    on_github = [
        events,
        sending,
        PeriodicTask("reporting", report, every=0.5),
        PeriodicTask("polling", partial(poll, hub), every=1),
    ]
    return Feature(
        guarded=[routes(hub)], public=[webhook(hub, wake)], tasks=[branches, *(on_github if settings.kind else ())]
    )
