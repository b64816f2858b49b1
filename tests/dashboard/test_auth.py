"""Only those who have the password, and come by the right name, may see the dashboard."""

import re
import socket

import pytest
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Route, WebSocketRoute
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from vkfarm.errors import InputError
from vkfarm_dashboard.auth import GUESSES, AuthMiddleware
from vkfarm_dashboard.server import serve

PASSWORD = "pässword: long"
STREAM = "ws://farm.test/_stcore/stream"


async def stream(websocket):
    await websocket.accept()
    await websocket.send_text("results")
    await websocket.close()


def client(password=PASSWORD, hosts=frozenset({"farm.test"}), url=None):
    routes = [WebSocketRoute("/_stcore/stream", stream), Route("/{any:path}", lambda _: HTMLResponse("results"))]
    return TestClient(AuthMiddleware(Starlette(routes=routes), password, hosts, url), base_url="http://farm.test")


def streams(through, subprotocols=None, **headers):
    try:
        with through.websocket_connect(STREAM, subprotocols, headers=headers) as websocket:
            return websocket.receive_text() == "results"
    except WebSocketDisconnect:
        return False


def test_nothing_but_the_health_check_answers_without_the_password():
    visitor = client()
    for path in ("/", "/run?run=1", "/media/results.csv", "/_stcore/health/x", "/_stcore/metrics"):
        assert visitor.get(path).status_code == 401
    for header in ("Basic", "Basic !", f"Bearer {'x' * 9}"):
        assert visitor.get("/", headers={"Authorization": header}).status_code == 401
    assert visitor.get("/", auth=(PASSWORD.partition(":")[0], "")).status_code == 401
    assert visitor.get("/", headers={"Cookie": "vkfarm_dashboard="}).status_code == 401
    assert visitor.get("/_stcore/health").status_code == 200
    assert not streams(visitor)
    assert visitor.get("/", auth=("anyone", PASSWORD)).text == "results"


def test_the_cookie_opens_nothing_and_a_page_carries_the_key_of_its_stream():
    """Any server on another port of the host gets the cookie."""
    visitor = client()
    page = visitor.get("/", auth=("", PASSWORD), headers={"Accept": "text/html"})
    assert page.cookies and (visitor.get("/").status_code, streams(visitor)) == (401, False)
    [key] = re.findall(r'"(vkfarm\.\w+)"', page.text)
    assert streams(client(), ["streamlit", key]) and not streams(visitor, ["streamlit", key[:-1]])
    assert page.headers["Cache-Control"] == "no-store"
    assert "frame-ancestors 'self'" in page.headers["Content-Security-Policy"]


def test_guessing_is_cut_off_but_not_those_who_are_already_in(monkeypatch):
    monkeypatch.setattr("vkfarm_dashboard.auth.time", type("Clock", (), {"monotonic": lambda: 90.0}))
    visitor = client()
    session = dict(visitor.get("/", auth=("", PASSWORD)).cookies)
    visitor.cookies.clear()
    assert {visitor.get("/", auth=("", str(guess))).status_code for guess in range(GUESSES)} == {401}
    assert visitor.get("/", auth=("", PASSWORD)).status_code == 429
    visitor.cookies.update(session)
    assert visitor.get("/", auth=("", PASSWORD)).status_code == 200
    assert [visitor.get("/", auth=("", "")).status_code for _ in range(GUESSES + 1)][-2:] == [401, 429]


def test_other_names_and_other_sites_are_refused():
    visitor = client(password=None)
    assert visitor.get("/", headers={"Host": "farm.test:8501"}).status_code == 200
    assert visitor.get("/", headers={"Host": "other.test"}).status_code == 421
    assert streams(visitor, origin="http://farm.test")
    assert not streams(visitor, origin="http://other.test")
    assert not streams(visitor, origin="null")


@pytest.mark.parametrize(
    ("url", "host", "origin", "allowed"),
    [
        (None, "localhost:8501", "http://localhost:8501", True),
        (None, "[::1]:9000", "http://[::1]:9000", True),
        (None, "localhost:8501", "http://localhost:3000", False),
        (None, "localhost:8501", "http://localhost", False),
        (None, "localhost:8501", "http://127.0.0.1:8501", False),
        (None, "localhost:8501", "http://localhost:port", False),
        (None, "farm.test:443", "https://farm.test", True),
        (None, "farm.test", "https://farm.test", True),
        (None, "farm.test", "https://farm.test:8443", False),
        # Behind a proxy, which may replace the host or drop its port.
        ("https://Farm.test:443/", "127.0.0.1:8501", "https://farm.test", True),
        ("https://farm.test", "127.0.0.1:8501", "http://localhost:3000", False),
        ("https://farm.test", "farm.test", "http://farm.test", False),
        ("https://farm.test:8443", "farm.test", "https://farm.test:8443", True),
        ("https://farm.test:8443", "farm.test", "https://farm.test", False),
        ("https://farm.test", "localhost:9000", "http://localhost:9000", True),  # A tunnel.
    ],
)
def test_another_port_is_another_site(url, host, origin, allowed):
    assert streams(client(password=None, hosts=None, url=url), host=host, origin=origin) == allowed


@pytest.mark.parametrize(
    ("host", "variables", "cause"),
    [
        ("0.0.0.0", {}, "needs a password"),
        ("127.0.0.1", {"DASHBOARD_PASSWORD": "short"}, "at least 8"),
        ("127.0.0.1", {"TLS_CERT": __file__}, "both"),
        ("127.0.0.1", {"TLS_CERT": __file__, "TLS_KEY": "/nowhere"}, "VKFARM_TLS_KEY"),
        ("127.0.0.1", {"TLS_CERT": __file__, "TLS_KEY": __file__}, "not a certificate"),
        ("127.0.0.1", {"DASHBOARD_URL": "farm.test"}, "whole URL"),
        ("127.0.0.1", {"DASHBOARD_URL": "https://farm.test:port"}, "whole URL"),
        ("127.0.0.1", {}, "cannot listen"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(monkeypatch, host, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(f"VKFARM_{name}", value)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match=cause):
        serve(host, taken.getsockname()[1])
