"""Reading a file of harnesses."""

from pathlib import Path

from vkfarm.harness.table import Harness, Harnesses
from vkfarm.suite.reading import read_limited, read_tables


def read_harnesses(content: bytes, name: str) -> dict[str, Harness]:
    return read_tables(Harnesses, content, name).harnesses


def file_content(path: Path) -> bytes:
    return read_limited(path, "the harnesses")
