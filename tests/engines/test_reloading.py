"""These tests cover what the `vulkan` engine keeps from one load to the next, under the validation layer."""

from contextlib import ExitStack

import numpy as np
import pytest

from tests.engines.work import held, step, work

DOUBLING = """
layout(local_size_x = 1) in;
layout(binding = 0) buffer X { uint x[]; };
layout(binding = 1) buffer Y { uint y; };
void main() { y = x[x.length() - 1]; x[x.length() - 1] *= 2; }"""


def reading_the_end(x):
    return work([held("x", x), held("y", np.zeros(1, "u4"), "output")], step(DOUBLING, "x", "y"))


@pytest.fixture
def allocations(vulkan, monkeypatch):
    """Yield a list with an entry for each allocation, which is True until it is freed."""
    from vkfarm_worker.engines.vulkan.logical_device import LogicalDevice

    reading_the_end(np.ones(4, "u4")).outputs(vulkan)
    allocate, made = LogicalDevice.allocate, []

    def noted(context, size, memory_type, owner, **options):
        owner.callback(made.__setitem__, len(made), False)
        made.append(True)
        return allocate(context, size, memory_type, owner, **options)

    monkeypatch.setattr(LogicalDevice, "allocate", noted)
    return made


@pytest.mark.parametrize(("lengths", "expected"), [((4, 4), 2), ((4, 4096), 4)], ids=["alike", "unlike"])
def test_plans_of_one_size_swap_their_memory_until_recycling_ends(vulkan, allocations, lengths, expected):
    jobs = [reading_the_end(np.full(length, 7 + side, "u4")) for side, length in enumerate(lengths)]
    vulkan.share_places(True)
    for order in ((0, 1), (1, 0)):
        with ExitStack() as owner:
            loaded = {side: owner.enter_context(jobs[side].on(vulkan)) for side in order}
            assert [loaded[side].outputs()["y"][0] for side in (0, 1)] == [7, 8]
    vulkan.share_places(False)
    assert allocations == [False] * expected


def test_a_constant_input_stays_on_a_card_for_as_long_as_its_array_lives(vulkan, allocations, monkeypatch):
    monkeypatch.setattr(vulkan._physical, "software", False)
    for value in (3, 5):
        x = np.full(1 << 18, value, "u4")
        x.flags.writeable = False
        assert [reading_the_end(x.reshape(512, -1)).outputs(vulkan)["y"][0] for _ in range(4)] == [value] * 4
        assert sum(allocations) == 1
        del x
        assert not any(allocations)


def test_an_input_that_may_change_is_uploaded_each_time(vulkan, monkeypatch):
    monkeypatch.setattr(vulkan._physical, "software", False)
    job = reading_the_end(x := np.zeros(1 << 18, "u4"))
    for value in range(4):
        x[-1] = value
        assert job.outputs(vulkan)["y"][0] == value
