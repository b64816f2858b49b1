"""This module spreads work that releases the interpreter's lock, as NumPy's does, over the cores that are free."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import TypeVar

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
"""This process may run on so many cores."""
MOST_THREADS = 8
"""More would gain little, and each holds its own blocks in memory."""

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

_idle = threading.Semaphore(min(CORES, MOST_THREADS) - 1)
_pool = ThreadPoolExecutor(MOST_THREADS, "spread")


def spread(function: Callable[[ItemT], ResultT], items: Iterable[ItemT]) -> list[ResultT]:
    """Return the function's result for each item, in order. Nothing of it still runs afterwards, even on an error.

    The caller works too, and only idle threads join it, so that calls may nest.
    """
    waiting = enumerate(listed := list(items))
    results: dict[int, ResultT] = {}

    def work() -> None:
        try:
            for place, item in waiting:
                results[place] = function(item)
        finally:
            deque(waiting, maxlen=0)  # After an error, the other threads start nothing more.

    joined: list[Future[None]] = []
    while len(joined) < len(listed) - 1 and _idle.acquire(blocking=False):
        joined.append(_pool.submit(copy_context().run, work))  # The context holds NumPy's `errstate`.
        joined[-1].add_done_callback(lambda _: _idle.release())
    try:
        work()
    finally:
        wait(joined)
    for future in joined:
        future.result()
    return [results[place] for place in range(len(listed))]
