"""The transport sends one request to GitHub, with no retry, and interprets the answer."""

import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any

import httpx

from vkfarm.errors import UnavailableError
from vkfarm.net.listener import LOOPBACK_NAMES
from vkfarm.report.markup import one_line
from vkfarm_coordinator.forge.errors import RateLimitError, RejectedError

TIME_LIMIT = 20.0
"""GitHub itself gives a request up after 10 s."""
LONGEST_PAUSE = 3700.0
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28", "User-Agent": "vkfarm"}


class Transport:
    def __init__(self, api_url: str) -> None:
        self.api_url = api_url

    @cached_property
    def _http(self) -> httpx.Client:
        return httpx.Client(headers=_HEADERS, trust_env=httpx.URL(self.api_url).host not in LOOPBACK_NAMES)

    def send(
        self, method: str, url: str, token: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> httpx.Response:
        """Send a request. A plain `UnavailableError` leaves open whether the request took effect."""
        if not url.startswith(f"{self.api_url}/"):
            raise UnavailableError(f"GitHub named a page outside {self.api_url}, which gets no credentials")
        headers = {"Authorization": f"Bearer {token}", **(headers or {})}
        try:
            response = self._http.request(method, url, json=body, headers=headers, timeout=TIME_LIMIT)
        except httpx.HTTPError as error:
            cause = str(error).replace(token, "…") or type(error).__name__
            raise UnavailableError(f"no answer from {self.api_url}: {cause}") from None
        if response.is_success or response.status_code == httpx.codes.NOT_MODIFIED:
            return response
        raise _failure(response, one_line(_message(response).replace(token, "…"), 200))


def content(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise UnavailableError(f"the answer for {response.url.path} is not GitHub's JSON") from None


def _message(response: httpx.Response) -> str:
    if response.is_redirect:
        return "it has moved; if the repository was renamed, add it again with --github OWNER/NAME"
    try:
        return str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        return response.reason_phrase


def _failure(response: httpx.Response, message: str) -> UnavailableError:
    status = response.status_code
    if status in (403, 429):
        if seconds := pause_after(response):
            return RateLimitError(seconds)
        if status == 429 or "rate limit" in message.lower():
            return RateLimitError(60)
    text = f"GitHub answered {status} to {response.request.method} {response.url.path}: {message}"
    return UnavailableError(text) if status >= 500 or status == 408 else RejectedError(text, status)


def pause_after(response: httpx.Response) -> float:
    """Return the seconds for which GitHub asks to be left alone, by its own clock, where it tells the time."""
    headers, seconds = response.headers, 0.0
    try:
        if "retry-after" in headers:
            seconds = max(float(headers["retry-after"]), 1)
        if headers.get("x-ratelimit-remaining") == "0":
            now = parsedate_to_datetime(headers["date"]).timestamp() if "date" in headers else time.time()
            seconds = max(seconds, float(headers["x-ratelimit-reset"]) - now + 1, 1)
    except (ValueError, KeyError):
        return 60
    return min(seconds, LONGEST_PAUSE)
