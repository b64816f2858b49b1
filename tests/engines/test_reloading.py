"""These tests cover what the `vulkan` engine keeps from one load to the next, under the validation layer."""

from contextlib import ExitStack, closing

import numpy as np
import pytest

from tests.engines.work import MODULES, held, step, work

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


@pytest.mark.parametrize(("shared", "distinct"), [(True, 1), (False, 2)])
def test_plans_that_share_places_are_each_timed_through_one_command_buffer(vulkan, monkeypatch, shared, distinct):
    from vkfarm_worker.engines.vulkan.logical_device import LogicalDevice

    elapsed, timed = LogicalDevice.elapsed, set()
    monkeypatch.setattr(LogicalDevice, "elapsed", lambda device, found: timed.add(found) or elapsed(device, found))
    vulkan.share_places(shared)
    with ExitStack() as owner:
        owner.callback(vulkan.share_places, False)
        sides = [owner.enter_context(reading_the_end(np.full(4, start, "u4")).on(vulkan)) for start in (3, 5)]
        assert all(sides[side].time(repeats) > 0 for side, repeats in ((0, 2), (1, 3), (1, 3), (0, 2)))
        assert [side.read(["x"])["x"][-1] for side in sides] == [3 << 4, 5 << 6]
    assert len(timed) == distinct


def test_a_plan_starts_from_its_own_contents_in_the_tensors_that_another_left(kp):
    kp.share_places(True)
    tensors = []
    for start in (3, 5):
        with reading_the_end(np.full(4, start, "u4")).on(kp) as loaded:
            assert loaded.outputs()["y"][0] == start
            tensors.append(loaded._tensors["x"])
    kp.share_places(False)
    assert tensors[0] is tensors[1] and not tensors[0].is_init()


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


def sharing_the_input(**changes):
    x = np.full(4, 3, "u4")
    buffers = [held("x", x, kind="shared"), held("y", np.zeros(1, "u4"), "output")]
    return work(buffers, step(DOUBLING, "x", "y"), **changes)


@pytest.mark.parametrize(
    ("changes", "expected"), [({}, [3, 6, 12, 24]), ({"features": ("robustBufferAccess",)}, [3, 3, 3, 3])]
)
def test_a_shared_buffer_lasts_from_load_to_load_unless_the_plans_need_devices_of_their_own(vulkan, changes, expected):
    reading_the_end(np.ones(4, "u4")).outputs(vulkan)
    jobs, seen = [sharing_the_input(), sharing_the_input(**changes)], []
    for job in jobs * 2:
        with closing(vulkan.load(job.plan, MODULES, job.contents, [job.plan for job in jobs])) as loaded:
            seen.append(loaded.outputs()["y"][0])
    assert seen == expected


def test_a_shared_buffer_outlasts_other_plans_while_it_is_in_use_and_no_longer(vulkan, allocations):
    other = reading_the_end(np.ones(4, "u4"))
    with sharing_the_input().on(vulkan) as loaded:
        other.outputs(vulkan)
        assert loaded.outputs()["y"][0] == 3
    other.outputs(vulkan)
    assert allocations and not any(allocations)


def test_a_plan_does_not_inherit_what_an_earlier_one_left_in_an_equal_shared_buffer(vulkan):
    reading_the_end(np.ones(4, "u4")).outputs(vulkan)
    jobs = [sharing_the_input(), sharing_the_input(values={"row": 2})]
    assert [job.outputs(vulkan)["y"][0] for job in jobs] == [3, 3]
