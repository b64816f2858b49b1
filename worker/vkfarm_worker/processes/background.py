"""This module runs one long untimed task beside other untimed work on a device."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Self

from vkfarm_worker.processes.turns import TICK_EVERY, CrowdedError, Turn

Task = Callable[[Turn], None]


class Background:
    """Whoever needs the device to itself calls `wait` or `finish` first. Leaving the block stops the task."""

    def __init__(self) -> None:
        self._stop = threading.Event()
        self._threads = ThreadPoolExecutor(1)
        self._started: tuple[Task, Future[None], Callable[[], None]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._threads.shutdown()

    @property
    def is_busy(self) -> bool:
        return self._started is not None and not self._started[1].done()

    def start(self, task: Task, tick: Callable[[], None]) -> None:
        """Start the task. `tick` is called while it is waited for, and may raise."""
        self._started = task, self._threads.submit(task, Turn(False, self._stop)), tick

    def wait(self) -> None:
        while self._started and self.is_busy:
            _, future, tick = self._started
            tick()
            wait([future], TICK_EVERY)

    def finish(self) -> None:
        """Wait for the task, and raise its error. If it was crowded, run it again in this thread, alone."""
        self.wait()
        if self._started:
            (task, future, _), self._started = self._started, None
            try:
                future.result()
            except CrowdedError:
                task(Turn(True, self._stop))
