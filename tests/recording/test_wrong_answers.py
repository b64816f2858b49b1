"""A head that does other work than base, or gives other numbers, does not pass for base."""

import struct

import numpy as np
import pytest

from tests.recording.support import POOL, copy, dispatch, fill, printing, rows_of, written
from vkfarm.errors import InputError
from vkfarm.model.result import Result, Verdict
from vkfarm.model.run import ExitStatus, Selection
from vkfarm.recording.counts import unlike_loops
from vkfarm.recording.data_flow import describe_transfers
from vkfarm.recording.file import RecordingFile
from vkfarm.recording.pairing import benchmarks_of, located_rows, pair_rows
from vkfarm.recording.rows import Submission, Trace, recorded_rows
from vkfarm.report.policy import exit_status
from vkfarm.spirv.binary import Declarations, Op
from vkfarm_cli.local import recording
from vkfarm_worker.runners.replay.replayer import Replayer
from vkfarm_worker.runners.replay.verification import TOLERANCE
from vkfarm_worker.runners.shader.child.reproduction import relative_error

A, B, C = dispatch("a", 1), dispatch("b", 2, 512), dispatch("c", 3, 1024)
RANGE, CLEARED, COPIED = "a range of 256 bytes gets", "64 bytes filled before its use", "64 bytes copied from range"


def timed(us):
    return f'{{"timings": [{{"name": "row", "us": {us}}}]}}\n'


@pytest.mark.parametrize(
    ("base", "head", "head_us", "status"),
    [
        ([A] * 4, [A] * 8, 20, ExitStatus.INCOMPLETE),
        ([A] * 4, [A] * 8, 5, ExitStatus.PASSED),
        ([A] * 9 + [B], [A] * 9 + [B] * 3, 10, ExitStatus.INCOMPLETE),
        ([A] * 9 + [B], [A] * 9, 10, ExitStatus.INCOMPLETE),
        ([A] * 9 + [B], [A] * 9 + [B], 20, ExitStatus.PASSED),
    ],
)
def test_an_equal_loop_passes_only_if_it_stands_for_the_row(
    tmp_path, monkeypatch, lavapipe, base, head, head_us, status
):
    monkeypatch.setattr(recording, "_device_for", lambda *_: lavapipe.model_copy(update={"pool": POOL}))
    old = written(tmp_path / "base", rows_of(base, output=timed(10)))
    new = written(tmp_path / "head", rows_of(head, output=timed(head_us)))
    assert exit_status(recording.replay_files(old, new, Selection())) is status


def test_a_doubled_dispatch_does_not_shrink_the_loop_unseen():
    [base], [head], [hoisted] = rows_of([A, B] * 6), rows_of([A, A, B] * 6), rows_of([B] + [A] * 6)
    assert "leaves out a dispatch" in unlike_loops(base, head) and not unlike_loops(base, hoisted)


def test_equal_dispatches_that_interleave_otherwise_are_not_timed_as_a_longer_loop():
    steps = [dispatch(groups=groups) for groups in range(1, 9)]
    [base], [head] = rows_of(steps * 4), rows_of((steps + steps[3::-1] + steps[:3:-1]) * 2)
    assert len(base.loop) < len(head.loop) and "unlike loops" in unlike_loops(base, head)


def test_an_odd_and_an_even_number_of_swaps_are_not_timed_as_one_pass_against_two():
    there, back = dispatch(memory=1), dispatch(memory=2)
    [three], [four], [many] = (rows_of(([there, back] * 9)[:passes]) for passes in (3, 4, 17))
    assert "4 passes, 2 to a repeat, and base 3, 1 to" in unlike_loops(three, four) and not unlike_loops(four, many)


