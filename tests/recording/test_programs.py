"""Real programs are recorded through the layer on lavapipe, and replayed."""

import json
import sys
import threading
from concurrent.futures import CancelledError
from contextlib import closing

import pytest
from typer.testing import CliRunner

from tests.recording.support import PROGRAMS, wgpu_app
from vkfarm.errors import InputError
from vkfarm.recording.file import RecordingFile
from vkfarm.recording.model import LoopEntry, SavedRange
from vkfarm.recording.pairing import benchmarks_of, located_rows, pair_rows
from vkfarm.recording.plans import Excerpt
from vkfarm_cli.local import recording
from vkfarm_cli.main import app
from vkfarm_worker.processes.turns import Turn
from vkfarm_worker.runners.replay.verification import UnfaithfulError, Verifier, Verifiers
from vkfarm_worker.runners.shader.parent.process import ChildSupervisor


@pytest.fixture(scope="module")
def usual(record):
    return record(wgpu_app())


@pytest.fixture
def replay(lavapipe, monkeypatch):
    monkeypatch.setattr(recording, "discover", lambda: [lavapipe])

    def run(*files, only="*", more=()):
        outcome = CliRunner().invoke(
            app,
            ["replay", *(str(file.path) for file in files), "--only", only, "--json", *more],
            catch_exceptions=False,
        )
        return outcome.exit_code, {result["benchmark"]: result for result in json.loads(outcome.stdout)["results"]}

    return run


def excerpts(file):
    found = (benchmark for pair in pair_rows([], located_rows(file)) for benchmark in benchmarks_of(pair))
    return {benchmark.part or benchmark.row: benchmark.head for benchmark in found}


def test_a_uniform_that_host_code_changed_makes_the_output_wrong(record, usual, replay):
    status, results = replay(usual, record(wgpu_app(scale=3.0)), only="scale")
    wrong = results["scale/default/n=4096"]
    assert (status, wrong["verdict"]) == (1, "wrong")
    assert "differs from base's by 50%" in wrong["detail"] and "uniform 1.0 at byte 0" in wrong["detail"]


def test_neither_a_small_error_of_the_same_shader_nor_an_untimed_dispatch_passes(record, usual, replay):
    status, results = replay(usual, record(wgpu_app(scale=2.04, set_up=True)), only="scale")
    assert status != 0 and {name: [gap["kind"] for gap in result["gaps"]] for name, result in results.items()} == {
        "scale/default/n=4096": ["unchecked"],
        "scale/default/n=4096 > shift/1x1x1": ["untimed_work"],
    }


def test_the_same_program_twice_is_unchanged_although_its_inputs_differ(record, usual, replay):
    again = record(wgpu_app())
    assert usual.recording.pieces != again.recording.pieces
    status, results = replay(usual, again)
    assert (status, [result["verdict"] for result in results.values()]) == (0, ["unchanged"] * 2)


def test_a_program_without_rows_gives_each_dispatch_with_its_count(record, verifier):
    file = record(wgpu_app(rows=False, indirect=True))
    found = excerpts(file)
    assert {"total", "scale/indirect", "shift/indirect"} <= found.keys()
    [row] = file.recording.rows
    assert [count for step, count in zip(row.steps, row.counts, strict=True) if step.label == "scale"] == [3]
    scale, shift = (verifier.verify(found[f"{name}/indirect"], is_loop=False) for name in ("scale", "shift"))
    assert (scale.exact, scale.needs_restoring, shift.exact, shift.needs_restoring) == (True, False, True, True)


def test_an_allocators_cycle_is_not_taken_for_the_programs_loop(record):
    [row] = record([sys.executable, PROGRAMS / "new_buffers_app.py"]).recording.rows
    assert (sum(row.steps[entry.step].is_dispatch for entry in row.loop), row.repeats, row.flow) == (1, 24, None)


def test_ncnn_replays_exactly(record, verifier):
    file = record([sys.executable, PROGRAMS / "ncnn_app.py"])
    [row] = file.recording.rows
    assert (row.name, row.repeats) == ("tiny", 4)
    assert len(excerpts(file)["tiny"].dispatches) >= 2
    assert verifier.verify(excerpts(file)["tiny"], is_loop=True).exact


def test_the_rest_of_vulkan_is_recorded_without_a_validation_error(record, lavapipe, validation, verifier, tmp_path):
    (tmp_path / "device").write_text(lavapipe.model_copy(update={"index": 0}).model_dump_json())
    command = [sys.executable, "-m", "tests.recording.programs.engine_app", tmp_path / "device"]
    file = record(command, validation.watch(lavapipe))
    found = excerpts(file)
    assert validation.messages() == ""
    everything = verifier.verify(found["everything"], is_loop=True)
    assert everything.exact and everything.excerpt.chained
    assert sum(saved.after is not None for saved in found["everything"].dispatches[0].saved) >= 3
    assert [step.regions for step in found["copy"].steps] == [((0, 0, 64), (128, 64, 64))]
    [threads] = [row for row in file.recording.rows if row.name == "threads"]
    assert {step.groups[0]: count for step, count in zip(threads.steps, threads.counts, strict=True) if step.saved} == {
        2: 20,
        3: 20,
    }
    assert found["secondary"].dispatches[0].saved[0].after and verifier.verify(found["secondary"], is_loop=True).exact
    with pytest.raises(UnfaithfulError, match="addresses that are not in its push constants"):
        verifier.verify(found["hidden"], is_loop=True)


