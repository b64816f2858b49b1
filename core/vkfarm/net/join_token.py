"""A join token packs all that a GPU machine needs to join a farm into one word."""

import base64
import zlib
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlencode, urlsplit

from pydantic import Field

from vkfarm.errors import InputError
from vkfarm.model.record import Record, digest


class Endpoint(Record):
    url: str = Field(repr=False)
    authority: str = ""
    """The server's certificate must be signed by this one, which is in PEM form."""

    def pinned(self, option: str, folder: Path) -> str:
        """Return the URL, with this option naming a file in `folder` that holds the authority."""
        if not self.authority:
            return self.url
        file = folder.absolute() / f"{digest(self.authority.encode())[:16]}.pem"
        if not file.exists() or file.read_text(encoding="ascii") != self.authority:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.write_text(self.authority, encoding="ascii")
        return self.url + ("&" if urlsplit(self.url).query else "?") + urlencode({option: file}, quote_via=quote)


class JoinToken(Record):
    database: Endpoint
    redis: Endpoint

    def encode(self) -> str:
        return base64.urlsafe_b64encode(zlib.compress(self.model_dump_json().encode())).decode()

    @classmethod
    def decode(cls, text: str) -> Self:
        """Read a token. Spaces, line breaks and quotes, which mail and chat add, are skipped."""
        try:
            return cls.model_validate_json(zlib.decompress(base64.urlsafe_b64decode(text + "==")))
        except (ValueError, zlib.error):
            raise InputError("VKFARM_JOIN is cut short or damaged: copy all that `vkfarm worker add` printed") from None

    def variables(self, folder: Path) -> dict[str, str]:
        return {
            "VKFARM_DATABASE_URL": self.database.pinned("sslrootcert", folder),
            "VKFARM_REDIS_URL": self.redis.pinned("ssl_ca_certs", folder),
        }


def with_credentials(url: str, user: str, password: str, host: str | None = None) -> str:
    """Return a server's URL with other credentials, and perhaps another name for its host."""
    parts = urlsplit(url)
    place = parts.netloc.rpartition("@")[2]
    if host:
        place = (f"[{host}]" if ":" in host else host) + (f":{parts.port}" if parts.port else "")
    return parts._replace(netloc=f"{quote(user, safe='')}:{quote(password, safe='')}@{place}").geturl()
