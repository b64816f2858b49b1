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
STREAM_KEY = "vkfarm."
"""The subprotocol that carries the password's digest starts like this."""
# Streamlit reads the first and the third subprotocol. The second is for its check of uploads, which is off.
_SCRIPT = """<script>WebSocket = class extends WebSocket {
  constructor(url, [first, , ...rest]) { super(url, [first, "%s", ...rest]); }
};</script>"""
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

    Safari does not repeat Basic for a WebSocket, so each page gets a script that offers the password's digest as a
    subprotocol. A cookie would reach every port of the host. The one that is set opens nothing: it only keeps
    strangers' guesses from locking out a browser that has been let in.
    """

    def __init__(self, app: ASGIApp, password: str | None, hosts: set[str] | None, url: str | None) -> None:
        self._app, self._hosts = app, hosts
        self._public = site(url or "")
        self._digest = None if password is None else _digest(password.encode())
        self._cookie = secrets.token_urlsafe(32)
        self._minute = 0.0
        self._guesses: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or (scope["type"] == "http" and scope["path"] == HEALTH):
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        if refusal := self._misdirected(request) or self._unauthorised(request):
            return await (refusal if scope["type"] == "http" else WebSocketClose(1008))(scope, receive, send)

        if self._digest and scope["type"] == "http" and "text/html" in request.headers.get("accept", ""):
            send = _with_script(scope, send, _SCRIPT % f"{STREAM_KEY}{self._digest}")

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
        if self._digest is None:
            return None
        if (minute := time.monotonic() // 60) != self._minute:
            self._minute, self._guesses = minute, Counter()
        address = COOKIE if self._is_known(request) else request.client.host if request.client else ""
        if self._guesses[address] >= GUESSES:
            return PlainTextResponse("Too many wrong passwords. Try again in a minute.", 429, {"Retry-After": "60"})
        if (given := _given_digest(request)) is not None:
            if hmac.compare_digest(given.encode(), self._digest.encode()):
                return None
            self._guesses[address] += 1
        return PlainTextResponse("The dashboard needs its password; any user name will do.", 401, _CHALLENGE)

    def _is_known(self, request: HTTPConnection) -> bool:
        return hmac.compare_digest(request.cookies.get(COOKIE, "").encode(), self._cookie.encode())

    def _add_headers(self, request: HTTPConnection, headers: MutableHeaders) -> None:
        headers["Content-Security-Policy"] = "frame-ancestors 'self'; img-src 'self' data: blob:"
        del headers["Access-Control-Allow-Origin"]
        if self._digest is not None and not self._is_known(request):
            secure = "; Secure" if request.scope["scheme"] == "https" else ""
            headers.append("Set-Cookie", f"{COOKIE}={self._cookie}; Path=/; HttpOnly; SameSite=Strict{secure}")
            headers["Cache-Control"] = "private, no-cache"


def _digest(password: bytes) -> str:
    return hashlib.sha256(password).hexdigest()


def _given_digest(request: HTTPConnection) -> str | None:
    """Return the digest of the password that the request offers, if it offers one."""
    for protocol in request.scope.get("subprotocols", ()):
        if protocol.startswith(STREAM_KEY):
            return str(protocol).removeprefix(STREAM_KEY)
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    try:
        return _digest(base64.b64decode(encoded).partition(b":")[2]) if scheme.lower() == "basic" else None
    except ValueError:
        return None


def _with_script(scope: Scope, send: Send, script: str) -> Send:
    """Ask for a page whole and uncompressed, and return a `send` that ends it with the script."""
    asked, ending = MutableHeaders(scope=scope), b""
    for name in ("accept-encoding", "if-none-match", "if-modified-since", "range"):
        del asked[name]

    async def send_page(message: Message) -> None:
        nonlocal ending
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            if headers.get("content-type", "").startswith("text/html"):
                ending, headers["Cache-Control"] = script.encode(), "no-store"
                del headers["content-length"]
        elif not message.get("more_body"):
            message["body"] = message.get("body", b"") + ending
        await send(message)

    return send_page
