"""Contents that a survey left out are recorded afterwards, and belong to the rows that are replayed with them."""

from types import SimpleNamespace

from tests.harness.support import harness
from tests.recording.support import dispatch, printing, rows_of, written
from vkfarm.recording.file import RecordingFile
from vkfarm.recording.pairing import benchmarks_of, located_rows, pair_rows
from vkfarm.sources.harness.task import HarnessSide, HarnessTask
from vkfarm_worker.recording.collector import Collector, LayerReply, Tables
from vkfarm_worker.runners.harness.program import BuiltProgram
from vkfarm_worker.runners.harness.recording import ProgramRecorder
from vkfarm_worker.runners.harness.replaying import RecordedComparison
from vkfarm_worker.runners.replay.replayer import Replayer


def built(folder):
    return BuiltProgram(harness(), SimpleNamespace(settings=SimpleNamespace(recording=1000)), None, None, folder)


def test_every_batch_has_its_contents_although_ranges_differ_from_the_surveys(tmp_path, monkeypatch):
    """The disk holds one row of each side, and the sides run their rows in opposite orders."""
    orders = {"base": "abc", "head": "cba"}

    def record(_, requests):
        files = {}
        for label, request in requests.items():
            names = [name for name in orders[label] if name in request.only]
            steps = [dispatch(label + name, size=128) for name in names]
            collector = Collector(Tables(SimpleNamespace(room=1000)), request.wishes)
            if collector.wants_copy(steps[0], 0, 1) is LayerReply.WANTED:
                steps[0] = steps[0].model_copy(update={"saved": ()})
            files[label] = written(request.path, rows_of(*([step] for step in steps), output=printing(*names)))
        return files

    def surveyed(label):
        rows = rows_of(*([dispatch(label + name)] for name in orders[label]), output=printing(*orders[label]))
        return located_rows(written(tmp_path / label, rows))

    monkeypatch.setattr(ProgramRecorder, "record", record)
    task = HarnessTask(name="own", harness=harness(), origin="", base=None, head=HarnessSide(plan=""), threshold=0)
    comparison = RecordedComparison(task, built(tmp_path), built(tmp_path), tmp_path, 1, None)
    replayed = []
    for batch in comparison._batches(pair_rows(*map(surveyed, orders)), Replayer(None, 0, None, None), tmp_path):
        for found in (found for pair in batch for found in benchmarks_of(pair)):
            replayed.append(found.row)
            for side in (found.base, found.head):
                assert not side.fault and RecordingFile.open(side.file.path).recording == side.file.recording
    assert sorted(replayed) == ["a", "b", "c"]


def test_one_build_on_both_sides_is_recorded_once(tmp_path, monkeypatch):
    monkeypatch.setattr(ProgramRecorder, "record", lambda _, requests: {label: object() for label in requests})
    programs = {"base": built(tmp_path), "head": built(tmp_path)}
    found = ProgramRecorder("own", harness(), tmp_path, None).survey(programs, tmp_path, ())
    assert found["base"] is found["head"]
