"""This module finds the farm's URL, and the token that the farm asks for."""

from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock, Timeout
from pydantic import Field

from vkfarm.errors import InputError, UnavailableError
from vkfarm.model.record import Record
from vkfarm.settings import Settings

ADDRESS_FILE = "address.json"
LOCK_FILE = "farm.lock"
"""`vkfarm up` holds this lock for as long as it runs."""


class FarmAddress(Record):
    url: str
    token: str = Field(repr=False)
    dashboard_url: str | None = None


def find_farm() -> FarmAddress:
    """Return the farm that VKFARM_URL names, or else the one that `vkfarm up` runs on this home."""
    settings = Settings.read()
    local = local_address(settings.home)
    if settings.url is None:
        if local is None:
            raise UnavailableError(
                f"No farm is running on {settings.home}. Run `vkfarm up`, or set VKFARM_URL and VKFARM_TOKEN."
            )
        return local
    url = _checked_url(settings.url)
    if settings.token is not None:
        return FarmAddress(
            url=url, token=settings.token.get_secret_value().strip(), dashboard_url=settings.dashboard_url
        )
    if local is not None and local.url == url.replace("//localhost:", "//127.0.0.1:"):
        return local
    raise InputError(f"VKFARM_URL names {url}, but VKFARM_TOKEN is not set")


def local_address(home: Path) -> FarmAddress | None:
    """Return the live farm on `home`. The file of a killed one is ignored, since its port may have a new owner."""
    try:
        address = FarmAddress.model_validate_json((home / ADDRESS_FILE).read_bytes())
        with FileLock(home / LOCK_FILE, timeout=0):
            return None
    except Timeout:
        return address
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is damaged; `vkfarm up` writes it anew"
        raise InputError(f"Cannot read {home / ADDRESS_FILE}: {cause}") from None


def _checked_url(url: str) -> str:
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        valid = False
    if not valid:
        raise InputError("VKFARM_URL must be of the form http://HOST:PORT or https://HOST, with no password in it")
    return url
