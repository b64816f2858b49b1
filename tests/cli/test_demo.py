from tests.fixtures.farm import vkfarm
from vkfarm_cli.demo import sample_history


def test_the_history_has_the_same_hashes_whoever_builds_it(tmp_path, monkeypatch):
    first = sample_history.build(tmp_path / "one")
    monkeypatch.setenv("GIT_AUTHOR_NAME", "Somebody Else")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert sample_history.build(tmp_path / "other") == first
    assert len({commit for _, commit in first}) == 5


def test_the_demo_finds_what_was_planted(tmp_path):
    outcome = vkfarm("demo", "--exit", cwd=tmp_path, VKFARM_HOME=str(tmp_path / "home"))
    assert outcome.status == 0, outcome
    root, _, slowdown, off_by_one, documentation = outcome.out.split("\nRun ")[1:]
    assert "new benchmarks" in root
    assert ", kp" in root
    assert "slower on " in slowdown
    assert "wrong on " in off_by_one
    assert "no kernel changed" in documentation
