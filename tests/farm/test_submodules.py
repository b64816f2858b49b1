"""Sources in submodules are read at the pinned commit, and ignored ones are refused."""

import pytest

from tests.fixtures.history import History, spin
from tests.suite.support import POOL
from vkfarm.errors import InputError
from vkfarm.git import submodules
from vkfarm.git.repository import Repository
from vkfarm.model.repo import Repo
from vkfarm.model.run import Selection
from vkfarm_cli.local.workspace import Workspace
from vkfarm_coordinator.mirror import Mirrors
from vkfarm_coordinator.scheduler.inputs import MirrorProject

FILES = ("-c", "protocol.file.allow=always")


@pytest.fixture
def pinned(history, tmp_path):
    """Return two commits that pin two versions of `lib/inner/cost.glsl`, which is in a submodule of a submodule."""
    inner, lib = History(tmp_path / "inner"), History(tmp_path / "lib")
    inner.commit({"cost.glsl": "one"})
    lib.git(*FILES, "submodule", "add", "../inner")
    lib.commit({})
    history.git(*FILES, "submodule", "add", "../lib")
    first = history.commit({})
    inner.commit({"cost.glsl": "two"})
    lib.git(*FILES, "submodule", "update", "--remote")
    lib.commit({})
    history.git(*FILES, "submodule", "update", "--remote", "--init", "--recursive")
    return first, history.commit({})


def read(project, commit):
    with project.tree(commit) as tree:
        assert tree.read("lib/absent", 100) is None
        return tree.read("lib/inner/cost.glsl", 100).content


def test_a_checkout_and_a_mirror_read_the_pinned_commit(history, pinned, tmp_path):
    history.git("clone", "--bare", ".", str(tmp_path / "bare"))
    mirror = Mirrors(tmp_path / "home").open(Repo(name="r", url=str(tmp_path / "bare"), main_branch="main"))
    mirror.fetch()
    for project in (Workspace(history.path), MirrorProject(mirror.repository.path, mirror=mirror)):
        assert [read(project, commit) for commit in pinned] == [b"one", b"two"]
    history.git("clone", ".", str(tmp_path / "plain"))
    with pytest.raises(InputError, match="git submodule update --init"):
        read(Workspace(tmp_path / "plain"), pinned[0])


def test_the_farm_fetches_no_submodule_that_only_a_branch_names(history, tmp_path):
    History(tmp_path / "lib").commit({"a": ""})
    history.commit({})
    history.git("switch", "--quiet", "--create", "topic")
    history.git(*FILES, "submodule", "add", "../lib")
    head = history.commit({})
    mirror = Mirrors(tmp_path / "home").open(Repo(name="r", url=str(history.path), main_branch="main"))
    mirror.fetch()
    with pytest.raises(InputError, match="the farm fetches no other"):
        read(MirrorProject(mirror.repository.path, mirror=mirror), head)


@pytest.mark.parametrize("start", ["https://example.com/", "git@example.com:", "/srv/"])
def test_a_relative_url_is_beside_the_repositorys_own(history, start):
    commit = history.commit({".gitmodules": '[submodule "a.b"]\npath = x/lib\nurl = ../lib.git\n'})
    assert submodules.urls(Repository(history.path), commit, f"{start}org/main.git") == {"x/lib": f"{start}org/lib.git"}
    assert submodules.is_local(start) == (start == "/srv/")


def test_a_generated_include_that_git_ignores_is_refused_with_the_cause(history):
    files = spin("TURNS")
    files["spin.comp"] = files["spin.comp"].replace("layout(local", '#include "made.glsl"\nlayout(local')
    history.commit(files | {".gitignore": "made.glsl", "made.glsl": "#define TURNS 1"})
    workspace = Workspace(history.path)
    with pytest.raises(InputError, match=r"made\.glsl: git ignores this file"):
        workspace.prepare(workspace.repository.commit("HEAD"), None, [POOL], Selection())


def test_a_manifest_that_only_the_checkout_has_serves_base_too(history):
    files = spin()
    history.commit({"spin.comp": files["spin.comp"]})
    history.write(files)
    workspace = Workspace(history.path)
    planned = workspace.prepare(workspace.repository.commit("HEAD"), None, [POOL], Selection())
    assert "Base has no vkfarm.toml, so it uses head's." in planned.notes
