"""The base of all plain data: frozen, strict about unknown keys, and convertible to and from JSON."""

import hashlib

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


def digest(content: bytes) -> str:
    """Return the name under which content is stored."""
    return hashlib.sha256(content).hexdigest()
