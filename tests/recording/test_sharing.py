"""Sides that give the same outputs are timed on the same buffers, and equal replays are timed once."""

import pytest

from tests.recording.support import dispatch, rows_of, written
from vkfarm.recording.crossing import crossings
from vkfarm.recording.model import Blob, ResourceUse, SavedRange, StoredPiece
from vkfarm.recording.pairing import benchmarks_of, located_rows, pair_rows


def contents(size, offset):
    return Blob(pieces=(StoredPiece(offset=offset, size=size, stored=size),))


def step(module, *ranges, at=100):
    """Each range is a memory, an offset, a size, and whether it is written. `at` locates their contents."""
    uses, saved = [], []
    for index, (memory, offset, size, is_written) in enumerate(ranges):
        uses.append(ResourceUse(role="storage_buffer", binding=index, memory=memory, offset=offset, size=size))
        after = contents(size, 0) if is_written else None
        saved.append(SavedRange(use=index, before=contents(size, at + index), after=after))
    return dispatch(module).model_copy(update={"uses": tuple(uses), "saved": tuple(saved)})


def rows(tmp_path, base, head):
    sides = (("base", base), ("head", head))
    files = [written(tmp_path / name, rows_of(*(loop * 3 for loop in loops))) for name, loops in sides]
    return [benchmarks_of(pair)[0] for pair in pair_rows(*map(located_rows, files))]


def two_passes(name, first_memory=1):
    source, scratch, result = ((first_memory + number) % 3 for number in range(3))
    return [
        step(f"{name} 1", (source, 0, 256, False), (scratch, 0, 512, True)),
        step(f"{name} 2", (scratch, 0, 512, False), (result, 0, 1024, True)),
    ]


@pytest.mark.parametrize(("keeps_state", "sizes"), [(False, [256, 1024]), (True, [256])])
def test_the_sides_share_inputs_and_outputs_but_not_their_scratch_or_their_state(tmp_path, keeps_state, sizes):
    [row] = rows(tmp_path, [two_passes("old")], [two_passes("new", first_memory=2)])
    plans = next(crossings(row.base, row.head)).plans(keeps_state=keeps_state, restored=False)
    base, head = ({buffer for buffer in plan.buffers if buffer.kind == "shared"} for plan in plans)
    assert base == head and sorted(buffer.size for buffer in head) == sizes
    assert plans[0].passes[0].bindings[0] == plans[1].passes[0].bindings[0]


def test_two_inputs_with_equal_contents_stay_two_buffers_and_each_gets_its_own_twins(tmp_path):
    ranges = (1, 0, 256, False), (2, 0, 256, False), (3, 0, 512, True)
    old, new = step("old", *ranges), step("new", *ranges)
    alike = tuple(saved.model_copy(update={"before": contents(256, 7)}) for saved in new.saved[:2])
    [row] = rows(tmp_path, [[old]], [[new.model_copy(update={"saved": (*alike, new.saved[2])})]])
    _, head = next(crossings(row.base, row.head)).plans(keeps_state=False, restored=False)
    assert [(buffer.kind, buffer.stored[0].source.offset) for buffer in head.buffers] == [
        ("shared", offset) for offset in (100, 101, 102)
    ]


def test_a_range_that_runs_on_over_an_earlier_one_is_tried_with_bases_contents_and_then_its_own(tmp_path):
    def side(name):
        return [
            step(f"{name} 1", (1, 512, 256, False), (2, 0, 64, True)),
            step(f"{name} 2", (1, 0, 768, False), (2, 0, 64, False), (3, 0, 128, True)),
        ]

    [row] = rows(tmp_path, [side("old")], [side("new")])
    plans = [crossing.replay.plan() for crossing in crossings(row.base, row.head)]
    sources = [{extent.source.path[-4:] for buffer in plan.buffers for extent in buffer.stored} for plan in plans]
    assert sources == [{"base"}, {"base", "head"}, {"head"}]


def test_rows_are_one_replay_only_if_their_work_and_their_contents_are_equal(tmp_path):
    def side(name):
        shapes = [(1, 256, 100), (2, 256, 100), (3, 256, 200), (4, 512, 100)]
        return [[step(name, (memory, 0, size, True), at=at)] for memory, size, at in shapes]

    identities = [row.identity for row in rows(tmp_path, side("old"), side("new"))]
    assert [identities.index(identity) for identity in identities] == [0, 0, 2, 3]
