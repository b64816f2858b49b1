"""A forge can fail in these ways. Each may pass, so each is an `UnavailableError`."""

import logging
from datetime import timedelta

from vkfarm.errors import UnavailableError, VkfarmError

log = logging.getLogger(__name__)


class RejectedError(UnavailableError):
    """The forge answered with this HTTP status, so the request had no effect."""

    def __init__(self, text: str, status: int) -> None:
        super().__init__(text)
        self.status = status

    @property
    def is_gone(self) -> bool:
        """The request named something that does not exist, or that the bot may no longer see."""
        return self.status in (404, 410)


class RateLimitError(UnavailableError):
    """A rate limit is reached: the request had no effect, and none may follow for this many seconds."""

    def __init__(self, seconds: float) -> None:
        super().__init__("the API's rate limit is reached")
        self.seconds = seconds


def cause(error: Exception) -> str:
    """Return what may be stored and shown of an error."""
    return str(error) if isinstance(error, VkfarmError) else f"{type(error).__name__}; see the coordinator's log"


def warn(subject: str, error: Exception) -> None:
    """Log the error, with a traceback if it was not expected."""
    log.warning("%s: %s", subject, cause(error), exc_info=not isinstance(error, VkfarmError))


def backoff(failures: int, error: Exception) -> timedelta:
    """Return the delay before a retry: up to two minutes in an outage, and half an hour after a rejection."""
    return timedelta(seconds=min(2 ** min(failures, 20), 1800 if isinstance(error, RejectedError) else 120))
