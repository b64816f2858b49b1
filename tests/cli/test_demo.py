import re

from tests.fixtures.farm import vkfarm
from tests.fixtures.skips import outside_data
from vkfarm.formats import read
from vkfarm_cli.demo import llama_cpp, sample_history


def test_the_history_has_the_same_hashes_whoever_builds_it(tmp_path, monkeypatch):
    first = sample_history.build(tmp_path / "one")
    monkeypatch.setenv("GIT_AUTHOR_NAME", "Somebody Else")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert sample_history.build(tmp_path / "other") == first
    assert len({commit for _, commit in first}) == 5


def test_the_demo_finds_what_was_planted(tmp_path):
    outcome = vkfarm("demo", "--exit", cwd=tmp_path, VKFARM_HOME=str(tmp_path / "home"))
    assert outcome.status == 0, outcome
    assert max(map(len, outcome.out.splitlines())) <= 100
    real, live, history, what_next = (" ".join(part.split()) for part in outcome.out.split("\n== ")[1:])
    assert "faster on NVIDIA (imported), slower on AMD (imported)" in real
    if "128 bits" in live:
        assert re.search(r"faster on [^=]*128 bits[^=]*slower on [^=]*256 bits", live), live
        assert "Advice for tone" in live
    assert ", kp" in live
    assert "vkfarm show" in what_next
    root, _, slowdown, off_by_one, documentation = history.split(" Run ")[1:]
    assert "new benchmarks" in root
    assert "slower on " in slowdown
    assert "wrong on " in off_by_one
    assert "no kernel changed" in documentation


def test_the_real_figures_are_those_of_their_sources():
    folder = outside_data("pastes") / "test-backend-ops"
    for card, part in zip(("h200", "rx470"), llama_cpp.report().pools, strict=True):
        before, after = (read((folder / f"pr15056_{card}_{side}.txt").read_text()).rows for side in ("before", "after"))
        sources = [(new.benchmark, old.us, new.us) for old, new in zip(before, after, strict=False)]
        assert [(result.benchmark, result.base_us, result.head_us) for result in part.results] == sources
