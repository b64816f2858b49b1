"""The settings are read from the `VKFARM_*` environment variables."""

from pathlib import Path
from typing import Self

import platformdirs
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from vkfarm.errors import InputError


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
        try:
            return cls()
        except ValidationError as error:
            problem = error.errors()[0]
            name = f"{cls.model_config['env_prefix']}{problem['loc'][0]}".upper()
            raise InputError(f"{name}: {problem['msg']}") from None


class Settings(Variables):
    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("vkfarm", appauthor=False))
    cache: Path = Field(default_factory=lambda: platformdirs.user_cache_path("vkfarm", appauthor=False))

    # Servers. `vkfarm up` starts its own where these name none.
    database_url: SecretStr | None = None
    redis_url: SecretStr | None = None
    url: str | None = None
    token: SecretStr | None = None
    dashboard_url: str | None = None

    # TLS: what the API and the dashboard serve, and the authority that the commands trust for VKFARM_URL.
    tls_cert: Path | None = None
    tls_key: Path | None = None
    ca: Path | None = None

    # Programs. `vkfarm setup` provides its own where these name none.
    glslc: Path | None = None
    slangc: Path | None = None
    vulkan_loader: Path | None = None
    lavapipe: Path | None = None
    swiftshader: Path | None = None
    mesa: Path | None = None
    kp: Path | None = None
    recorder: Path | None = None
    postgres_bin: Path | None = None
    redis_server: Path | None = None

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