def test_a_replay_that_misses_the_programs_output_is_not_trusted(usual, replay, tmp_path):
    after = next(saved.after for saved in usual.recording.rows[0].steps[0].saved if saved.after)
    content = bytearray(usual.path.read_bytes())
    content[after.pieces[0].offset + 5] ^= 1
    (tmp_path / "altered").write_bytes(content)
    status, results = replay(RecordingFile.open(tmp_path / "altered"))
    assert (
        "not measured: its replay differs from the program's output in 1 of"
        in results["scale/default/n=4096"]["detail"]
    )
    assert status == 3 and results["shift/default/n=1024"]["head_us"] > 0


@pytest.mark.parametrize(("last", "stored"), [(0, [4 * 17_000]), (1, [4 * 17_000, 96])])
def test_of_contents_that_repeat_only_the_start_and_what_differs_is_stored(record, verifier, last, stored):
    excerpt = excerpts(record(wgpu_app(count=1 << 17, period=1000, last=last)))["scale(n=131072)"]
    x, y = (saved for saved in excerpt.dispatches[0].saved if saved.before.size == 4 << 17)
    found = [[piece.stored for piece in blob.pieces] for blob in (x.before, y.before, y.after)]
    assert found == [stored, [1 << 16], stored]
    assert verifier.verify(excerpt, is_loop=True).exact


def test_a_verifier_whose_turn_is_over_ends_its_child(usual, lavapipe):
    turn, excerpt = Turn(True, threading.Event()), excerpts(usual)["scale(n=4096)"]
    with closing(Verifiers(lavapipe)) as verifiers, verifiers.lend(turn) as verifier:
        assert verifier.verify(excerpt, is_loop=True).exact
        turn.stop.set()
        with pytest.raises(CancelledError):
            verifier.statistics(excerpt)
        assert not verifier._children.running


def test_contents_stop_at_the_limit(record):
    file = record(wgpu_app(), limit=30_000)
    assert file.path.stat().st_size < 35_000
    assert [bool(excerpt.fault) for excerpt in excerpts(file).values()] == [True, False]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (wgpu_app(crash=True), "crashed with signal 6"),
        (["true"], "nothing was recorded"),
        (["no-such-program"], "cannot run"),
    ],
)
def test_a_failed_run_loses_nothing(record, tmp_path, command, message):
    (tmp_path / "kept").write_text("vkfarm recording 1")
    with pytest.raises(InputError, match=message):
        record(command, path=tmp_path / "kept")
    assert list(tmp_path.iterdir()) == [tmp_path / "kept"] and (tmp_path / "kept").read_text() == "vkfarm recording 1"


def test_a_fault_in_any_output_of_a_loop_is_not_taken_for_right(record, replay, verifier):
    right, tail, order = (
        record([sys.executable, PROGRAMS / "two_outputs_app.py", fault]) for fault in ("none", "tail", "order")
    )
    status, results = replay(right, tail)
    assert (status, [result["verdict"] for result in results.values()]) == (1, ["wrong"])
    assert verifier.cross_check(excerpts(right)["both"], excerpts(right)["both"]).error == 0
    assert verifier.cross_check(excerpts(right)["both"], excerpts(order)["both"]) is None


def test_a_dispatch_that_changed_nothing_is_still_verified(usual, verifier):
    excerpt = excerpts(usual)["scale(n=4096)"]
    [step] = excerpt.dispatches

    def starting_from(contents):
        saved = tuple(SavedRange(use=saved.use, before=contents(saved)) for saved in step.saved)
        return Excerpt(usual, [step.model_copy(update={"saved": saved})], [LoopEntry(step=0)])

    assert verifier.verify(starting_from(lambda saved: saved.after or saved.before), is_loop=True).exact
    with pytest.raises(UnfaithfulError, match="differs from the program's output"):
        verifier.verify(starting_from(lambda saved: saved.before), is_loop=True)


def test_rows_that_do_equal_work_on_equal_contents_are_timed_once(record, replay):
    app = wgpu_app(seed=1, twins=["again"])
    _, results = replay(record(app))
    first, again = (results[f"{name}/default/n=4096"] for name in ("scale", "again"))
    assert first["head_us"] == again["head_us"] != results["shift/default/n=1024"]["head_us"]


def test_a_head_that_no_longer_clears_its_accumulator_is_unchecked(record, usual, replay):
    status, results = replay(record(wgpu_app(clears=True)), usual, only="shift")
    gaps = results["shift/default/n=1024"]["gaps"]
    assert status != 0 and any("no longer cleared" in gap["message"] for gap in gaps)


def test_a_row_that_is_meant_to_go_can_be_accepted(record, usual, replay):
    files = record(wgpu_app(twins=["again"])), usual
    assert [replay(*files, more=more)[0] for more in ((), ("--accept", "It is obsolete."))] == [3, 0]


def test_a_kernel_that_reads_into_the_next_range_replays_with_its_neighbour_in_place(record, swiftshader, tmp_path):
    """Lavapipe checks every bound, and SwiftShader only if it is asked to."""
    (tmp_path / "device").write_text(swiftshader.model_copy(update={"index": 0}).model_dump_json())
    file = record([sys.executable, "-m", "tests.recording.programs.overreading_app", tmp_path / "device"], swiftshader)
    with closing(ChildSupervisor(swiftshader)) as children:
        found = {name: Verifier(children).verify(excerpt, is_loop=True) for name, excerpt in excerpts(file).items()}
    assert {name: (row.exact, bool(row.excerpt.reach)) for name, row in found.items()} == {
        "within": (True, False),
        "beyond": (True, True),
    }
