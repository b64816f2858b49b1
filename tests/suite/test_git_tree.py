import os
from pathlib import Path

import pytest

from tests.suite.support import commit, git, write
from vkfarm.errors import InputError, NotFoundError, UnavailableError
from vkfarm.git.tree import File, FolderTree, GitTree


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    outer = write(tmp_path_factory.mktemp("trees"), {"secret": "secret"})
    files = {
        "a b/é.glsl": "inner",
        "top": "top",
        "big": "x" * 100_000,
        "link": Path("a b/é.glsl"),
        "a b/up": Path("../top"),
        "folder": Path("a b"),
        "out": Path("../secret"),
        "absolute": outer / "secret",
        "above": Path(".."),
        "loop": Path("loop"),
        "config": Path(".git/config"),
    }
    commit(outer / "repo", files)
    git(outer, "clone", "-q", "--mirror", "repo", "mirror")
    return outer / "repo"


@pytest.fixture(params=["folder", "checkout", "mirror"])
def tree(request, repository):
    place = repository.parent / "mirror" if request.param == "mirror" else repository
    with FolderTree(place) if request.param == "folder" else GitTree(place, "HEAD") as opened:
        yield opened


def test_files_and_links_inside_read_alike_everywhere(tree):
    assert tree.read("./a b//é.glsl", 99) == tree.read("a b\\é.glsl", 99) == File("a b/é.glsl", b"inner")
    assert tree.read("link", 99) == File("a b/é.glsl", b"inner", ("link",))
    assert tree.read("folder/up", 99) == File("top", b"top", ("folder", "a b/up"))
    assert tree.read("a b/../top", 99) == File("top", b"top")


def test_nothing_outside_is_read(tree, repository):
    paths = ["../secret", "..\\secret", "a b/../../secret", "out", "absolute", "above/secret", "../repo/top", "loop"]
    paths += [str(repository.parent / "secret"), str(repository / "top"), "/top", "C:/top", "config", ".git/config"]
    paths += ["", "a b", "top/more", "missing", "top\0", "top\nbig", "x" * 5000]
    assert [path for path in paths if tree.read(path, 9999)] == []


def test_reading_goes_on_after_a_file_that_is_too_large(tree):
    with pytest.raises(InputError, match="big: larger than the limit of 1 KiB"):
        tree.read("big", 1024)
    assert tree.read("top", 99).content == b"top"


def test_a_tree_hash_serves_as_a_revision(repository):
    with GitTree(repository, git(repository, "rev-parse", "HEAD:a b")) as tree:
        assert tree.read("é.glsl", 99).content == b"inner"


def test_a_repository_with_sha256_names(tmp_path):
    with GitTree(tmp_path, commit(tmp_path, {"a/b": "b", "a/c": "c"}, "--object-format=sha256")) as tree:
        assert tree.read("a/c", 99).content == b"c"


@pytest.mark.parametrize("revision", ["0" * 40, "--help", "HEAD\nHEAD", ""])
def test_an_unknown_revision_is_named(repository, revision):
    with pytest.raises(NotFoundError), GitTree(repository, revision) as tree:
        tree.read("top", 99)


def test_a_missing_repository_is_named(tmp_path):
    with pytest.raises(UnavailableError, match="gone"), GitTree(tmp_path / "gone", "HEAD") as tree:
        tree.read("top", 99)


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert FolderTree(tmp_path).read("pipe", 99) is None
