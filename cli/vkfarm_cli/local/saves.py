"""This module waits for the saves that `vkfarm compare --watch` answers."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from os import fsdecode
from pathlib import Path
from queue import Empty, SimpleQueue

from watchdog import events
from watchdog.observers import Observer

from vkfarm.git.repository import Repository

SOURCES = (".comp", ".glsl", ".hlsl", ".hlsli", ".slang", ".spv", ".h", ".inc", ".toml")
"""A file that git does not track counts only with one of these endings, so a log or a swap file starts no run."""
SETTLING = 0.05
"""An editor saves in several steps, so a save has ended after this many quiet seconds."""
LONGEST_SETTLING = 1.0
"""A build that keeps writing delays an answer by at most this many seconds."""
WRITES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
]


class Saves(events.FileSystemEventHandler):
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._paths: SimpleQueue[Path] = SimpleQueue()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        for name in filter(None, (event.src_path, event.dest_path)):
            if ".git" not in (path := Path(fsdecode(name))).parts:
                self._paths.put(path)

    def wait(self) -> None:
        """Return once a source has been saved since the last call."""
        while True:
            paths = {self._paths.get()}
            with suppress(Empty):
                deadline = time.monotonic() + LONGEST_SETTLING
                while time.monotonic() < deadline:
                    paths.add(self._paths.get(timeout=SETTLING))
            if any(path.suffix in SOURCES for path in paths) or paths & self._tracked():
                return

    def _tracked(self) -> set[Path]:
        names = self._repository.git("ls-files", "-z", "--recurse-submodules").split("\0")
        return {self._repository.path / name for name in names if name}


@contextmanager
def watching(repository: Repository, outside: Sequence[Path] = ()) -> Iterator[Saves]:
    """Watch the checkout, and these folders outside it."""
    saves, observer = Saves(repository), Observer()
    observer.schedule(saves, str(repository.path), recursive=True, event_filter=WRITES)
    for folder in outside:
        observer.schedule(saves, str(folder), event_filter=WRITES)
    observer.start()
    try:
        yield saves
    finally:
        observer.stop()
        observer.join()
