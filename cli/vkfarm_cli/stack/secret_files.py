"""Secrets are kept in files that only their owner may read."""

import secrets
from pathlib import Path

from vkfarm.util.files import PRIVATE, write_atomically


def write_private(path: Path, text: str) -> None:
    write_atomically(path, text, PRIVATE)


def persistent_secret(path: Path) -> str:
    """Return the secret in `path`, which is generated on first use."""
    if not path.exists():
        write_private(path, secrets.token_hex(24))
    return path.read_text(encoding="utf-8-sig").strip()