def test_a_barrier_between_repeats_is_not_taken_for_equal_work():
    def row(barrier):
        [found] = recorded_rows(Trace([A, B], [Submission(0, np.array([barrier, 3] * 4), 1)]), printing("row"))
        return found

    assert "only head has a barrier" in unlike_loops(row(0), row(1)) and not unlike_loops(row(0), row(0))


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        ([fill(1), A, A], [A, A], (f"{RANGE} no transfer and in base {CLEARED}",)),
        ([fill(1), A, A], [A, A, fill(1)], (f"{RANGE} 64 bytes filled after its use and in base {CLEARED}",)),
        ([fill(1), A, A], [fill(1, 16), A, A], (f"{RANGE} 16 bytes filled before its use and in base {CLEARED}",)),
        ([fill(9), A, A], [A, A], ()),
        ([fill(1), fill(2, 16), A, B] * 3, [fill(2, 16), fill(1), A, B] * 3, ()),
        ([B, A, A, copy(2, 1)], [B, A, A], (f"{RANGE} no transfer and in base {COPIED} 1",)),
        ([copy(2, 1), A, A, B], [A, A, B], (f"{RANGE} no transfer and in base {COPIED} 2",)),
        ([copy(2, 1, buffer=7), A, A, B], [A, A, B], ()),
        ([B, C, A, A, copy(2, 1)], [B, C, A, A, copy(3, 1)], (f"{RANGE} {COPIED} 2 and in base {COPIED} 1",)),
        ([B, A, A, A, copy(2, 1)], [B, A, A], ()),
        ([A, A, copy(1, 9)], [A, A], ()),
        ([copy(9, 1), A, A], [A, A], ()),
        ([A, A, B], [B, A, A], ("the order of the dispatches outside the loop",)),
        ([A, B] * 5 + [A, C], [A, C] + [A, B] * 5, ("the order of the dispatches outside the loop",)),
        ([A, B] * 2, [A, dispatch("b", 1, 512)] * 2, ("the buffers that its steps share",)),
        ([A, B] * 2, [dispatch("a", 8), dispatch("b", 7, 512)] * 2, ()),
        ([A, B], [A, dispatch("b", 1, 512)], ("the buffers that its steps share",)),
        ([dispatch(memory=1), dispatch(memory=2), dispatch(memory=3)], [fill(4), *[dispatch(memory=4)] * 3], ()),
    ],
)
def test_equal_work_on_other_data_is_a_change(tmp_path, base, head, expected):
    files = written(tmp_path / "base", rows_of(base)), written(tmp_path / "head", rows_of(head))
    [pair] = pair_rows(*map(located_rows, files))
    row = benchmarks_of(pair)[0]
    assert (row.rearranged, row.is_unchanged) == (expected, not expected)


def test_a_clear_of_another_buffer_of_the_same_size_is_a_change():
    [base], [head] = (rows_of([fill(memory), *[A, dispatch("b", 2)] * 3]) for memory in (1, 2))
    assert len(list(describe_transfers(base, head))) == 2


@pytest.mark.parametrize(("memory", "vouched"), [(4, True), (3, False)])
def test_the_checks_of_dispatches_vouch_for_a_loop_only_if_they_share_bases_buffers(tmp_path, memory, vouched):
    base, head = [A, B, C, dispatch("d", 4)], [dispatch("x", 1), B, C, dispatch("d", memory)]
    files = written(tmp_path / "base", rows_of(base * 3)), written(tmp_path / "head", rows_of(head * 3))
    [pair] = pair_rows(*map(located_rows, files))
    assert benchmarks_of(pair)[0].has_parts == vouched


def test_a_buffer_that_goes_takes_its_clear_with_it():
    [base], [fused] = rows_of([fill(1), fill(2), *[A, dispatch("b", 2)] * 3]), rows_of([fill(1), *[A] * 3])
    assert base.flow != fused.flow and not list(describe_transfers(base, fused))


def test_a_row_stands_for_its_namesakes_only_if_it_does_their_work():
    [repeated] = rows_of([A] * 3, [B] + [A] * 3, output=printing("row", "row"))
    [other] = rows_of([A] * 3, [B] * 3, output=printing("row", "row"))
    assert (repeated.steps, other.steps) == ((B, A), ()) and "do different work" in other.fault


def test_work_after_the_last_row_is_compared(tmp_path):
    sides = {"base": rows_of([A], [B], output=printing("row")), "head": rows_of([A], [C], output=printing("row"))}
    pairs = pair_rows(*(located_rows(written(tmp_path / name, rows)) for name, rows in sides.items()))
    assert [(found.row, found.is_unchanged) for pair in pairs for found in benchmarks_of(pair)] == [
        ("row", True),
        ("", False),
    ]


