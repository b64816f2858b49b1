"""Repositories move, go, and lose branches. These tests use real git, Postgres and planning."""

import shutil
import time

import psutil
import pytest
from fastapi.testclient import TestClient

from tests.fixtures.history import History, spin
from tests.fixtures.tables import MadeUp
from tests.fleet.work import command
from vkfarm.errors import InputError, NotFoundError, UnavailableError
from vkfarm.git import process
from vkfarm.model.repo import Repo
from vkfarm.model.run import Request
from vkfarm.store import reports, repos, runs
from vkfarm_cli.commands.api import chosen_revision
from vkfarm_cli.remote.client import Client
from vkfarm_cli.remote.clone import repo_of_clone
from vkfarm_coordinator import mirror as mirror_module
from vkfarm_coordinator.api import routes
from vkfarm_coordinator.api.app import create_app
from vkfarm_coordinator.context import CoordinatorContext, Feature
from vkfarm_coordinator.exchange.bundles import bundle_of
from vkfarm_coordinator.forge.github import feature as github
from vkfarm_coordinator.history.order import BranchRecorder
from vkfarm_coordinator.mirror import Mirrors
from vkfarm_coordinator.repositories import routes as repo_routes
from vkfarm_coordinator.repositories.listener import StoringListener
from vkfarm_coordinator.scheduler.planner import RunPlanner


class Coordinator(MadeUp):
    """This has the repository `kernels` and one device, and plans a run when it is told to."""

    def __init__(self, database, history, home, pool):
        super().__init__(database, url=str(history.path))
        self.mirrors = Mirrors(home, listener=StoringListener(database))
        self.context = CoordinatorContext(database, self.mirrors, "token", None, lambda: None, lambda: None)
        self.join(pool)

    def do(self, query, *arguments):
        with self.database.transaction() as connection:
            return query(connection, *arguments)

    def plan(self, commit, **more):
        run = self.do(runs.create, Request(repo="kernels", commit=commit, **more))
        assert RunPlanner(self.database, self.mirrors, lambda: None).step()
        BranchRecorder(self.database, self.mirrors).step()
        return self.do(reports.report, run)


@pytest.fixture
def coordinator(database, history, tmp_path, lavapipe, monkeypatch):
    history.commit(spin())
    made = Coordinator(database, history, tmp_path / "home", lavapipe.pool)
    client = Client.__new__(Client)
    app = create_app(made.context, [Feature(guarded=[routes.router, repo_routes.router]), github.feature(made.context)])
    client._http = TestClient(app, headers={"Authorization": "Bearer token"})
    monkeypatch.setattr(Client, "find", lambda: client)
    return made


def test_a_repository_moves_goes_and_comes_back_with_its_runs(coordinator, history, tmp_path):
    first = coordinator.plan("main")
    history.path = history.path.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="repo set-url kernels"):
        command("repo", "add", "kernels", history.path)
    with pytest.raises(InputError, match="cannot read"):
        command("repo", "set-url", "kernels", tmp_path / "typo")
    command("repo", "set-url", "kernels", history.path)
    head = history.commit({"a": "1"})
    assert coordinator.plan("main").head.hash == head

    # No worker has checked the plan, so the second run waits for one too.
    assert "cancelled 2 runs" in command("repo", "remove", "kernels")
    assert command("repo", "list") == ""
    assert coordinator.do(reports.report, first.run).state == "cancelled"
    assert bundle_of(coordinator.context, first.run).head.commit == first.head
    with pytest.raises(NotFoundError, match="unknown repository"):
        coordinator.plan("main")
    command("repo", "add", "kernels", history.path)
    assert coordinator.sql("SELECT id FROM runs ORDER BY id") == [{"id": 1}, {"id": 2}]
    assert coordinator.plan("main").state == "running"


def test_a_renamed_main_branch_is_followed_and_an_unrelated_one_is_asked_about(coordinator, history):
    base = coordinator.plan("main").head.hash
    history.git("branch", "--move", "trunk")
    history.commit({"a": "1"})
    assert coordinator.plan("trunk").base.hash == base
    assert coordinator.do(repos.find, None).main_branch == "trunk"
    history.git("switch", "--quiet", "--create", "older", base)
    history.git("branch", "--delete", "--force", "trunk")
    assert "no longer has its main branch, 'trunk'" in coordinator.plan("older").error
    command("repo", "set-url", "kernels", history.path, "--main-branch", "older")
    assert coordinator.plan("older").error == ""


