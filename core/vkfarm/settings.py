"""The settings are read from the `VKFARM_*` environment variables."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Self

import platformdirs
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from vkfarm.errors import InputError

RECORDING_GIB = 20
"""By default, a recording's contents may use this much disk."""


class Variables(BaseSettings):
    """A subclass reads a group of `VKFARM_*` variables, one to a field."""

    model_config = SettingsConfigDict(env_prefix="VKFARM_", env_ignore_empty=True, frozen=True)

    @field_validator("*")
    @classmethod
    def _expand_home(cls, value: object) -> object:
        """Expand `~`, since no shell has seen a value from an env file or a service's unit."""
        try:
            return value.expanduser() if isinstance(value, Path) else value
        except RuntimeError:
            raise ValueError(f"{value} names a user who has no home folder here") from None

    @classmethod
    def read(cls) -> Self:
        return cls._read_from(tuple(os.environ.items()))

    @classmethod
    @lru_cache(maxsize=8)
    def _read_from(cls, _environment: tuple[tuple[str, str], ...]) -> Self:
        """Read the variables. That takes milliseconds, so the answer is kept while they stay as they are."""
        try:
            return cls()
        except ValidationError as error:
            problem = error.errors()[0]
            name = f"{cls.model_config['env_prefix']}{problem['loc'][0]}".upper()
            raise InputError(f"{name}: {problem['msg']}") from None


class Settings(Variables):
    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("vkfarm", appauthor=False))
    """A farm keeps its data here, and commands find it here. By default, `~/.local/share/vkfarm`."""
    cache: Path = Field(default_factory=lambda: platformdirs.user_cache_path("vkfarm", appauthor=False))
    """Downloads, compiled shaders and tuning trials go here. By default, `~/.cache/vkfarm`."""

    # Servers. `vkfarm up` starts its own where these name none.
    database_url: SecretStr | None = None
    """The services use this Postgres."""
    redis_url: SecretStr | None = None
    """The services use this Redis."""
    url: str | None = None
    """Commands and the dashboard's forms call this coordinator."""
    token: SecretStr | None = None
    """This is the API's token, of 16 characters or more."""
    dashboard_url: str | None = None
    """Readers reach the dashboard at this address."""

    # TLS: what the API and the dashboard serve, and the authority that the commands trust for VKFARM_URL.
    tls_cert: Path | None = None
    """The API and the dashboard serve HTTPS with this PEM certificate."""
    tls_key: Path | None = None
    """This is the certificate's key."""
    ca: Path | None = None
    """This authority is trusted for `VKFARM_URL`."""

    # Programs. `vkfarm setup` provides its own where these name none.
    glslc: Path | None = None
    """Use this glslc."""
    slangc: Path | None = None
    """Use this slangc."""
    vulkan_loader: Path | None = None
    """Use this `libvulkan.so.1`."""
    lavapipe: Path | None = None
    """Use this ICD file for lavapipe."""
    swiftshader: Path | None = None
    """Use this ICD file for SwiftShader; by default, Chromium's."""
    mesa: Path | None = None
    """Take the compilers without a card from this folder of unpacked Mesa packages."""
    kp: Path | None = None
    """Use the kp module in this folder."""
    recorder: Path | None = None
    """Use this library as the recording layer."""
    postgres_bin: Path | None = None
    """Use the Postgres whose `initdb` is in this folder."""
    redis_server: Path | None = None
    """Use this `redis-server`."""

    time_limit: float = Field(default=60.0, gt=0)
    """A step on a device (a pipeline's creation, a submission) counts as a hang after this many seconds."""
    watchdog: float | None = Field(default=None, ge=0)
    """A GPU's driver allows a submission this many seconds, or any number if it is 0. By default it is found out."""

    def required(self, name: str) -> str:
        """Return the value of a setting that the caller cannot do without."""
        value = getattr(self, name)
        if value is None:
            raise InputError(f"VKFARM_{name.upper()} is not set")
        return value.get_secret_value() if isinstance(value, SecretStr) else str(value)
