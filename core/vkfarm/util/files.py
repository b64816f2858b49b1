"""These helpers replace a file atomically: a reader sees the old content or the new, even after a crash."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SHARED = 0o666
"""This mode lets the umask decide who may read a file."""
PRIVATE = 0o600
"""This mode lets only the owner read a file."""
UNFINISHED = ".vkfarm-"
"""A temporary file's name starts with this. A process that is killed leaves the file behind."""


@contextmanager
def atomic_replacement(path: Path, mode: int = SHARED, *, durable: bool = True) -> Iterator[Path]:
    """Yield an empty temporary file, which replaces `path` if the block succeeds and is deleted if it fails.

    A file that need not outlast a crash of the machine need not be `durable`, and may then never reach the disk.
    """
    temporary = path.with_name(f"{UNFINISHED}{secrets.token_hex(8)}")
    temporary.touch(mode, exist_ok=False)
    try:
        yield temporary
        if durable:
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str, mode: int = SHARED) -> None:
    """Replace `path` with this content. Text is written as UTF-8."""
    with atomic_replacement(path, mode) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