def test_a_shallow_clone_runs_what_it_has_and_names_what_it_lacks(coordinator, history, tmp_path):
    commits = [history.commit({"a": str(number)}) for number in range(3)]
    history.git("clone", "--quiet", "--depth=2", history.path.as_uri(), str(tmp_path / "shallow"))
    command("repo", "set-url", "kernels", tmp_path / "shallow")
    assert coordinator.plan("main").base.hash == commits[1]
    for revision in ("main~1", "main~2"):
        assert "is a shallow clone: run `git fetch --unshallow`" in coordinator.plan(revision).error
    history.git("-C", str(tmp_path / "shallow"), "fetch", "--quiet", "--unshallow")
    assert coordinator.plan("main~1").base.hash == commits[0]


@pytest.mark.parametrize("patched", [False, True])
def test_a_run_of_a_deleted_branch_is_exported_without_the_old_mirror(coordinator, history, tmp_path, patched):
    history.git("switch", "--quiet", "--create", "topic")
    history.commit(spin("2"))
    history.write(spin("3"))
    run = coordinator.plan("topic", patch=history.git("diff") + "\n" if patched else None).run
    before = bundle_of(coordinator.context, run)
    history.git("switch", "--quiet", "--force", "main")
    history.git("branch", "--delete", "--force", "topic")
    history.git("reflog", "expire", "--expire=now", "--all")
    history.git("gc", "--quiet", "--prune=now")
    shutil.rmtree(tmp_path / "home" / "mirrors")
    assert bundle_of(coordinator.context, run) == before


def test_a_run_shows_the_fetch_that_it_waits_for(coordinator, history, monkeypatch):
    history.commit({f"file {number}": str(number) for number in range(200)})
    run, shown = coordinator.do(runs.create, Request(commit="main")), []

    def show_progress(listener, repo, progress, store=StoringListener.show_progress):
        store(listener, repo, progress)
        shown.append(coordinator.do(reports.report, run).summary)

    monkeypatch.setattr(mirror_module, "PROGRESS_INTERVAL", 0)
    monkeypatch.setattr(StoringListener, "show_progress", show_progress)
    coordinator.mirrors.open(coordinator.do(repos.find, None)).fetch()
    assert any(text.startswith("Fetching kernels. Receiving objects:") for text in shown), shown
    assert shown[-1] == ""


def test_git_is_given_up_only_when_it_falls_silent(history, monkeypatch):
    monkeypatch.setattr(process, "TIME_LIMIT", 1.5)
    script = r"!for n in 1 2 3 4 5 6 7 8 9; do printf 'step %s\r' $n >&2; sleep 0.2; done; sleep 60"
    seen, helpers = [], set()

    def progress(report):
        seen.append(report)
        helpers.update(child for child in psutil.Process().children(recursive=True) if child not in earlier)

    earlier = psutil.Process().children(recursive=True)
    with pytest.raises(UnavailableError, match=r"git slow made no progress for 1\.5 s"):
        process.watch_git(history.path, "-c", f"alias.slow={script}", "slow", progress=progress)
    assert seen[-1] == "step 9"
    time.sleep(0.1)
    assert not [helper for helper in helpers if helper.is_running() and helper.status() != psutil.STATUS_ZOMBIE]


def test_the_clone_tells_the_repository(history, tmp_path):
    def found(*urls, folder=history.path):
        return repo_of_clone(folder, [Repo(name=f"r{number}", url=url) for number, url in enumerate(urls)])

    history.commit({"inner/file": ""})
    history.git("remote", "add", "origin", "git@example.com:Acme/Kernels.git")
    history.git("worktree", "add", "--quiet", str(tmp_path / "worktree"))
    remote = "https://example.com/acme/kernels"
    assert found("/demo", remote) == found(remote, str(history.path), folder=history.path / "inner") == "r1"
    assert found("/demo", history.path.as_uri(), folder=tmp_path / "worktree") == "r1"
    assert found("/demo", "https://example.com/acme/other") is found(remote, remote + ".git") is None
    assert found("/demo", remote, folder=History(tmp_path / "other").path) is None


def test_head_and_remote_branches_are_those_of_the_clone(coordinator, history, tmp_path, monkeypatch):
    history.git("switch", "--quiet", "--create", "topic")
    topic = history.commit({"a": "1"})
    history.git("switch", "--quiet", "main")
    history.git("clone", "--quiet", "--branch=topic", ".", str(tmp_path / "clone"))
    monkeypatch.chdir(tmp_path / "clone")
    assert [chosen_revision(name, None) for name in ("HEAD", "origin/topic", "topic")] == [topic, topic, "topic"]
    assert chosen_revision("HEAD", "another") == "HEAD"
    monkeypatch.chdir(History(tmp_path / "unrelated").path)
    assert chosen_revision("HEAD", None) == "HEAD"
