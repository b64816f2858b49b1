"""Threads that submit at once give the same rows however they interleave, unless their order could matter."""

import random

import numpy as np

from tests.recording.support import dispatch
from vkfarm.recording.rows import Submission, Trace, recorded_rows

ROW = '{"timings": [{"name": "row", "us": 1}]}\n'


def interleaved(threads, output, rng):
    """Each thread submits its steps six times, and gets a new id in every run."""
    steps, ids = [step for own in threads for step in own], rng.sample(range(100), len(threads))
    turns = rng.sample([*range(len(threads))] * 6, 6 * len(threads))
    submissions = [
        Submission(0, np.array([2 * steps.index(step) + 1 for step in threads[turn]]), ids[turn]) for turn in turns
    ]
    return repr(recorded_rows(Trace(steps, submissions), output))


def test_threads_with_buffers_of_their_own_always_give_the_same_rows():
    rng, threads = random.Random(2), [[dispatch("a", 1), dispatch("b", 1)], [dispatch("c", 2, 512)]]
    for output in (ROW, ""):
        assert len({interleaved(threads, output, rng) for _ in range(30)}) == 1


def test_threads_that_share_a_buffer_keep_the_order_in_which_they_ran():
    rng, threads = random.Random(2), [[dispatch("a", 1)], [dispatch("c", 1, 512)]]
    assert len({interleaved(threads, "", rng) for _ in range(30)}) == 2
