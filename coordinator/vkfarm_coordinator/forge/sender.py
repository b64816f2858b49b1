"""Empties the outbox, one request at a time across all coordinators, as GitHub asks."""

import logging

from vkfarm.errors import VkfarmError
from vkfarm_coordinator.forge import outbox
from vkfarm_coordinator.forge.context import BotContext, backoff
from vkfarm_coordinator.forge.github import limits
from vkfarm_coordinator.forge.github.errors import GitHubError, RateLimitError, cause
from vkfarm_coordinator.forge.github.posting import SETTLING, Posting
from vkfarm_coordinator.forge.locks import try_lock

log = logging.getLogger(__name__)


def send(hub: BotContext) -> bool:
    with hub.database.transaction() as guard:
        if not try_lock(guard, "sender") or limits.paused_until(guard) or not limits.may_write(guard):
            return False
        served = hub.served(guard)
        post = outbox.take(guard, list(served))
        if post is None:
            return False
        try:
            Posting(hub.database, hub.rest(served[post.repo]), post).deliver()
        except RateLimitError:
            return False
        except Exception as error:
            surprise = not isinstance(error, VkfarmError)
            log.warning("%s: %s %s waits: %s", post.repo, post.kind, post.subject, cause(error), exc_info=surprise)
            delay = backoff(post.failures, error)
            with hub.database.transaction() as connection:
                in_doubt = not isinstance(error, GitHubError)
                outbox.postpone(connection, post, cause(error), max(delay, SETTLING) if in_doubt else delay)
        else:
            outbox.finish(guard, post)
    return True
