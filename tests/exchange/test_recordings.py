"""The demo's recordings of real GPUs."""

from tests.fixtures.store import answers, pool, report, result
from vkfarm_cli.demo import recordings, sample_history


def test_the_recordings_are_of_the_sample_history_on_real_gpus(tmp_path):
    files = recordings.load()
    changes = {commit: change for change, commit in sample_history.build(tmp_path / "history")}
    assert {file.head.hash for file in files} == set(changes), (
        "the sample history changed: run benchmarks/record_demo.py"
    )
    for file in files:
        assert ((file.base.hash,) if file.base else ()) == file.head.parents
        assert not any(part.pool.software for part in file.pools)
        assert changes[file.head.hash].shows_in(report(*file.pools))


def test_a_recording_has_no_say_in_whether_the_demo_went_well():
    def shows(change, live, recorded):
        pools = [answers(pool(), result(verdict)) for verdict in live]
        return change.shows_in(report(*pools, answers(pool(), result(recorded), source="recorded")))

    sound, wrong = sample_history.Change("Sound"), sample_history.Change("Wrong", wrong=True)
    assert shows(sound, ["same"], "wrong")
    assert shows(wrong, ["wrong"], "failed")
    assert not shows(wrong, ["same"], "wrong")
    assert not shows(sound, [], "same")
    assert not shows(sound, ["unsupported"], "same")
