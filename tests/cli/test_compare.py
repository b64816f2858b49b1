"""These tests run `init`, `compare` and `bench`, which need no servers."""

import pytest

from tests.fixtures.farm import vkfarm
from tests.fixtures.history import SPIN_MANIFEST, STARTER, spin

SERVER_LIBRARIES = {"celery", "kombu", "redis", "psycopg", "fastapi", "uvicorn", "streamlit", "rattler"}


@pytest.fixture
def one(lavapipe):
    return "--device", lavapipe.key


def test_init_writes_a_suite_that_works_without_git_and_overwrites_nothing(tmp_path, one):
    assert vkfarm("init", cwd=tmp_path).status == 0
    outcome = vkfarm("bench", *one, cwd=tmp_path)
    assert outcome.status == 0
    assert "2 benchmarks timed" in outcome.out
    assert "FLOP/s" in outcome.out
    (tmp_path / "gemm.comp").write_text("mine")
    vkfarm("init", cwd=tmp_path).assert_refused("already exists")
    assert (tmp_path / "gemm.comp").read_text() == "mine"


def test_an_edit_in_the_working_tree_is_judged_with_no_server_library(history, one, lavapipe):
    history.commit(spin())
    history.write({**spin("6"), "sub/folder": ""})
    outcome = vkfarm("compare", "HEAD", *one, "--json", cwd=history.path / "sub", PYTHONPROFILEIMPORTTIME="1")
    [found] = outcome.json["results"]
    assert (outcome.status, found["benchmark"], found["verdict"]) == (1, "spin/default/N=2048", "slower")
    assert found["interval"][0] <= found["change"] <= found["interval"][1]
    assert found["head_us"] > found["base_us"]
    assert found["device"]["name"] == lavapipe.pool.name
    imported = {line.rpartition("|")[2].strip() for line in outcome.err.splitlines()}
    assert "pydantic" in imported
    assert not imported & SERVER_LIBRARIES


def test_a_comment_changes_nothing_and_an_unmeasured_watched_file_is_named(history, one):
    manifest = 'watch = ["src/**"]\n' + SPIN_MANIFEST
    base = history.commit({**spin(), "vkfarm.toml": manifest})
    head = history.commit({"spin.comp": spin()["spin.comp"] + "// words\n", "src/host.cpp": ""})
    outcome = vkfarm("compare", base, head, *one, cwd=history.path)
    assert outcome.status == 0
    assert "no kernel changed; not measured: changes to src/host.cpp" in outcome.out


def test_a_removed_case_is_incomplete(history, one):
    history.commit(STARTER)
    history.write({"vkfarm.toml": STARTER["vkfarm.toml"].replace(", { M = 33, N = 17, K = 129 }", "")})
    outcome = vkfarm("compare", "HEAD", *one, "--json", cwd=history.path)
    assert (outcome.status, sorted(outcome.verdicts().values())) == (3, ["removed", "unchanged"])
    outcome = vkfarm("compare", "HEAD", *one, "--accept", "It is too small to time", cwd=history.path)
    assert (outcome.status, "It is too small to time" in outcome.out) == (0, True)


def test_a_suite_may_be_kept_outside_the_repository(history, tmp_path, one):
    base = history.commit({"spin.comp": spin("6")["spin.comp"]})
    history.commit({"spin.comp": spin()["spin.comp"]})
    (tmp_path / "mine.toml").write_text(SPIN_MANIFEST)
    outcome = vkfarm("compare", base, "main", "--suite", tmp_path / "mine.toml", *one, "--json", cwd=history.path)
    assert (outcome.status, list(outcome.verdicts().values())) == (0, ["faster"])


def test_once_dispatches_exactly_one_benchmark(history, one):
    history.commit(STARTER)
    vkfarm("bench", "--once", *one, cwd=history.path).assert_refused("one benchmark")
    outcome = vkfarm("bench", "--once", "--only", "gemm/default/M=33,*", *one, cwd=history.path)
    assert outcome.status == 0
    assert "Dispatched gemm/default/M=33,N=17,K=129" in outcome.err


def test_bad_input_gets_one_message(history, tmp_path, one):
    history.commit(spin())
    vkfarm("compare", "nowhere", cwd=history.path).assert_refused("unknown commit 'nowhere'")
    vkfarm("compare", "HEAD", "--device", "voodoo", cwd=history.path).assert_refused("voodoo")
    vkfarm("compare", "HEAD", cwd=tmp_path).assert_refused("not in a git repository")
    vkfarm("bench", *one, cwd=tmp_path).assert_refused("vkfarm.toml")
