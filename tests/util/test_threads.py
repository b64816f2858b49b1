import threading
import time

import numpy as np
import pytest

from vkfarm.util import threads
from vkfarm.util.threads import spread


@pytest.fixture(autouse=True)
def _three_idle_threads(monkeypatch):
    monkeypatch.setattr(threads, "_idle", threading.Semaphore(3))


def test_nested_calls_keep_their_order():
    def leaves(span):
        halves = span[: len(span) // 2], span[len(span) // 2 :]
        return list(span) if len(span) == 1 else [leaf for half in spread(leaves, halves) for leaf in half]

    assert leaves(range(300)) == list(range(300))


def test_items_run_side_by_side_with_the_callers_errstate():
    together = threading.Barrier(4, timeout=60)
    with np.errstate(divide="raise"):
        found = spread(lambda _: (together.wait(), np.geterr()["divide"])[1], range(4))
    assert found == ["raise"] * 4


@pytest.mark.parametrize("failing", range(4))
def test_an_error_is_raised_once_nothing_runs(failing):
    together, running = threading.Barrier(4, timeout=60), set()

    def work(item):
        together.wait()
        if item == failing:
            raise LookupError(item)
        running.add(item)
        time.sleep(0.01)
        running.remove(item)

    with pytest.raises(LookupError):
        spread(work, range(4))
    assert not running
