"""The command line and the dashboard's forms call the coordinator's HTTP API through this client."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import httpx

from vkfarm.errors import InputError, UnavailableError
from vkfarm.net.listener import LOOPBACK_NAMES
from vkfarm.settings import Settings


class ApiClient:
    def __init__(self, url: str, token: str, timeout: float = 90) -> None:
        authority = Settings.read().ca
        try:
            verify: ssl.SSLContext | bool = ssl.create_default_context(cafile=authority) if authority else True
        except OSError as error:
            raise InputError(f"VKFARM_CA: cannot read a certificate from {authority}: {error.strerror}") from None
        try:
            self._http = httpx.Client(
                base_url=url,
                headers={"Authorization": f"Bearer {token}"},
                timeout=timeout,
                # A proxy named in the environment is not for this machine's own farm.
                trust_env=httpx.URL(url).host not in LOOPBACK_NAMES,
                verify=verify,
            )
        except (httpx.InvalidURL, UnicodeError):
            raise InputError("VKFARM_URL or VKFARM_TOKEN holds a character that it cannot") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    @contextmanager
    def without_time_limit(self) -> Iterator[None]:
        """Let the answers within the block take as long as they need."""
        usual, self._http.timeout = self._http.timeout, httpx.Timeout(self._http.timeout.connect, read=None)
        try:
            yield
        finally:
            self._http.timeout = usual

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """Return the JSON of the answer. A 4xx status raises InputError, and any other failure UnavailableError."""
        try:
            response = self._http.request(method, path, json=body)
        except httpx.RequestError as error:
            raise UnavailableError(f"no answer from the coordinator at {self._http.base_url}: {error}") from None
        try:
            answer = response.json()
        except ValueError:
            status = f"{response.status_code} {response.reason_phrase}"
            raise UnavailableError(f"{self._http.base_url} answered {status}") from None
        if response.is_error:
            error_class = InputError if response.is_client_error else UnavailableError
            raise error_class(answer.get("detail", response.reason_phrase))
        return answer
