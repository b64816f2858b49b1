"""The bot's periodic tasks are put together here, for one forge."""

from functools import partial

from vkfarm_coordinator.context import CoordinatorContext
from vkfarm_coordinator.forge.branches import follow_branches
from vkfarm_coordinator.forge.events import handle_event
from vkfarm_coordinator.forge.interface import Forge
from vkfarm_coordinator.forge.reporter import report_changes
from vkfarm_coordinator.forge.sender import send
from vkfarm_coordinator.periodic import PeriodicTask


class BotTasks:
    """`branches` needs only git. The tasks in `pull_requests` need the forge's credentials."""

    def __init__(self, context: CoordinatorContext, forge: Forge) -> None:
        follow = partial(follow_branches, context, forge)
        self.branches = PeriodicTask("following branches", follow, every=1, threads=2)
        self._events = PeriodicTask("reading the inbox", partial(handle_event, context, forge), every=1)
        sender = PeriodicTask("sending the outbox", partial(send, context, forge), every=1)

        def report() -> bool:
            if changed := report_changes(context, forge):
                sender.wake()
            return changed

        self.pull_requests = [self._events, sender, PeriodicTask("reporting", report, every=0.5)]

    def wake(self) -> None:
        """Handle at once what a webhook has stored."""
        self.branches.wake()
        self._events.wake()
