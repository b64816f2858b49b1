"""Reading a file of harnesses."""

from pathlib import Path

from vkfarm.errors import NotFoundError
from vkfarm.harness.table import Harness, Harnesses
from vkfarm.suite import limits
from vkfarm.suite.reading import read_tables


def read_harnesses(content: bytes, name: str) -> dict[str, Harness]:
    return read_tables(Harnesses, content, name).harnesses


def file_content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limits.MANIFEST_BYTES + 1)
    except OSError as error:
        raise NotFoundError(f"{path}: cannot read the harnesses: {error.strerror}") from None
