"""These settings come from the `VKFARM_GITHUB_*` variables."""

import re
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import SettingsConfigDict

from vkfarm.errors import InputError
from vkfarm.model.repo import Repo, github_name
from vkfarm.net.listener import LOOPBACK_NAMES
from vkfarm.settings import Variables


class GitHubSettings(Variables):
    model_config = SettingsConfigDict(env_prefix="VKFARM_GITHUB_", str_strip_whitespace=True, hide_input_in_errors=True)

    api_url: str = "https://api.github.com"
    """For GitHub Enterprise Server, give `https://HOST/api/v3`."""
    token: SecretStr | None = None
    """The bot uses this token. Without a token or an App, GitHub's API is never called."""
    app_id: str | None = None
    """The bot acts as this App, in place of a token."""
    app_key: SecretStr | None = None
    """This is the App's private key, as text."""
    app_key_file: Path | None = None
    """This file holds that key."""
    webhook_secret: SecretStr | None = None
    """Without this secret, the webhook refuses everything."""
    poll_seconds: float = Field(default=30.0, ge=0.1, le=86_400)
    """Each repository is polled this often, with two conditional requests and a `git fetch`."""

    @field_validator("token", "webhook_secret", mode="before")
    @classmethod
    def _stripped(cls, secret: object) -> object:
        return (secret.strip() or None) if isinstance(secret, str) else secret

    @field_validator("token")
    @classmethod
    def _one_word(cls, token: SecretStr | None) -> SecretStr | None:
        if token and not re.fullmatch(r"[!-~]+", token.get_secret_value()):
            raise ValueError("a token is one word of ASCII")
        return token

    @field_validator("api_url")
    @classmethod
    def _safe_address(cls, url: str) -> str:
        parts = urlsplit(url)
        if not parts.hostname or "@" in parts.netloc or parts.query or parts.fragment or parts.port == 0:
            raise ValueError("give an address such as https://github.example.com/api/v3")
        if parts.scheme != "https" and not (parts.scheme == "http" and parts.hostname in LOOPBACK_NAMES):
            raise ValueError("it must start with https://, since credentials are sent to it")
        return url.rstrip("/")

    @classmethod
    def read(cls) -> Self:
        settings = super().read()
        keys = [key for key in (settings.app_key, settings.app_key_file) if key]
        if len(keys) != bool(settings.app_id):
            raise InputError(
                "an App needs VKFARM_GITHUB_APP_ID, with one of VKFARM_GITHUB_APP_KEY_FILE and VKFARM_GITHUB_APP_KEY"
            )
        if settings.app_id and settings.token:
            raise InputError("set VKFARM_GITHUB_TOKEN or VKFARM_GITHUB_APP_ID, not both")
        return settings

    @property
    def kind(self) -> Literal["token", "App", ""]:
        """Return the kind of credentials. With none, GitHub's API is never called."""
        return "App" if self.app_id else "token" if self.token else ""

    @property
    def origin(self) -> str:
        """Return where this GitHub serves git. Only an API without a path has its own host, as api.github.com does."""
        parts = urlsplit(self.api_url)
        return f"{parts.scheme}://{parts.netloc.lower().removeprefix('' if parts.path else 'api.')}"

    def name_of(self, repo: Repo) -> str | None:
        return github_name(repo, urlsplit(self.origin).hostname or "")
