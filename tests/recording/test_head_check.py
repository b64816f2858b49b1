"""A wrong head does not pass because one repeat on the first contents gives base's outputs, and a right one passes."""

import sys
from contextlib import closing

import pytest

from tests.recording.support import PROGRAMS
from vkfarm.recording.pairing import benchmarks_of, located_rows, pair_rows
from vkfarm_worker.runners.replay.head_check import check_head
from vkfarm_worker.runners.replay.verification import Verifier
from vkfarm_worker.runners.shader.parent.process import ChildSupervisor


@pytest.fixture(scope="module")
def rows(record):
    return benchmarks(record([sys.executable, PROGRAMS / "data_flow_app.py", side]) for side in ("base", "head"))


def benchmarks(files):
    return {pair.names[0]: benchmarks_of(pair)[0] for pair in pair_rows(*map(located_rows, files))}


def judged(verifier, benchmark, by_program=False):
    sides = (verifier.verify(side, is_loop=True) for side in benchmark.sides)
    found = check_head(verifier, benchmark, *sides, by_program=by_program)
    return "wrong" if found.is_wrong else found.gap.message if found.gap else "right"


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("rebound", "passes other data"),
        ("uncleared", "passes other data"),
        ("early", "passes other data"),
        ("swapping", "wrong"),
        ("real_start", "wrong"),
        ("momentum", "not when it is repeated"),
        ("consumed", "leaves other values"),
    ],
)
def test_a_wrong_head_does_not_pass_unless_the_program_has_checked_it(rows, verifier, row, expected):
    assert not rows[row].is_unchanged and expected in judged(verifier, rows[row])
    assert judged(verifier, rows[row], by_program=True) == "right"


@pytest.mark.parametrize("row", ["right_momentum", "right_consumed", "right_layout"])
def test_a_right_rewrite_passes(rows, verifier, row):
    assert not rows[row].is_unchanged and judged(verifier, rows[row]) == "right"


def test_another_layout_is_not_wrong_where_a_loop_seems_to_start_with_its_last_step(rows, verifier):
    assert "could not be checked" in judged(verifier, rows["warmed_layout"])


def test_a_write_past_the_end_of_a_binding_does_not_pass(record, swiftshader, tmp_path):
    """Lavapipe would drop the write."""
    (tmp_path / "device").write_text(swiftshader.model_copy(update={"index": 0}).model_dump_json())
    command = [sys.executable, "-m", "tests.recording.programs.overwriting_app", tmp_path / "device"]
    base, head = (record([*command, side], swiftshader) for side in ("base", "head"))
    with closing(ChildSupervisor(swiftshader)) as children:
        assert "beyond the end" in judged(Verifier(children), benchmarks([base, head])["row"])
        assert judged(Verifier(children), benchmarks([head, base])["row"]) == "right"
