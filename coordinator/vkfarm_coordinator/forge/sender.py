"""The sender empties the outbox, one request at a time across all coordinators."""

from vkfarm.store import locks
from vkfarm.store.forge import outbox
from vkfarm.store.locks import Lock
from vkfarm_coordinator.context import CoordinatorContext
from vkfarm_coordinator.forge.errors import RateLimitError, RejectedError, backoff, cause, warn
from vkfarm_coordinator.forge.interface import Forge, served_repos


def send(context: CoordinatorContext, forge: Forge) -> bool:
    """Try to deliver the most urgent post, and return whether there was one."""
    with context.database.transaction() as guard:
        if not locks.try_acquire(guard, Lock.OUTBOX) or forge.is_rate_limited(guard, writing=True):
            return False
        served = served_repos(guard, forge)
        post = outbox.take(guard, list(served))
        if post is None:
            return False
        try:
            forge.deliver(served[post.repo], post)
        except RateLimitError:
            return False
        except Exception as error:
            warn(f"{post.repo}: {post.kind} {post.subject} waits", error)
            delay = backoff(post.failures, error)
            if not isinstance(error, RejectedError):  # The request may have taken effect.
                delay = max(delay, forge.settling_time)
            with context.database.transaction() as connection:
                outbox.postpone(connection, post, cause(error), delay)
        else:
            outbox.finish(guard, post)
    return True
