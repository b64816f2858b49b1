"""Rows, loops and pairs come out of a program's steps, and a damaged file gets a clear error."""

import json
import random
import struct
import zlib

import pytest

from tests.recording.support import POOL, dispatch, fill, rows_of, written
from vkfarm.errors import InputError
from vkfarm.recording import file as file_format
from vkfarm.recording.changes import describe_changes
from vkfarm.recording.file import RecordingFile
from vkfarm.recording.pairing import benchmarks_of, located_rows, pair_rows

PREPARE, PRODUCT, REDUCE = dispatch("prepare", 1), dispatch("product", 2, 512), dispatch("reduce", 3, 1024)


def loop_of(row):
    return [row.steps[entry.step] for entry in row.loop]


def benchmarks(tmp_path, base, head, **how):
    sides = [
        located_rows(written(tmp_path / name, rows_of(steps, **how))) for name, steps in (("a", base), ("b", head))
    ]
    [pair] = pair_rows(*sides)
    return benchmarks_of(pair)


@pytest.mark.parametrize("turns", [1, 7])
def test_the_loop_is_what_the_program_repeats_and_not_what_prepares_it(turns):
    warm_up = [fill(), PREPARE, PRODUCT, REDUCE]
    [row] = rows_of(warm_up + [fill(), PREPARE, *[PRODUCT, REDUCE] * 5] * turns)
    assert (loop_of(row), row.repeats, row.chained) == ([PRODUCT, REDUCE], 1 + 5 * turns, True)
    assert dict(zip(row.steps, row.counts, strict=True))[PREPARE] == 1 + turns


def test_a_model_folds_into_one_token_with_each_distinct_dispatch_counted():
    layers = [step for layer in range(6) for step in (dispatch("product", 10 + layer, 512), REDUCE)]
    [row] = rows_of([PREPARE, *layers] * 4)
    assert (len(row.loop), row.repeats, row.counts, row.chained) == (13, 4, (4, 24, 24), False)


def test_any_loop_is_found_among_set_up_and_read_back():
    rng = random.Random(14)
    for _ in range(50):
        body = [dispatch(groups=groups) for groups in rng.sample(range(1, 50), rng.randint(1, 12))]
        before, after = ([dispatch(groups=first + n) for n in range(rng.randint(0, 2))] for first in (100, 200))
        [row] = rows_of(before + body * (repeats := rng.randint(2, 30)) + after)
        assert (loop_of(row), row.repeats) == (body, repeats)


def test_a_program_that_makes_its_buffers_anew_still_has_a_loop():
    [row] = rows_of([step for turn in range(5) for step in (dispatch("a", 10 + turn), dispatch("b", 20 + turn))])
    assert ([step.pipeline.module for step in loop_of(row)], row.repeats) == (["a", "b"], 5)


def test_rows_take_the_work_since_the_row_before_whatever_else_is_printed():
    output = (
        "Backend 1/1: Vulkan0\n"
        "  ADD(n=1):   8 runs - 1.00 us/run - 4 kB/run\n"
        "  SUB(n=1): not supported\n"
        "  MUL(n=1):   8 runs - 2.00 us/run - 4 kB/run\n"
    )
    rows = rows_of([PREPARE], [PRODUCT] * 2, [PREPARE], [REDUCE] * 3, output=output)
    assert [(row.name, loop_of(row)) for row in rows] == [
        ("ADD(n=1)", [PRODUCT]),
        ("SUB(n=1)", []),
        ("MUL(n=1)", [REDUCE]),
    ]


def test_work_is_equal_wherever_its_buffers_lie_and_however_often_it_is_repeated(tmp_path):
    [row] = benchmarks(tmp_path, [dispatch(memory=1)] * 3, [dispatch(memory=2)] * 9)
    assert row.is_unchanged and row.note == "this is one of 3 repeats in base, and of 9 in head"


def test_the_change_is_named(tmp_path):
    base, head = dispatch(constants=((1, "80000000"),)), dispatch(constants=((1, "20000000"),), groups=4)
    [row] = benchmarks(tmp_path, [base] * 2, [head, REDUCE] * 2)
    assert describe_changes(row.base, row.head) == "changed: dispatches 1 → 2, constant 1 128 → 32, grid 1×1×1 → 4×1×1"


def test_many_changed_modules_are_counted(tmp_path):
    base, head = (
        [dispatch(f"{side}{n}", n, groups=n + (side == "new" and n == 3)) for n in (1, 2, 3)] for side in ("old", "new")
    )
    [row] = benchmarks(tmp_path, base * 2, head * 2)
    assert describe_changes(row.base, row.head) == "changed: 3 modules, grid 3×1×1 → 4×1×1"


def test_a_change_outside_the_loop_is_a_benchmark_of_its_own(tmp_path):
    row, part = benchmarks(tmp_path, [PREPARE, *[PRODUCT] * 4], [dispatch("other", 1), *[PRODUCT] * 4])
    assert row.is_unchanged and not part.is_unchanged
    assert (part.part, part.base.dispatches) == ("pipeline 1/1x1x1", [PREPARE])


def test_an_unchanged_dispatch_is_listed_when_it_is_asked_for(tmp_path):
    rows = located_rows(written(tmp_path / "both", rows_of([PREPARE, *[PRODUCT] * 4])))
    [pair] = pair_rows(rows, rows)
    assert [found.part for found in benchmarks_of(pair)] == [""]
    assert [found.part for found in benchmarks_of(pair, ["pipeline 1/1x1x1"])] == ["", "pipeline 1/1x1x1"]


