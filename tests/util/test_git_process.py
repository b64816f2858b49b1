import pytest

from tests.fixtures.history import History
from vkfarm.errors import UnavailableError
from vkfarm.git.repository import Repository
from vkfarm.git.snapshot import Snapshot
from vkfarm.git.tree import GitTree


def test_every_reader_ignores_the_repository_that_a_hook_names(history, tmp_path, monkeypatch):
    head = history.commit({"file": "ours"})
    monkeypatch.setenv("GIT_DIR", str(History(tmp_path / "other").path / ".git"))
    repository = Repository(history.path)
    assert repository.commit("HEAD").hash == head
    assert [entry.path for entry in Snapshot(repository, head).entries] == ["file"]
    with GitTree(history.path, head) as tree:
        assert tree.read("file", 10).content == b"ours"


def test_a_missing_git_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UnavailableError, match="git is not installed"):
        Snapshot(Repository(tmp_path), "HEAD").digest(["*"])
