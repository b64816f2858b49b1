"""A wrong head does not pass because one repeat on the first contents gives base's outputs, and a right one passes."""

import sys
from contextlib import closing

import pytest

from tests.fixtures.glsl import spirv_of
from tests.recording.support import PROGRAMS
from vkfarm.recording.pairing import benchmarks_of, located_rows, pair_rows
from vkfarm.recording.reflection import reflect
from vkfarm_worker.engines.buffer_bytes import read_extent
from vkfarm_worker.runners.replay.head_check import check_head
from vkfarm_worker.runners.replay.stand_ins import stand_ins
from vkfarm_worker.runners.replay.verification import Verifier
from vkfarm_worker.runners.shader.parent.process import ChildSupervisor


@pytest.fixture(scope="module")
def files(record):
    return [record([sys.executable, PROGRAMS / "data_flow_app.py", side]) for side in ("base", "head")]


@pytest.fixture(scope="module")
def rows(files):
    return benchmarks(files)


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
        ("wave", "not where it holds other numbers"),
        ("warmed_on_zeros", "wrong"),
        ("warmed_aloud", "wrong"),
        ("converging", "wrong"),
        ("reordered", "have changed places"),
        ("other_bindings", "wrong"),
        ("masked_at_last", "wrong"),
        ("relaid", "only on its own inputs"),
        ("unrectified", "not where it holds other numbers"),
        ("uncopied", "passes other data"),
    ],
)
def test_a_wrong_head_does_not_pass_unless_the_program_has_checked_it(rows, verifier, row, expected):
    assert not rows[row].is_unchanged and expected in judged(verifier, rows[row])
    assert judged(verifier, rows[row], by_program=True) == "right"


@pytest.mark.parametrize("row", ["right_momentum", "right_consumed", "right_layout", "right_wave", "right_source"])
def test_a_right_rewrite_passes(rows, verifier, row):
    assert not rows[row].is_unchanged and judged(verifier, rows[row]) == "right"


def test_a_dispatch_that_vouches_for_a_long_loop_is_not_judged_on_zeros_alone(files, verifier):
    [pair] = (pair for pair in pair_rows(*map(located_rows, files)) if pair.names[0] == "fields")
    whole, part = benchmarks_of(pair)
    assert whole.has_parts and "not where it holds other numbers" in judged(verifier, part)


@pytest.mark.parametrize("row", ["warmed_on_zeros", "warmed_aloud"])
def test_every_dispatch_has_the_contents_of_the_loop_and_not_those_of_a_warm_up_on_zeros(rows, row):
    side = rows[row].head
    inputs = [read_extent(*side.file.extents(step.saved[0].before)).view("f4").tolist() for step in side.dispatches]
    assert inputs == [list(range(start, start + 256)) for start in (0, len(row))]


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ("vec4 v[];", ("f32", False)),
        ("float w[5000]; uint v[];", ("f32", True)),
        ("uint count; float v[];", ("u32", True)),
    ],
)
def test_a_buffer_that_also_holds_integers_is_known_so_that_it_keeps_its_zeros(members, expected):
    source = f"#version 450\nlayout(binding = 0) buffer B {{ {members} }}; void main() {{ v[0] += 1; }}"
    variable = reflect(spirv_of(source), "main").bindings[0, 0]
    assert (variable.scalar, variable.is_mixed) == expected


def test_only_floats_get_other_numbers_and_no_two_ranges_the_same():
    with stand_ins({(0, 0): ("f16", 1 << 20), (0, 1): ("f16", 1 << 20), (0, 2): ("u32", 64)}, signed=False) as others:
        first, second = (read_extent(extent).view("f2") for [extent] in others.values())
        assert first.size == 1 << 19 and 0.5 <= first.min() < first.max() <= 1.5 and (first != second).mean() > 0.9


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
