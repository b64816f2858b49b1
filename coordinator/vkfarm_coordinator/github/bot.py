"""The bot's routes and duties, put together."""

from functools import partial

from vkfarm_coordinator.context import Context, Feature
from vkfarm_coordinator.duty import Duty
from vkfarm_coordinator.github.branches import follow_branches
from vkfarm_coordinator.github.events import handle_event
from vkfarm_coordinator.github.hub import Hub
from vkfarm_coordinator.github.polling import poll
from vkfarm_coordinator.github.reporter import report_changes
from vkfarm_coordinator.github.routes import routes
from vkfarm_coordinator.github.sender import send
from vkfarm_coordinator.github.settings import GitHubSettings
from vkfarm_coordinator.github.webhook import webhook


def bot(context: Context, settings: GitHubSettings) -> Feature:
    hub = Hub(context, settings)
    branches = Duty("following branches", partial(follow_branches, hub), every=1, threads=2)
    events = Duty("reading the inbox", partial(handle_event, hub), every=1)
    sending = Duty("posting to GitHub", partial(send, hub), every=1)

    def report() -> bool:
        if changed := report_changes(hub):
            sending.wake()
        return changed

    def wake() -> None:
        branches.wake()
        events.wake()

    on_github = [events, sending, Duty("reporting", report, every=0.5), Duty("polling", partial(poll, hub), every=1)]
    return Feature(
        guarded=[routes(hub)], public=[webhook(hub, wake)], duties=[branches, *(on_github if settings.kind else ())]
    )
