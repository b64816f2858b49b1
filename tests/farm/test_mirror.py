import pytest

from vkfarm.errors import InputError, NotFoundError
from vkfarm.git.repository import check_revision
from vkfarm.model.repo import Repo, check_url
from vkfarm.model.run import Request
from vkfarm_coordinator.mirror import Mirrors


@pytest.fixture
def mirror(history, tmp_path):
    return Mirrors(tmp_path / "home").open(Repo(name="r", url=str(history.path), main_branch="main"))


def sides(mirror, commit, **more):
    base, head = mirror.sides(Request(commit=commit, **more))
    return base and base.hash, head.hash


def test_base_is_the_merge_base_on_a_branch_and_the_first_parent_on_main(history, mirror):
    root, fork = history.commit({"a": "1"}), history.commit({"a": "2"})
    history.git("tag", "--annotate", "--message", "release", "v1")
    history.git("switch", "--quiet", "--create", "topic")
    history.commit({"b": "1"})
    topic = history.commit({"b": "2"})
    history.git("switch", "--quiet", "main")
    moved = history.commit({"a": "3"})
    assert sides(mirror, root) == (None, root)
    assert sides(mirror, "v1") == sides(mirror, fork[:7]) == sides(mirror, "main~1") == (root, fork)
    assert sides(mirror, "topic") == (fork, topic)
    assert sides(mirror, "topic", base="main") == (moved, topic)
    history.git("merge", "--quiet", "--no-edit", "topic")
    assert sides(mirror, "HEAD") == (moved, history.git("rev-parse", "HEAD"))


def test_a_ref_outside_the_branches_is_fetched(history, mirror):
    root, pulled = history.commit({"a": "1"}), history.commit({"a": "2"})
    history.git("update-ref", "refs/pull/7/head", pulled)
    history.git("reset", "--quiet", "--hard", root)
    assert sides(mirror, "refs/pull/7/head") == (root, pulled)


def test_a_deleted_branch_is_unknown(history, mirror):
    history.commit({"a": "1"})
    history.git("branch", "gone")
    sides(mirror, "gone")
    history.git("branch", "--delete", "gone")
    with pytest.raises(NotFoundError, match="unknown commit 'gone'"):
        sides(mirror, "gone")


def test_a_patch_becomes_a_commit_on_its_base(history, mirror):
    root = history.commit({"a": "1\n"})
    history.write({"a": "2\n"})
    patch = history.git("diff") + "\n"
    base, head = sides(mirror, "main", patch=patch)
    assert (base, mirror.repository.git("show", f"{head}:a")) == (root, "2")
    with pytest.raises(InputError, match="does not apply"):
        sides(mirror, "main", patch=patch.replace("-1", "-9"))


def test_the_main_branch_of_a_checkout_is_not_the_one_being_worked_on(history, tmp_path):
    history.commit({"a": "1"})
    history.git("switch", "--quiet", "--create", "topic")
    assert Mirrors(tmp_path).open(Repo(name="r", url=str(history.path))).main_branch() == "main"


@pytest.mark.parametrize("revision", ["--upload-pack=x", "-n", "", "a b", "a:b", "+a", "a\nb", "refs/*", "a" * 300])
def test_what_is_not_a_revision_is_refused(revision):
    with pytest.raises(InputError, match="not a revision"):
        check_revision(revision)


@pytest.mark.parametrize(
    "url",
    [
        "https://me:hunter2@localhost/r.git",
        "https://hunter2@localhost/r.git",
        "https://localhost/r.git?token=hunter2",
        "ssh://me:hunter2@localhost/r.git",
        "me:hunter2@localhost:r.git",
        "--upload-pack=hunter2",
        "ext::hunter2",
        "ssh://-oProxyCommand=hunter2/r",
    ],
)
def test_a_url_with_a_secret_or_a_command_is_refused_and_not_quoted(url):
    with pytest.raises(InputError) as refusal:
        check_url(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["https://localhost/r.git", "git@localhost:me/r.git", "ssh://git@localhost:22/r", "/a b/r"]
)
def test_ordinary_urls_are_taken(url):
    assert check_url(url) is None
