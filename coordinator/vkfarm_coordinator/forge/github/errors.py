"""How GitHub can fail. All of these may pass, so each is an `UnavailableError`."""

from vkfarm.errors import UnavailableError, VkfarmError


class GitHubError(UnavailableError):
    """GitHub said no, so the request had no effect."""

    def __init__(self, text: str, status: int) -> None:
        super().__init__(text)
        self.status = status


class RateLimitError(UnavailableError):
    """A rate limit: the request had no effect, and none may follow for a while."""

    def __init__(self, seconds: float) -> None:
        super().__init__("GitHub's rate limit is reached")
        self.seconds = seconds


def cause(error: Exception) -> str:
    """What may be stored and shown of an error."""
    return str(error) if isinstance(error, VkfarmError) else f"{type(error).__name__}; see the coordinator's log"
