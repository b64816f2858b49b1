"""This client calls GitHub's REST API for one repository."""

from collections.abc import Iterator
from typing import Any, Protocol
from urllib.parse import quote, urlencode

import httpx

from vkfarm_coordinator.forge.errors import RateLimitError, RejectedError
from vkfarm_coordinator.forge.github.credentials import Credentials
from vkfarm_coordinator.forge.github.transport import content, pause_after


class RateLimiter(Protocol):
    def admit(self, *, writing: bool) -> None:
        """Count a request that is about to be made, or raise `RateLimitError`."""

    def pause(self, seconds: float) -> None:
        """Admit no request for this long."""


class RestClient:
    def __init__(self, credentials: Credentials, name: str, limiter: RateLimiter | None = None) -> None:
        self.credentials, self.name, self._limiter = credentials, name, limiter
        self._root = f"{credentials.settings.api_url}/repos/{name}"
        self._first_pages: dict[str, httpx.Response] = {}

    def call(self, method: str, path: str, body: Any = None) -> Any:
        return content(self._send(method, self._root + path, body))

    def items(self, path: str, *, under: str = "", polled: bool = False, **query: str) -> Iterator[Any]:
        """Yield a list page by page. A `polled` list is asked for by its ETag, which is free while nothing changes."""
        url = f"{self._root}{path}?{urlencode({**query, 'per_page': 100})}"
        known = self._first_pages.get(path)
        same = known and known.url == url and "etag" in known.headers
        response = self._send("GET", url, headers={"If-None-Match": known.headers["etag"]} if known and same else {})
        if known and response.status_code == httpx.codes.NOT_MODIFIED:
            response = known
        if polled:
            self._first_pages[path] = response
        while True:
            yield from content(response)[under] if under else content(response)
            if "next" not in response.links:
                return
            response = self._send("GET", response.links["next"]["url"])

    def can_write(self, account: str) -> bool:
        try:
            permission = self.call("GET", f"/collaborators/{quote(account, safe='')}/permission")["permission"]
        except RejectedError as error:
            if error.status != 404:
                raise
            return False
        return permission in ("write", "admin")

    def account(self) -> str:
        try:
            return self.credentials.account()
        except RateLimitError as error:
            self._pause(error.seconds)
            raise

    def _send(self, method: str, url: str, body: Any = None, headers: dict[str, str] | None = None) -> httpx.Response:
        if self._limiter:
            self._limiter.admit(writing=method != "GET")
        try:
            response = self.credentials.transport.send(method, url, self.credentials.token(self.name), body, headers)
        except RateLimitError as error:
            self._pause(error.seconds)
            raise
        except RejectedError as error:
            if error.status == 401:
                self.credentials.forget(self.name)
            raise
        self._pause(pause_after(response))
        return response

    def _pause(self, seconds: float) -> None:
        if self._limiter and seconds:
            self._limiter.pause(seconds)
