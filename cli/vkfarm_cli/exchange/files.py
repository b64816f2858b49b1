"""A run file or a bundle is written atomically, to a destination that is checked before the work starts."""

import gzip
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from vkfarm.errors import InputError, UnavailableError
from vkfarm.exchange import envelope
from vkfarm.exchange.envelope import FileFormat
from vkfarm.report.model import Report
from vkfarm.util.files import write_atomically


@contextmanager
def errors_about(path: Path) -> Iterator[None]:
    """Say which file an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def check_destination(path: Path, format: FileFormat = "vkfarm-run") -> None:
    """Refuse a path that cannot be written, or that holds anything but an earlier file of the same format."""
    with errors_about(path):
        try:
            if path.exists() and not path.is_file():
                raise InputError("it is not a file")
            if path.exists() and (old := envelope.read(path)) and f'"{format}"'.encode() not in old[:100]:
                raise InputError("it exists, and holds something else: choose another name")
            with tempfile.TemporaryDirectory(dir=path.resolve().parent) as folder:
                Path(folder, path.name).touch()
        except OSError as error:
            raise InputError(f"it cannot be written: {error.strerror}") from None


def write(path: Path, data: bytes) -> None:
    """Write a file atomically, through any link. A name that ends in .gz is compressed."""
    write_atomically(path.resolve(), gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)


def measure_and_save(path: Path | None, measure: Callable[[], Report]) -> Report:
    """Measure, and save the report if there is a path. Should that have become unwritable, it is saved elsewhere."""
    if path is None:
        return measure()
    from vkfarm.exchange.run_file import RunFile  # It brings every parser, for which a verdict need not wait.

    check_destination(path)
    report = measure()
    data = RunFile.of(report).model_copy(update={"created_at": datetime.now(UTC)}).seal()
    failures = []
    for destination in _destinations(path):
        try:
            write(destination, data)
        except OSError as error:
            failures.append(f"cannot write {destination}: {error.strerror}")
        else:
            print(
                f"{failures[0]}; saved as {destination} instead." if failures else f"Saved {destination}.",
                file=sys.stderr,
            )
            return report
    print(data.decode(), file=sys.stderr)
    raise UnavailableError(f"{'; '.join(failures)}; the line above is the run file")


def _destinations(path: Path) -> list[Path]:
    name = f"vkfarm-{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.getpid()}.json"
    return [path, Path(tempfile.gettempdir(), name), Path.home() / name]
