"""A periodic task repeats one step in the background, whenever there may be something to do."""

import logging
import threading
from collections.abc import Callable

from vkfarm.errors import UnavailableError

log = logging.getLogger(__name__)


class PeriodicTask:
    """`step` returns True to run again at once. Its state is in Postgres, so a step that dies is simply repeated."""

    def __init__(self, name: str, step: Callable[[], bool], *, every: float, threads: int = 1) -> None:
        self._name, self._step, self._every, self._threads = name, step, every, threads
        self._due = threading.Event()
        self._stopped = False

    def start(self) -> None:
        for _ in range(self._threads):
            threading.Thread(target=self._repeat, name=self._name, daemon=True).start()

    def wake(self) -> None:
        self._due.set()

    def stop(self) -> None:
        self._stopped = True
        self._due.set()

    def _repeat(self) -> None:
        last_error = ""
        while not self._stopped:
            self._due.clear()
            try:
                if self._step():
                    continue
                last_error = ""
            except UnavailableError as error:
                if last_error != (last_error := str(error)):
                    log.warning("%s waits: %s", self._name, error)
            except Exception:
                if not self._stopped:
                    log.exception("%s failed", self._name)
            self._due.wait(self._every)
