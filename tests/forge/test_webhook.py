import json

import pytest

from tests.fixtures.skips import outside_data
from tests.forge.support import A, signed
from vkfarm_coordinator.forge.github import webhook


def test_only_a_delivery_with_the_right_signature_is_read(bot, github, monkeypatch):
    payload = github.push(1, A)
    good = signed("pull_request", payload)
    unsigned = {name: value for name, value in good["headers"].items() if name != "X-Hub-Signature-256"}
    for request in (
        signed("pull_request", payload, secret="another"),
        good | {"content": good["content"] + b" "},
        good | {"headers": unsigned},
        good | {"headers": unsigned | {"X-Hub-Signature-256": "sha256=é".encode()}},
    ):
        assert bot.http.post(**request).status_code == 401
    for text in ("{", "[]", '{"pull_request": {"number": 99999999999}}'):
        assert bot.http.post(**signed("pull_request", text)).status_code == 400
    monkeypatch.setattr(webhook, "LARGEST_BODY", 100)
    assert bot.http.post(**good).status_code == 413
    for secret in ("", " "):
        monkeypatch.setenv("VKFARM_GITHUB_WEBHOOK_SECRET", secret)
        bot.restart()
        assert bot.http.post(**signed("pull_request", payload, secret="")).status_code == 403
    assert bot.sql("SELECT FROM inbox") == []


def test_githubs_own_example_of_a_signature(bot):
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    headers = {"X-Hub-Signature-256": signature, "X-GitHub-Event": "ping"}
    assert bot.http.post("/webhooks/github", content="Hello, World!", headers=headers).json() == {"detail": "pong"}


def test_it_answers_before_any_work_and_a_redelivery_does_nothing(bot, github):
    request = signed("pull_request", github.push(1, A), form=True)
    assert bot.http.post(**request).json() == {"detail": "queued"}
    assert (github.requests, github.git_authorizations, bot.runs()) == ([], [], [])
    assert bot.http.post(**request).json() == {"detail": "ignored: there is nothing new to do"}
    command = github.say(1, "/vkfarm run")
    bot.deliver("issue_comment", command)
    bot.deliver("issue_comment", command)
    bot.poll()
    assert bot.runs() == [(A, "cancelled"), (A, "planning")]


def test_an_unregistered_repository_is_ignored(bot, github):
    payload = github.push(1, A) | {"repository": {"full_name": "other/kernels", "clone_url": github.git_url}}
    answer = bot.http.post(**signed("pull_request", payload))
    assert answer.json() == {"detail": "ignored: this repository is not registered"}
    bot.work()
    assert (github.requests, bot.runs()) == ([], [])


@pytest.mark.parametrize("form", [False, True])
def test_real_payloads(bot, github, form):
    def load(name):
        return json.loads((outside_data("github") / f"{name}.json").read_text())

    def deliver(name, payload=None):
        answer = bot.http.post(**signed(name.partition(".")[0], payload or load(name), form=form))
        bot.work()
        return answer.json()["detail"].partition(":")[0]

    github.name, github.permissions = "Codertocat/Hello-World", {"Codertocat": "admin", "chhsia0": "admin"}
    bot.register(github="codertocat/hello-world")
    github.name = github.name.lower()
    for action in ("opened", "synchronize", "closed"):
        github.pulls[2] = load(f"pull_request.{action}")["pull_request"]
        assert deliver(f"pull_request.{action}") == "queued"
    assert bot.runs() == [("ec26c3e57ca3a959ca5aad62de7213c562f8c821", "cancelled")]
    assert [deliver(name) for name in ("ping", "issue_comment.created", "push")] == ["pong", "ignored", "ignored"]
    bot.register(github=github.name, main_branch="master")
    assert deliver("push") == "queued"
    bot.register(github="bradrydzewski/drone-test-go", main_branch="feature-branch")
    assert deliver("push.deleted_branch") == "ignored"
    bot.register(github="chhsia0/knative-route-demo")
    github.name, comment = "chhsia0/knative-route-demo", load("issue_comment.created.on_pull_request")
    assert deliver("issue_comment", comment) == "ignored"
    github.push(3, A, author="stranger")
    comment["comment"]["body"] = f"/vkfarm run {A}"
    assert deliver("issue_comment", comment) == "queued"
    assert bot.runs()[1:] == [(A, "planning")]
