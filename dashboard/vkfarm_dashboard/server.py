"""The dashboard is served here, with settings that are safe for a farm."""

import ipaddress
import logging
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pydantic import FilePath, SecretStr
from starlette.types import ASGIApp

from vkfarm.errors import InputError
from vkfarm.net.listener import LOOPBACK_NAMES, check_certificate, listen
from vkfarm.settings import Settings, Variables
from vkfarm_dashboard.auth import AuthMiddleware, site

log = logging.getLogger(__name__)

SHORTEST_PASSWORD = 8
OPTIONS = {
    "global.developmentMode": False,  # Outside `site-packages` it is on by default, and then no page is served.
    "server.headless": True,
    "server.fileWatcherType": "none",
    "server.enableAgentApi": False,
    "server.enableCORS": False,  # auth.py checks origins. Streamlit's check would ask a web site for our address.
    "server.enableXsrfProtection": False,  # It guards only uploads, of which there are none.
    "server.maxUploadSize": 1,
    "runner.magicEnabled": False,
    "runner.postScriptGC": False,
    "browser.gatherUsageStats": False,
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.toolbarMode": "viewer",
    "theme.baseFontSize": 15,
    "theme.light.primaryColor": "#4f46e5",
    "theme.dark.primaryColor": "#818cf8",
}


class ServerSettings(Variables):
    dashboard_password: SecretStr | None = None
    """The dashboard asks for this password, of 8 characters or more. It is needed beyond loopback."""
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None


def serve(host: str, port: int) -> None:
    settings = ServerSettings.read()
    password = _password(settings, host)
    url = Settings.read().dashboard_url
    hosts = _hosts(host, url, has_password=password is not None)
    if (settings.tls_cert is None) != (settings.tls_key is None):
        raise InputError("set both VKFARM_TLS_CERT and VKFARM_TLS_KEY, or neither")
    if settings.tls_cert:
        check_certificate(settings.tls_cert, settings.tls_key)
    if not _is_loopback(host) and settings.tls_cert is None:
        log.warning("without VKFARM_TLS_CERT and VKFARM_TLS_KEY, passwords are safe only behind a proxy that adds TLS")
    with listen(host, port) as listener:
        _run(listener, settings, partial(AuthMiddleware, password=password, hosts=hosts, url=url))


def _run(listener: socket.socket, settings: ServerSettings, middleware: Callable[[ASGIApp], ASGIApp]) -> None:
    import streamlit
    import uvicorn
    from streamlit.web.bootstrap import load_config_options

    pages = streamlit.App(Path(__file__).with_name("app.py"))
    load_config_options(OPTIONS)
    config = uvicorn.Config(
        middleware(pages),
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        log_config=None,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=3,
    )
    uvicorn.Server(config).run([listener])


def _password(settings: ServerSettings, host: str) -> str | None:
    if settings.dashboard_password is None:
        if not _is_loopback(host):
            raise InputError(f"the dashboard needs a password to listen on {host}: set VKFARM_DASHBOARD_PASSWORD")
        return None
    password = settings.dashboard_password.get_secret_value().strip()
    if len(password) < SHORTEST_PASSWORD:
        raise InputError(f"VKFARM_DASHBOARD_PASSWORD must have at least {SHORTEST_PASSWORD} characters")
    return password


def _hosts(host: str, url: str | None, *, has_password: bool) -> set[str] | None:
    """Return the host names that requests may use, or None for any.

    Any name will do with a password and no URL, since a browser sends a password only to the host that it is for.
    """
    if url is None:
        return None if has_password else {host, *LOOPBACK_NAMES}
    if not (name := site(url).name):
        raise InputError("VKFARM_DASHBOARD_URL must be a whole URL, such as https://farm.example.org:8501")
    return {name, host, *LOOPBACK_NAMES}


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
