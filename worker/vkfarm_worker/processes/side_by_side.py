"""This module runs untimed tasks on one device at once, and gives a task that fails in company a turn alone."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

import psutil
from pydantic import Field

from vkfarm.settings import Variables
from vkfarm.util.threads import CORES
from vkfarm.util.units import GIB
from vkfarm_worker.processes.background import Background
from vkfarm_worker.processes.turns import TICK_EVERY, CrowdedError, Turn

T = TypeVar("T")

_MOST_PROCESSES = 16
_MEMORY_FOR_EACH = 4 * GIB


class SharingSettings(Variables):
    untimed_processes: int | None = Field(default=None, ge=1, le=64)
    """This many processes record, or check replays, at once. By default, one for each core and 4 GiB, up to 16."""


def untimed_processes() -> int:
    """Return how many processes may do untimed work on one device at once."""
    memory = psutil.virtual_memory().total // _MEMORY_FOR_EACH
    return SharingSettings.read().untimed_processes or max(1, min(CORES, memory, _MOST_PROCESSES))


def side_by_side(
    tasks: Sequence[Callable[[Turn], T]], at_once: int, tick: Callable[[int], None], background: Background
) -> list[T]:
    """Return the tasks' results in order. `tick` is told how many are done, in this thread, and may raise."""
    results: dict[int, T] = {}

    def run(index: int, turn: Turn) -> None:
        try:
            if not turn.stop.is_set():
                results[index] = tasks[index](turn)
        except CrowdedError:
            assert not turn.is_alone

    for width in (min(at_once, len(tasks)), 1):
        turn = Turn(width <= 1 and not background.is_busy, threading.Event())
        threads = ThreadPoolExecutor(max(width, 1))
        try:
            waiting = {threads.submit(run, index, turn) for index in range(len(tasks)) if index not in results}
            while waiting:
                tick(len(results))
                done, waiting = wait(waiting, TICK_EVERY, FIRST_EXCEPTION)
                for future in done:
                    future.result()
        finally:
            turn.stop.set()
            threads.shutdown()
        if len(results) < len(tasks):
            background.wait()
    return [results[index] for index in range(len(tasks))]
