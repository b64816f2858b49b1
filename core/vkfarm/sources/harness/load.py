"""Reading a file of harnesses."""

from pathlib import Path

from vkfarm.manifest.load import read_limited, read_tables
from vkfarm.sources.harness.schema import Harness, Harnesses


def read_harnesses(content: bytes, name: str) -> dict[str, Harness]:
    return read_tables(Harnesses, content, name).harnesses


def file_content(path: Path) -> bytes:
    return read_limited(path, "the harnesses")
