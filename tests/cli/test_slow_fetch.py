"""A command whose request waits for a first fetch outlasts the client's time limit."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from vkfarm.errors import UnavailableError
from vkfarm_cli.remote import client as client_module
from vkfarm_cli.remote.client import Client


class SlowHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.5)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n7")


def test_only_a_call_that_may_fetch_waits_without_limit_and_says_why(monkeypatch, capsys):
    monkeypatch.setattr(client_module, "FETCH_NOTICE", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with Client(f"http://127.0.0.1:{server.server_port}", "token", timeout=0.1) as client:
            assert client.call_with_fetch("GET", "/api/sides") == 7
            assert "fetching the repository" in capsys.readouterr().err
            with pytest.raises(UnavailableError):
                client.call("GET", "/api/sides")
        server.shutdown()
