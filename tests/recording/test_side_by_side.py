"""Untimed work shares a device, and what fails in company gets a turn alone."""

import threading
from functools import partial

import pytest

from tests.recording.support import dispatch, printing, rows_of
from vkfarm.formats import Row
from vkfarm.recording.model import RecordedRow
from vkfarm_worker.processes.background import Background
from vkfarm_worker.processes.side_by_side import side_by_side
from vkfarm_worker.processes.turns import CrowdedError
from vkfarm_worker.runners.harness.recording import merged_rows


def test_tasks_run_together_and_a_crowded_one_runs_again_alone():
    together, ended = threading.Barrier(3, timeout=30), []

    def task(number, turn):
        if not turn.is_alone:
            together.wait()
            if number == 0:
                raise CrowdedError
        ended.append(number)
        return number, turn.is_alone

    results = side_by_side([partial(task, number) for number in range(3)], 8, lambda _: None, Background())
    assert results == [(0, True), (1, False), (2, False)] and ended[-1] == 0


def test_a_cancellation_stops_the_running_tasks_and_starts_no_more():
    started, stopped = threading.Semaphore(0), []

    def task(turn):
        started.release()
        stopped.append(turn.stop.wait(30))

    def cancel(_):
        assert started.acquire(timeout=30) and started.acquire(timeout=30)
        raise InterruptedError

    with pytest.raises(InterruptedError):
        side_by_side([task] * 9, 2, cancel, Background())
    assert stopped == [True, True]


def test_a_task_is_not_alone_beside_the_background_and_its_second_turn_waits_for_that():
    crowded, ended = threading.Event(), []

    def long_task(turn):
        assert crowded.wait(30)
        ended.append("background")

    def task(turn):
        if not turn.is_alone:
            crowded.set()
            raise CrowdedError
        return list(ended)

    with Background() as background:
        background.start(long_task, lambda: None)
        assert side_by_side([task], 1, lambda _: None, background) == [["background"]]
        background.finish()


def test_a_crowded_background_task_runs_again_alone_and_its_error_is_raised_once():
    def task(turn):
        raise LookupError if turn.is_alone else CrowdedError

    with Background() as background:
        background.start(task, lambda: None)
        with pytest.raises(LookupError):
            background.finish()
        background.finish()


def test_a_cancellation_while_the_background_is_awaited_stops_its_task():
    stopped = []

    def cancel():
        raise InterruptedError

    with pytest.raises(InterruptedError), Background() as background:
        background.start(lambda turn: stopped.append(turn.stop.wait(30)), cancel)
        background.finish()
    assert stopped == [True]


def test_a_row_comes_from_the_process_that_ran_it():
    first, second = rows_of([dispatch("a")], [dispatch("b")])

    def printed(name, state):
        return RecordedRow(printed=Row(name=name, state=state))

    nowhere, failed = printed("row2", "unsupported"), printed("row3", "failed")
    shards = [
        [first, printed("row1", "unsupported"), nowhere, printed("row3", "skipped")],
        [printed("row0", "unsupported"), second, nowhere, failed],
    ]
    assert merged_rows(shards) == merged_rows(shards[::-1]) == [first, second, nowhere, failed]


@pytest.mark.parametrize("output", ["", printing("row")])
def test_no_shards_work_hides_behind_anothers_of_the_same_name(output):
    first, second = (rows_of([dispatch(module)], output=output) for module in "ab")
    assert merged_rows([first, first]) == first
    assert "do different work" in merged_rows([first, second])[0].fault
