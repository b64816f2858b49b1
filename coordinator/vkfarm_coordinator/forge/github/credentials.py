"""The bot's token, or its App's short-lived ones, live in this process's memory and nowhere else."""

import base64
import os
import time
from functools import lru_cache
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from vkfarm.errors import InputError
from vkfarm.model.repo import Repo
from vkfarm_coordinator.forge.errors import RejectedError
from vkfarm_coordinator.forge.github.settings import GitHubSettings
from vkfarm_coordinator.forge.github.transport import Transport, content

TOKEN_LIFE = 45 * 60
"""An installation's token lasts an hour, of which a long fetch may need the end."""


class Credentials:
    def __init__(self, settings: GitHubSettings) -> None:
        self.settings = settings
        self.transport = Transport(settings.api_url)
        self._key = _private_key(settings) if settings.app_id else None
        self._tokens: dict[str, tuple[str, float]] = {}

    def token(self, name: str) -> str:
        """Return a token for the repository OWNER/NAME."""
        if self.settings.token:
            return self.settings.token.get_secret_value()
        token, expiry = self._tokens.get(name, ("", 0.0))
        if time.time() >= expiry:
            installation = self._as_app("GET", f"/repos/{name}/installation")["id"]
            scope = {"repositories": [name.partition("/")[2]]}
            token = self._as_app("POST", f"/app/installations/{installation}/access_tokens", scope)["token"]
            self._tokens[name] = token, time.time() + TOKEN_LIFE
        return token

    def forget(self, name: str) -> None:
        self._tokens.pop(name, None)

    def account(self) -> str:
        """Return the name under which the bot writes. It is empty for an installation's token, which may not ask."""
        if not self.settings.token:
            return f"{self._as_app('GET', '/app')['slug']}[bot]"
        try:
            return str(content(self.transport.send("GET", f"{self.settings.api_url}/user", self.token("")))["login"])
        except RejectedError as error:
            if error.status != 403:
                raise
            return ""

    def _as_app(self, method: str, path: str, body: Any = None) -> Any:
        if self._key is None:
            raise InputError("neither VKFARM_GITHUB_TOKEN nor an App is set")
        now = int(time.time())
        proof = jwt.encode({"iss": self.settings.app_id, "iat": now - 60, "exp": now + 480}, self._key, "RS256")
        return content(self.transport.send(method, self.settings.api_url + path, proof, body))


def _private_key(settings: GitHubSettings) -> RSAPrivateKey:
    variable = "VKFARM_GITHUB_APP_KEY_FILE" if settings.app_key_file else "VKFARM_GITHUB_APP_KEY"
    try:
        # Where a variable must be one line, people write the key's line ends as \n.
        given = settings.app_key.get_secret_value().replace("\\n", "\n").encode() if settings.app_key else b""
        key = load_pem_private_key(settings.app_key_file.read_bytes() if settings.app_key_file else given, None)
    except OSError as error:
        raise InputError(f"{variable} cannot be read: {error.strerror}") from None
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, RSAPrivateKey):
        raise InputError(f"{variable} is not an App's private key: use the .pem file that GitHub gave")
    return key


credentials_of = lru_cache(maxsize=4)(Credentials)
"""The cache lets the bot and the mirrors share an App's tokens."""


def git_environment(url: str) -> dict[str, str]:
    """Return the variables that give git the token, for a remote on the configured GitHub and no other."""
    settings = GitHubSettings.read()
    name = settings.name_of(Repo(name="", url=url))
    if not settings.kind or not name or not url.lower().startswith(f"{settings.origin}/"):
        return {}
    try:
        token = credentials_of(settings).token(name)
    except RejectedError as error:
        if error.status != 404:
            raise
        return {}  # The App is not installed there, and a public repository does not need it.
    basic = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    # git would take the header along to wherever a redirect leads.
    config = {f"http.{settings.origin}/.extraHeader": f"Authorization: Basic {basic}", "http.followRedirects": "false"}
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first + len(config))}
    for number, (key, value) in enumerate(config.items(), first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables
