"""Background work: one step, repeated whenever there may be something to do."""

import logging
import threading
from collections.abc import Callable

from vkfarm.errors import UnavailableError

log = logging.getLogger(__name__)


class PeriodicTask:
    """`step` says whether it found work. All its state is in Postgres, so a step that dies is simply taken again."""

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
        complaint = ""
        while not self._stopped:
            self._due.clear()
            try:
                if self._step():
                    continue
                complaint = ""
            except UnavailableError as error:
                if complaint != (complaint := str(error)):
                    log.warning("%s waits: %s", self._name, error)
            except Exception:
                if not self._stopped:
                    log.exception("%s failed", self._name)
            self._due.wait(self._every)
