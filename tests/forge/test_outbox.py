import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fixtures.store import result
from tests.forge.stand_in import TOKEN, InjectedFault
from tests.forge.support import AMD, A, B, Bot, signed
from vkfarm.report.policy import CheckState
from vkfarm.store.forge import outbox
from vkfarm_coordinator.forge.github import transport
from vkfarm_coordinator.forge.github.posting import OUTDATED

SLOWER, FASTER = result("slower", change=0.1), result("faster", change=-0.1)
POST = r"POST .*/comments"


@pytest.mark.parametrize(
    "fault",
    [InjectedFault(POST), InjectedFault(POST, applied=True), InjectedFault(POST, 201, applied=True, silence=4)],
    ids=str,
)
def test_a_lost_answer_neither_loses_nor_doubles_a_comment(bot, github, monkeypatch, fault):
    bot.push(A)
    for _ in range(120):
        github.say(1, "<!-- vkfarm run 1 -->\nA stranger's copy", "stranger")
    bot.plan(1, [AMD])
    github.faults += [fault, InjectedFault(r"GET .*/1/comments")]
    with monkeypatch.context() as patch:
        patch.setattr(transport, "TIME_LIMIT", 1 if fault.silence else 20)
        bot.finish(1, AMD, SLOWER)
    bot.restart()
    bot.wait()
    bot.wait()
    assert github.said() == [bot.http.get("/api/runs/1/markdown").json()["markdown"]]
    assert sum("stranger's copy" in comment["body"] for comment in github.comments) == 120
    assert (github.faults, bot.http.get("/api/github").json()["undelivered"]) == ([], 0)


def test_a_doubt_outlasts_a_newer_push_and_a_deleted_comment_returns(bot, github):
    bot.measure(A, FASTER)
    github.faults.append(InjectedFault(POST, applied=True))
    bot.measure(B, SLOWER)
    bot.measure("c" * 40, SLOWER)
    bot.wait()
    assert [body.partition("\n")[0] for body in github.said()] == [OUTDATED.partition("\n")[0], "<!-- vkfarm run 3 -->"]
    github.comments.clear()
    bot.measure("d" * 40, FASTER)
    assert [body.partition("\n")[0] for body in github.said()] == ["<!-- vkfarm run 4 -->"]


@pytest.mark.parametrize(
    ("status", "message", "headers", "seconds"),
    [
        (403, "Slow down", {"Retry-After": "300"}, 300),
        (429, "API rate limit exceeded", {"X-RateLimit-Remaining": "0"}, 900),
        (403, "You have exceeded a secondary rate limit", {}, 60),
        (201, "The last one allowed", {"X-RateLimit-Remaining": "0"}, 900),
    ],
)
def test_a_rate_limit_stops_every_request_for_as_long_as_it_asks(bot, github, status, message, headers, seconds):
    headers = {"X-RateLimit-Reset": int(time.time()) + 900, **headers}
    github.faults.append(InjectedFault("statuses", status, message, headers))
    bot.push(A)
    (pause,) = bot.sql("SELECT extract(epoch FROM until - now()) AS left FROM github_pauses")
    assert seconds - 30 < pause["left"] <= seconds + 2
    before = len(github.requests)
    bot.restart()
    bot.push(B)
    bot.poll()
    assert len(github.requests) == before
    bot.wait()
    assert (github.status(A)[0], github.status(B)[0]) == ("error", "pending")


def test_a_burst_stays_under_the_secondary_limits_with_pull_requests_first(bot, github):
    with bot.database.transaction() as connection:
        for at in range(85):
            check = outbox.CheckPost(state=CheckState.PASSED, title="Fine")
            outbox.put(connection, "kernels", "check", f"{at:040x}", check, urgent=at == 84)
    bot.work()
    assert (len(github.requests), github.statuses[0]["sha"]) == (70, f"{84:040x}")
    github.writes.clear()
    bot.sql("UPDATE github_writes SET at = now() - interval '2 min'")
    bot.sql("INSERT INTO github_writes SELECT now() - interval '30 min' FROM generate_series(1, 400)")
    bot.work()
    assert len(github.statuses) == 80
    bot.sql("UPDATE github_writes SET at = now() - interval '61 min'")
    bot.work()
    assert len(github.statuses) == len(github.requests) == 85


def test_an_outage_keeps_commands_in_order_and_its_error_holds_no_token(bot, github, caplog):
    bot.push(A)
    github.faults.append(InjectedFault("permission", 401, f"Bad credentials {TOKEN}"))
    bot.say("/vkfarm run gemm")
    bot.say("/vkfarm cancel")
    (error,) = bot.http.get("/api/github").json()["repos"][0]["errors"]
    assert "401" in error
    assert "hunter2" not in error + caplog.text
    assert bot.runs() == [(A, "planning")]
    bot.wait()
    assert bot.runs() == [(A, "cancelled"), (A, "cancelled")]
    assert bot.http.get("/api/github").json()["repos"][0]["errors"] == []


def test_two_coordinators_do_everything_once(bot, github, tmp_path):
    other = Bot(bot.database, tmp_path / "other", github)
    for number in range(1, 6):
        request = signed("pull_request", github.push(number, f"{number:040x}"))
        for receiver in (bot, other):
            receiver.http.post(**request)
            receiver.http.post(**signed("issue_comment", github.say(number, "/vkfarm cancel", "stranger")))
    with ThreadPoolExecutor() as threads:
        list(threads.map(Bot.poll, (bot, other)))
    bot.work()
    assert len(bot.runs()) == len(github.statuses) == 5
    assert [len(github.said(number)) for number in range(1, 6)] == [1] * 5


def test_an_app_makes_check_runs(app, bot, github):
    github.faults += [InjectedFault("POST .*/check-runs", applied=True), InjectedFault(POST, applied=True)]
    bot.measure(A, SLOWER)
    bot.wait()
    ((check,), (comment,)) = github.check_runs, github.said()
    assert (check["name"], check["conclusion"], github.statuses) == ("vkfarm/kernels", "failure", [])
    assert check["output"] == {"title": "Slower on AMD", "summary": comment}
    bot.say(f"/vkfarm accept {A} it is worth it")
    assert (check["conclusion"], len(github.app_tokens)) == ("neutral", 1)
    github.app_tokens.clear()
    bot.say("/vkfarm run")
    bot.wait()
    assert [check["status"] for check in github.check_runs] == ["completed", "in_progress"]
    bot.plan(2, [AMD])
    bot.finish(2, AMD, result("undecided"))
    assert github.check_runs[1]["conclusion"] == "action_required"
