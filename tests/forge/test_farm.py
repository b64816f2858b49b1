"""A webhook leads to a comment, through a real farm and a private repository."""

import httpx
import psutil
import psycopg

from tests.fixtures.farm import eventually, vkfarm
from tests.fixtures.history import spin
from tests.forge.stand_in import NAME, InjectedFault
from tests.forge.support import signed
from vkfarm_cli.stack.farm import local_farm


def test_from_webhook_to_comment(github, history, lavapipe, tmp_path):
    def pull(number, files):
        history.git("switch", "--quiet", "--detach", fork)
        history.git("update-ref", f"refs/pull/{number}/head", head := history.commit(files, "Ask @octocat about <b>it"))
        return head

    def deliver(event, payload):
        httpx.post(
            **{**signed(event, payload), "url": f"{farm.url}/webhooks/github"}, trust_env=False
        ).raise_for_status()

    def concluded(commit, state):
        return eventually(lambda: (github.status(commit) or [""])[0] == state)

    fork = history.commit(spin())
    moved = history.commit({"README": "main has moved on"})
    slow, prose = pull(1, spin("20")), pull(2, {"NOTES": "no kernel"})
    history.git("switch", "--quiet", "main")
    variables = {"VKFARM_DASHBOARD_URL": "http://dashboard.test", "VKFARM_GITHUB_POLL_SECONDS": "3600"}
    with local_farm(tmp_path / "farm", port=0, devices=[lavapipe.key], dashboard=False, environment=variables) as farm:
        added = vkfarm("repo", "add", "kernels", github.git_url, farm=farm)
        assert f"The bot follows the pull requests and the main branch of {NAME}." in added.out, added
        concluded(moved, "success")
        github.faults.append(InjectedFault("POST .*/comments", applied=True))
        deliver("pull_request", github.push(1, slow, author="stranger"))
        deliver("issue_comment", github.say(1, f"/vkfarm run {slow}"))
        deliver("pull_request", github.push(2, prose))
        concluded(slow, "failure")
        concluded(prose, "success")
        deliver("issue_comment", github.say(1, f"/vkfarm accept {slow} it buys accuracy"))
        concluded(slow, "success")
        eventually(lambda: any("Accepted" in body for body in github.said()))
        (comment,) = github.said()
        assert "### 🟡 Accepted: slower on llvmpipe" in comment
        assert (
            f"`Ask @octocat about <b>it` against `{fork[:7]}` · [Dashboard](http://dashboard.test/run?run=2)" in comment
        )
        assert vkfarm("show", 2, "--markdown", farm=farm).out == comment + "\n"
        assert github.said(2) == []
        history.git("switch", "--quiet", "--create", f"gh-readonly-queue/main/pr-1-{moved}")
        queued = history.commit(spin("20"))
        deliver("merge_group", {"action": "checks_requested", "repository": {"full_name": NAME}})
        concluded(queued, "success")
        assert "Accepted" in github.status(queued)[1]
        assert {status["state"] for status in github.statuses if status["sha"] == queued} <= {"pending", "success"}
        with psycopg.connect(farm.database_url) as connection:
            stored = connection.execute("SELECT schema_to_xml('public', true, false, '')::text").fetchone()[0]
        assert "it buys accuracy" in stored
        arguments = [child.cmdline() for child in psutil.Process().children()]
    logs = [path.read_text() for path in (tmp_path / "farm").glob("logs/*.log")]
    assert "hunter2" not in f"{stored} {arguments} {logs} {github.comments}"
    assert "Traceback" not in "".join(logs)
