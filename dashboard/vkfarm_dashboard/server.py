"""Starts Streamlit with settings that are safe for a farm."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from vkfarm.errors import InputError

LOOPBACK = ("127.0.0.1", "localhost", "::1")


def serve(host: str, port: int) -> NoReturn:
    if host not in LOOPBACK:
        raise InputError("the dashboard has no login, so it listens on loopback only")
    options = {
        "server.address": host,
        "server.port": port,
        "server.headless": "true",
        "server.fileWatcherType": "none",
        "browser.gatherUsageStats": "false",
        "client.showErrorDetails": "none",
        "client.toolbarMode": "viewer",
    }
    command = [sys.executable, "-P", "-m", "streamlit", "run", str(Path(__file__).with_name("app.py"))]
    flags = [f"--{name}={value}" for name, value in options.items()]
    os.execv(sys.executable, [*command, *flags, *(f"--server.allowedHosts={name}" for name in LOOPBACK[:2])])