def test_a_wrong_output_outranks_a_changed_count():
    wrong = Result(benchmark="own/default/row", verdict=Verdict.WRONG)
    replayer = Replayer(None, 0.1, lambda row, _: f"own/default/{row}", None)
    assert replayer.withhold([wrong], {"row": "recounted"}) == [wrong] and not replayer.unreplayed


@pytest.mark.parametrize(
    ("base", "head", "vouched"),
    [
        ([A, B], [dispatch("x", 1), B], True),
        ([A, B], [B, A], False),
        ([A, B, C], [A, C], False),
        ([A, C], [A, B, C], False),
        ([A], [dispatch("x", 1)] * 9, False),
    ],
)
def test_the_checks_of_dispatches_vouch_for_the_total_only_in_bases_order(tmp_path, base, head, vouched):
    files = written(tmp_path / "base", rows_of(base, output="")), written(tmp_path / "head", rows_of(head, output=""))
    [pair] = pair_rows(*map(located_rows, files))
    total = benchmarks_of(pair)[0]
    assert (total.part, total.has_parts) == ("total", vouched)


@pytest.mark.parametrize(("expected", "got"), [(1.0, 0.0), (-np.inf, 0.0), (1.0, np.nan)])
def test_one_wrong_number_is_told_from_rounding(expected, got):
    rng = np.random.default_rng(3)
    truth = rng.normal(size=1 << 16).astype("f4")
    rounded = (truth + rng.normal(scale=0.02, size=truth.size)).astype("f4")
    assert relative_error(rounded.view("u1"), truth.view("u1"), "f32") < TOLERANCE
    truth[-1], rounded[-1] = expected, got
    assert relative_error(rounded.view("u1"), truth.view("u1"), "f32") > TOLERANCE


def test_a_damaged_module_never_reaches_the_driver(tmp_path):
    path = written(tmp_path / "file", rows_of([A])).path
    assert RecordingFile.open(path).module("a") == b"none"
    path.write_bytes(path.read_bytes().replace(b"none", b"nine", 1))
    with pytest.raises(InputError, match="is damaged: a module does not match"):
        RecordingFile.open(path)


def test_a_recording_replaces_no_other_kind_of_file(tmp_path):
    (script := tmp_path / "run.sh").write_text("#!/bin/sh\n")
    with pytest.raises(InputError, match="is not a recording, so it is kept"):
        written(script, rows_of([A]))
    assert list(tmp_path.iterdir()) == [script] and script.read_text() == "#!/bin/sh\n"


@pytest.mark.parametrize(
    "callback",
    [
        (Op.COOPERATIVE_MATRIX_REDUCE_NV, 90, 91, 92, 2, 30),
        (Op.COOPERATIVE_MATRIX_PER_ELEMENT_OP_NV, 90, 91, 92, 30),
        (Op.COOPERATIVE_MATRIX_LOAD_TENSOR_NV, 90, 91, 92, 93, 94, 0, 2, 30),
        (Op.COOPERATIVE_MATRIX_LOAD_TENSOR_NV, 90, 91, 92, 93, 94, 2, 2, 3, 95, 30),
    ],
)
def test_a_binding_that_only_a_callback_reads_is_used_by_its_entry_point_alone(callback):
    entries = [(Op.ENTRY_POINT, 5, 10, ord("a")), (Op.ENTRY_POINT, 5, 2, ord("b"))]
    bodies = {10: callback, 2: (Op.LOAD, 90, 96, 41), 30: (Op.LOAD, 90, 97, 40)}
    listed = [*entries, *(line for name, body in bodies.items() for line in ((Op.FUNCTION, 90, name, 0, 98), body))]
    words = [0x07230203, 0x10600, 0, 100, 0]
    words += [word for op, *operands in listed for word in ((len(operands) + 1) << 16 | op, *operands)]
    code = struct.pack(f"<{len(words)}I", *words)
    assert [Declarations(code, entry).used & {40, 41} for entry in "ab"] == [{40}, {41}]
