import subprocess

import pytest

from tests.forge.stand_in import TOKEN, GitHub, InjectedFault
from tests.forge.support import A, B, C
from vkfarm.errors import UnavailableError
from vkfarm.model.repo import Repo
from vkfarm.model.run import Request
from vkfarm.store import runs
from vkfarm_coordinator.forge import branches
from vkfarm_coordinator.forge.github.credentials import git_environment
from vkfarm_coordinator.mirror import Mirrors


def test_polling_does_all_that_the_webhook_does(bot, github):
    bot.poll()
    github.push(1, A, author="stranger")
    bot.poll()
    assert github.status(A)[1].startswith("Waiting")
    for _ in range(110):
        github.say(7, "/vkfarm run")  # a plain issue
    github.say(1, f"/vkfarm run {A}")
    github.push(2, B)
    bot.poll()
    github.push(2, C)
    github.change(1, state="closed")
    github.faults.append(InjectedFault("GET .*/pulls$"))
    bot.poll()
    bot.poll()
    assert bot.runs() == [(B, "cancelled"), (A, "cancelled"), (C, "planning")]
    github.comments.clear()
    bot.poll()
    github.requests.clear()
    bot.poll()
    assert [line.endswith("(free)") for line in github.requests] == [True, True]


def test_the_first_poll_takes_the_latest_pull_requests_and_later_ones_miss_none(bot, github):
    for number in range(1, 131):
        github.push(number, f"{number:040x}")
        github.change(number, updated_at=f"{1890 + number}-01-01T00:00:00Z")
    bot.poll()
    bot.poll()
    assert [int(commit, 16) for commit, _ in bot.runs()] == list(range(121, 131))
    github.change(1)
    for number in range(2, 121):
        github.change(number, state="closed", updated_at="2999-01-01T00:00:00Z")
    bot.poll()
    assert bot.runs()[10:] == [(f"{1:040x}", "planning")]


def test_each_new_commit_of_main_is_run_once(bot, github, history, monkeypatch):
    history.commit({"a": "old"})
    tip = history.commit({"a": "0"})
    bot.follow()
    history.git("switch", "--quiet", "--create", "topic")
    history.commit({"b": "1"})
    history.git("switch", "--quiet", "main")
    posted = history.commit({"a": "1"})
    history.git("merge", "--quiet", "--no-edit", "topic")
    merge = history.git("rev-parse", "HEAD")
    with bot.database.transaction() as connection:
        runs.create(connection, Request(commit=posted))
    bot.deliver("push", {"ref": "refs/heads/main", "repository": {"full_name": github.name}})
    branches.follow_branches(bot.context, bot.forge)
    bot.follow()
    assert [commit for commit, _ in bot.runs()] == [tip, posted, merge]
    assert [row["priority"] for row in bot.sql("SELECT priority FROM runs ORDER BY id")] == [3, 0, 3]
    assert [status["sha"] for status in github.statuses].count(posted) == 1
    monkeypatch.setattr(branches, "LARGEST_PUSH", 2)
    history.git("reset", "--quiet", "--hard", tip)
    forced = [history.commit({"c": str(at)}) for at in range(5)]
    bot.follow()
    assert [commit for commit, _ in bot.runs()][3:] == forced[3:]
    assert github.status(forced[-1]) == ("pending", "Planning; 3 earlier commits of this push were not run")


def test_a_plain_remote_is_polled_only_when_asked_and_needs_no_github(bot, github, history, monkeypatch):
    monkeypatch.delenv("VKFARM_GITHUB_TOKEN")
    bot.restart()
    first = history.commit({"a": "0"})
    bot.register(name="plain", url=str(history.path))
    bot.follow()
    assert bot.runs() == []
    bot.register(name="plain", url=str(history.path), poll=True)
    bot.follow()
    second = history.commit({"a": "1"})
    history.path.rename(away := history.path.with_name("away"))
    bot.follow()
    assert "cannot read" in bot.http.get("/api/github").json()["repos"][1]["errors"][0]
    away.rename(history.path)
    bot.follow()
    bot.poll()
    assert ([commit for commit, _ in bot.runs()], github.requests) == ([first, second], [])


@pytest.mark.parametrize("credentials", ["github", "app"])
def test_a_private_pull_request_is_fetched_and_leaves_no_token(
    github, history, tmp_path, request, credentials, monkeypatch
):
    request.getfixturevalue(credentials)
    root, pulled = history.commit({"a": "1"}), history.commit({"a": "2"})
    history.git("update-ref", "refs/pull/7/head", pulled)
    history.git("reset", "--quiet", "--hard", root)
    commands, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda command, **more: commands.append(command) or run(command, **more))
    mirror = Mirrors(tmp_path, git_environment).open(Repo(name="r", url=github.git_url, main_branch="main"))
    assert [side.hash for side in mirror.sides(Request(commit=pulled))] == [root, pulled]
    assert mirror.repository.commit("refs/pull/7/head").hash == pulled
    kept = b"".join(path.read_bytes() for path in tmp_path.glob("mirrors/**/*") if path.is_file())
    for secret in ("hunter2", github.git_authorizations[0].removeprefix("Basic ")):
        assert secret not in f"{commands} {kept}"


def test_no_other_host_gets_the_token(github, history, tmp_path):
    history.commit({"a": "1"})
    other = GitHub(history)
    github.faults.append(InjectedFault("info/refs", 302, headers={"Location": f"{other.git_url}/info/refs"}))
    try:
        for url in (other.git_url, github.git_url):
            with pytest.raises(UnavailableError, match="cannot read") as refusal:
                Mirrors(tmp_path, git_environment).open(Repo(name="r", url=url, github=github.name)).main_branch()
            assert TOKEN not in str(refusal.value)
        assert other.git_authorizations == [None]
    finally:
        other.close()
