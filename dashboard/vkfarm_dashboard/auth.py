"""This middleware checks the host, the origin and the password of every request before Streamlit sees it."""

import base64
import hashlib
import hmac
import secrets
import time
from collections import Counter
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

HEALTH = "/_stcore/health"
COOKIE = "vkfarm_dashboard"
GUESSES = 20
"""One address may send this many wrong passwords in a minute."""
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="vkfarm", charset="UTF-8"'}


class Site(NamedTuple):
    scheme: str
    name: str
    port: int | None


def site(url: str) -> Site:
    """Return the scheme, host and port by which a browser tells origins apart. A malformed URL has no name."""
    try:
        parts = urlsplit(url)
        return Site(parts.scheme, parts.hostname or "", parts.port or {"http": 80, "https": 443}.get(parts.scheme))
    except ValueError:
        return Site("", "", None)


class AuthMiddleware:
    """The password is checked by HTTP Basic, with any user name.

    A session cookie then follows, since not every browser repeats Basic for a WebSocket.
    """

    def __init__(self, app: ASGIApp, password: str | None, hosts: set[str] | None, url: str | None) -> None:
        self._app, self._hosts = app, hosts
        self._public = site(url or "")
        self._digest = None if password is None else hashlib.sha256(password.encode()).digest()
        self._session_token = secrets.token_urlsafe(32)
        self._minute = 0.0
        self._guesses: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or (scope["type"] == "http" and scope["path"] == HEALTH):
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        if refusal := self._misdirected(request) or self._unauthorised(request):
            return await (refusal if scope["type"] == "http" else WebSocketClose(1008))(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._add_headers(request, MutableHeaders(scope=message))
            await send(message)

        return await self._app(scope, receive, send_with_headers)

    def _misdirected(self, request: HTTPConnection) -> PlainTextResponse | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if self._hosts is not None and site(f"//{host}").name not in self._hosts:
            return PlainTextResponse("The dashboard has another name. Set VKFARM_DASHBOARD_URL to use this one.", 421)
        if origin is not None and not self._is_own(site(origin), host):
            return PlainTextResponse("The dashboard does not answer other sites' pages.", 403)
        return None

    def _is_own(self, origin: Site, host: str) -> bool:
        """A page is ours if it came from the public address, or from the one that it now asks."""
        asked = site(f"{origin.scheme}://{host}")
        if host.lower() == self._public.name:  # A proxy may have dropped the port.
            asked = self._public
        return bool(origin.name) and origin in (self._public, asked)

    def _unauthorised(self, request: HTTPConnection) -> PlainTextResponse | None:
        if self._digest is None or self._has_session(request):
            return None
        if (minute := time.monotonic() // 60) != self._minute:
            self._minute, self._guesses = minute, Counter()
        address = request.client.host if request.client else ""
        if self._guesses[address] >= GUESSES:
            return PlainTextResponse("Too many wrong passwords. Try again in a minute.", 429, {"Retry-After": "60"})
        if (given := _basic_password(request)) is not None:
            if hmac.compare_digest(hashlib.sha256(given).digest(), self._digest):
                return None
            self._guesses[address] += 1
        return PlainTextResponse("The dashboard needs its password; any user name will do.", 401, _CHALLENGE)

    def _has_session(self, request: HTTPConnection) -> bool:
        return hmac.compare_digest(request.cookies.get(COOKIE, "").encode(), self._session_token.encode())

    def _add_headers(self, request: HTTPConnection, headers: MutableHeaders) -> None:
        headers["HtmlContent-Security-Policy"] = "frame-ancestors 'self'; img-src 'self' data: blob:"
        del headers["Access-Control-Allow-Origin"]
        if self._digest is not None and not self._has_session(request):
            secure = "; Secure" if request.scope["scheme"] == "https" else ""
            headers.append("Set-Cookie", f"{COOKIE}={self._session_token}; Path=/; HttpOnly; SameSite=Strict{secure}")
            headers["Cache-Control"] = "private, no-cache"


def _basic_password(request: HTTPConnection) -> bytes | None:
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(encoded).partition(b":")[2] if scheme.lower() == "basic" else None
    except ValueError:
        return None