def test_without_rows_dispatches_pair_by_label_and_size_and_their_counts_make_the_total(tmp_path):
    base = [dispatch("a", label="norm"), dispatch("b", size=64), dispatch("c", size=128), REDUCE]
    head = [dispatch("x", size=32, label="norm"), dispatch("fused", size=192), REDUCE, REDUCE]
    found = {item.part: item for item in benchmarks(tmp_path, base, head, output="")}
    modules = {name: [step.pipeline.module for step in item.base.dispatches] for name, item in found.items()}
    assert modules == {
        "total": ["a", "b", "c", "reduce"],
        "norm/1x1x1": ["a"],
        "pipeline 2/1x1x1": ["b", "c"],
        "pipeline 3/1x1x1": ["reduce"],
    }
    assert found["pipeline 3/1x1x1"].is_unchanged and len(found["total"].head.order) == 4


@pytest.fixture
def whole(tmp_path):
    return written(tmp_path / "whole", rows_of([PRODUCT] * 2))


def with_index(whole, edit):
    content = whole.path.read_bytes()
    (start,) = struct.unpack("<Q", content[-24:-16])
    edit(index := json.loads(zlib.decompress(content[start:-24])))
    return content[:start] + zlib.compress(json.dumps(index).encode()) + content[-24:]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: b"", "is empty"),
        (lambda whole: b"#version 450\n" * 9, "is not a recording"),
        (lambda whole: whole.path.read_bytes().replace(b"recording\x03", b"recording\x07", 1), "has version 7"),
        (lambda whole: with_index(whole, lambda index: index["modules"]["product"].update(offset=9999)), "not hold"),
        (lambda whole: with_index(whole, lambda index: index["modules"]["product"].update(size=9999)), "repeat at"),
        (lambda whole: with_index(whole, lambda index: index["rows"][0].update(loop=[{"step": 5}])), "do not fit"),
        (lambda whole: with_index(whole, lambda index: index.update(modules={})), "module or a device that is not"),
        (lambda whole: with_index(whole, lambda index: index["rows"][0].update(loop=[])), "nothing to replay"),
        (lambda whole: with_index(whole, lambda index: index["rows"].extend(index["rows"])), "have one name"),
        (lambda whole: with_index(whole, lambda index: index.update(rows=[])), "rows: .* at least 1"),
    ],
)
def test_a_damaged_file_says_what_is_wrong(whole, tmp_path, damage, message):
    (tmp_path / "damaged").write_bytes(damage(whole))
    with pytest.raises(InputError, match=message):
        RecordingFile.open(tmp_path / "damaged")


def test_a_file_that_is_cut_anywhere_is_refused(whole, tmp_path):
    content = whole.path.read_bytes()
    assert RecordingFile.open(whole.path).recording == whole.recording
    for length in range(1, len(content), 7):
        (tmp_path / "cut").write_bytes(content[:length])
        with pytest.raises(InputError, match="is cut short"):
            RecordingFile.open(tmp_path / "cut")


def test_too_large_an_index_and_another_device_are_refused(whole, monkeypatch):
    with pytest.raises(InputError, match=r"was recorded on A made-up device .* Record it again"):
        whole.require_pool(POOL.model_copy(update={"driver": "none 2.0"}))
    monkeypatch.setattr(file_format, "MAX_INDEX_BYTES", 100)
    with pytest.raises(InputError, match="is too large"):
        RecordingFile.open(whole.path)


def test_a_run_without_work_keeps_its_rows():
    [row] = rows_of(output="  SUB(n=1): not supported\n")
    assert (row.name, row.steps) == ("SUB(n=1)", ())


@pytest.mark.parametrize(
    ("grids", "unchained", "expected"), [((1, 1, 1, 1), False, 1), ((1, 2, 3, 4), False, 5), ((1, 1, 1, 1), True, 5)]
)
def test_a_loops_dispatches_get_verdicts_if_they_are_of_several_kinds_or_unchained(
    tmp_path, grids, unchained, expected
):
    def loop(module):
        steps = (dispatch(module, groups=groups) for groups in grids)
        steps = [step.model_copy(update={"push": f"0{token}"}) for token, step in enumerate(steps)]
        again = steps[0].model_copy(update={"uses": dispatch(memory=2).uses})
        return [*steps, *[again] * unchained] * 3

    assert len(benchmarks(tmp_path, loop("old"), loop("new"))) == expected


def test_a_loop_that_ends_in_the_middle_of_a_repeat_starts_where_the_program_did():
    rng = random.Random(15)
    for _ in range(50):
        body = [dispatch(groups=groups) for groups in range(1, rng.randint(3, 9))]
        [row] = rows_of(body * rng.randint(3, 9) + body[: rng.randrange(len(body))])
        assert loop_of(row) == body


def test_a_loop_keeps_its_order_although_its_first_repeat_has_one_more_step():
    first = dispatch("first", 4)
    [row] = rows_of([first, PREPARE, PRODUCT, REDUCE] + [first, PRODUCT, REDUCE] * 5)
    assert loop_of(row) == [first, PRODUCT, REDUCE]
