from datetime import timedelta

import pytest

from tests.fixtures.history import spin
from tests.fixtures.store import device, result
from tests.forge.support import AMD, NVIDIA, A, B, C
from vkfarm.report.model import Acceptance
from vkfarm.store import results, runs
from vkfarm.store.fleet import inventory
from vkfarm.store.history import acceptances
from vkfarm_coordinator.forge.command import AcceptCommand, RunCommand, command_line, parse
from vkfarm_coordinator.forge.github.posting import OUTDATED
from vkfarm_coordinator.forge.reporter import report_changes
from vkfarm_coordinator.scheduler.planner import RunPlanner

SLOWER = result("slower", change=0.142, interval=(0.139, 0.145), base_us=98.6, head_us=112.6)
FASTER = result("faster", change=-0.2, interval=(-0.21, -0.19), base_us=100, head_us=80)
SAME = result("same", change=0.001, interval=(-0.002, 0.004), base_us=100, head_us=100.1)


def headlines(github):
    return [body.split("\n")[1] for body in github.said()]


def test_one_comment_is_edited_as_pools_finish(bot, github):
    bot.push(A, target="release")
    assert bot.sql("SELECT request ->> 'target' AS target, priority FROM runs") == [
        {"target": "release", "priority": 0}
    ]
    bot.plan(1, [NVIDIA, AMD])
    assert (github.said(), github.status(A)[0]) == ([], "pending")
    bot.finish(1, NVIDIA, FASTER)
    assert headlines(github) == ["### ⏳ Faster on NVIDIA; still running on AMD Test Card"]
    bot.finish(1, AMD, SAME)
    assert headlines(github) == ["### 🟢 Faster on NVIDIA"]
    assert github.statuses[-1] == {
        "sha": A,
        "context": "vkfarm/kernels",
        "state": "success",
        "description": "Faster on NVIDIA",
        "target_url": "http://dashboard.test/run?run=1",
    }
    assert bot.http.get("/api/runs/1/markdown").json()["markdown"] == github.said()[0]
    before = len(github.requests)
    bot.wait()
    assert len(github.requests) == before


def test_a_new_comment_is_posted_only_when_the_outcome_turns_bad(bot, github):
    bot.measure(A, FASTER)
    bot.measure(B, SLOWER)
    assert github.said()[0] == OUTDATED
    assert headlines(github)[1:] == ["### 🔴 Slower on AMD"]
    bot.measure(C, SLOWER)
    bot.measure("d" * 40, result("unchanged"))
    assert headlines(github)[1:] == ["### 🟢 No kernel changed"]
    bot.measure("e" * 40, result("failed", detail="error: no such thing"))
    assert github.said()[:2] == [OUTDATED, OUTDATED]
    assert headlines(github)[2:] == ["### 🔴 Failed on AMD"]


def test_a_newer_push_cancels_and_nothing_late_overwrites_it(bot, github):
    old = github.push(1, A)
    bot.deliver("pull_request", old)
    bot.plan(1, [NVIDIA])
    bot.measure(B, FASTER)
    assert bot.runs() == [(A, "cancelled"), (B, "planned")]
    assert github.status(A)[0] == "error"
    bot.finish(1, NVIDIA, SLOWER)
    bot.deliver("pull_request", old)
    assert len(bot.runs()) == 2
    assert (headlines(github), github.status(B)[0]) == (["### 🟢 Faster on AMD"], "success")


def test_closing_reopening_retargeting_and_merging(bot, github):
    bot.push(A)
    bot.deliver("pull_request", github.change(1, title="Another title"))
    assert bot.runs() == [(A, "planning")]
    bot.deliver("pull_request", github.change(1, state="closed"))
    bot.deliver("pull_request", github.change(1, state="open"))
    bot.push(A, target="release")
    bot.deliver("pull_request", github.change(1, state="closed", merged_at="2026-01-01T00:00:00Z"))
    assert bot.runs() == [(A, "cancelled"), (A, "cancelled"), (A, "planning")]
    assert github.status(A) == ("pending", "Planning")


def test_a_change_to_no_kernel_is_green_and_silent_but_a_watched_file_is_named(bot, github):
    bot.measure(A, result("unchanged"))
    bot.measure(B, result("unsupported"))
    assert (github.said(), github.status(A), github.status(B)) == ([], *[("success", "No kernel changed")] * 2)
    bot.push(C)
    bot.plan(3, [AMD], uncovered=["src/host.cpp"])
    bot.finish(3, AMD, result("unchanged"))
    assert headlines(github) == ["### 🟡 No kernel changed; not measured: changes to src/host.cpp"]


def test_a_new_kernel_that_no_device_supports_is_not_green(bot, github):
    bot.push(A)
    bot.plan(1, [AMD])
    bot.sql("INSERT INTO diffs VALUES (1, 'gemm', '+ a line')")
    bot.finish(1, AMD, result("unsupported", detail="it lacks shaderInt8"))
    assert (headlines(github), github.status(A)[0]) == (["### 🟡 Nothing could run: it lacks shaderInt8"], "error")


def test_a_pool_that_answers_late_and_imported_results_reach_the_comment(bot, github):
    bot.push(A)
    bot.plan(1, [AMD], asleep=[AMD])
    assert github.status(A) == ("pending", "Not measured: AMD Test Card did not answer")
    bot.sql("UPDATE watches SET changed_at = now() - interval '3 days'")
    bot.work()
    assert bot.sql("SELECT FROM watches WHERE due BETWEEN now() + interval '50 s' AND now() + interval '60 s'") == [{}]
    bot.finish(1, AMD, SAME)
    assert github.status(A) == ("success", "No change in speed")
    bot.push(B, number=2)
    bot.plan(2, [NVIDIA])
    with bot.database.transaction() as connection:
        runs.expect(connection, 1, NVIDIA.key, 1, "imported")
        results.append(connection, 1, NVIDIA.key, SLOWER)
    bot.work()
    assert github.status(A) == ("failure", "Slower on NVIDIA (imported)")


def test_a_stranger_waits_for_approval_of_each_exact_commit(bot, github):
    bot.push(A, author="stranger")
    assert github.status(A) == ("pending", f"Waiting for a maintainer to comment: /vkfarm run {A}")
    for body, author in [
        (f"/vkfarm run {A}", "stranger"),
        (f"/vkfarm accept {A} trust me", "stranger"),
        ("/vkfarm run", "maintainer"),
        (f"/vkfarm run {A[:12]}", "maintainer"),
        (f"/vkfarm run {B}", "maintainer"),
    ]:
        bot.say(body, author)
    assert bot.runs() == []
    assert headlines(github) == [
        "Commands need write permission on this repository.",
        *[f"This commit needs approval by its full hash: comment `/vkfarm run {A}`."] * 2,
        f"`bbbbbbb` is not the head of this pull request. To run the head, comment `/vkfarm run {A}`.",
    ]
    github.comments.clear()
    bot.say(f"Looks fine.\r\n/vkfarm run {A}")
    bot.plan(1, [AMD])
    bot.finish(1, AMD, FASTER)
    bot.push(B, author="stranger")
    assert bot.runs() == [(A, "planned")]
    assert github.said() == [
        "<!-- vkfarm waiting -->\n### ⏳ Waiting for approval\n\n`bbbbbbb` has not been run. Someone with write "
        f"permission can approve this commit with a comment:\n\n```text\n/vkfarm run {B}\n```"
    ]


def test_a_push_between_an_approval_and_its_reading_is_not_approved(bot, github):
    bot.push(A, author="stranger")
    approval = github.say(1, f"/vkfarm run {A}")
    github.push(1, B, author="stranger")
    bot.deliver("issue_comment", approval)
    assert bot.runs() == []


def test_whose_pull_requests_run_unasked(bot, github):
    bot.register(trusted=("Friend",))
    bot.push(A, 1, author="friend")
    bot.push(B, 2, author="maintainer", fork="stranger")
    bot.push(B, 3, author="unknown[bot]", fork="acme")
    bot.push(C, 4, author="owner", fork="acme")
    bot.say("/vkfarm cancel", "friend")
    assert bot.runs() == [(A, "planning"), (C, "planning")]
    bot.push(A, 5, author="stranger")
    assert github.status(A) == ("pending", "Planning")


def test_accepting_passes_regressions_and_never_missing_data(bot, github):
    bot.push(A)
    bot.plan(1, [AMD, NVIDIA], asleep=[NVIDIA])
    bot.say(f"/vkfarm accept {A} in advance")
    assert "nothing to accept" in github.said()[-1]
    bot.finish(1, AMD, SLOWER)
    bot.say(f"/vkfarm accept {B} another commit")
    assert github.status(A)[0] == "failure"
    bot.say(f"/vkfarm accept {A[:7]} needed for @everyone")
    assert github.status(A)[0] == "pending"
    bot.finish(1, NVIDIA, SAME)
    assert github.status(A) == ("success", "Accepted: slower on AMD")
    assert bot.sql("SELECT commit, author FROM acceptances") == [{"commit": A, "author": "maintainer"}]
    text = bot.http.get("/api/runs/1/markdown").json()["markdown"]
    assert text in github.said()
    assert "Accepted by maintainer: `needed for @everyone`" in text
    bot.measure(B, SLOWER)
    assert github.status(B)[0] == "failure"


def test_a_removed_case_can_be_accepted(bot, github):
    bot.measure(A, result("removed", coverage_lost=True))
    assert github.status(A)[0] == "error"
    bot.say(f"/vkfarm accept {A} nobody uses that size")
    assert github.status(A)[0] == "success"


def test_cancel_and_a_filtered_run_are_not_green(bot, github):
    bot.push(A)
    bot.say("/vkfarm cancel")
    assert github.status(A) == ("error", "Cancelled")
    bot.say("/vkfarm run gemm/*")
    assert bot.sql("SELECT request #> '{selection,only}' AS globs FROM runs WHERE id = 2") == [{"globs": ["gemm/*"]}]
    bot.plan(2, [AMD])
    bot.finish(2, AMD, SAME)
    assert github.status(A) == ("error", "No change in speed; only gemm/* was run")
    bot.say("/vkfarm cancel")
    bot.say("/vkfarm dance")
    assert headlines(github)[1:] == [
        "Nothing is running for this pull request.",
        "The commands are `/vkfarm run [SHA] [FILTER]`, `/vkfarm cancel` and `/vkfarm accept SHA REASON`.",
    ]


def test_a_refused_run_fails_its_check_with_a_description_that_github_takes(bot, github):
    bot.push(A)
    with bot.database.transaction() as connection:
        runs.refuse(connection, 1, "vkfarm.toml: 💥 " + "long " * 100)
    bot.work()
    assert github.status(A)[1].startswith("Could not run: vkfarm.toml: ? long")
    assert headlines(github) == ["### ❌ Could not run"]


@pytest.mark.parametrize(
    "body",
    ["> /vkfarm run", "try `/vkfarm run`", "````\n```\n/vkfarm run\n````", "/vkfarmer", "<!-- vkfarm -->\n/vkfarm run"],
)
def test_what_only_mentions_a_command_is_none(body):
    assert command_line(body) == ""


def test_commands_as_people_type_them():
    assert parse(
        command_line("```\nlog\n```\n> <!-- vkfarm run 1 -->\n /VKFARM  Run `ABCDEF1` conv2d 'gemm/*' ")
    ) == RunCommand("abcdef1", ("conv2d", "gemm/*"))
    assert parse("/vkfarm accept abcdef1 it's fine") == AcceptCommand("abcdef1", "it's fine")


@pytest.mark.parametrize("separator", ["\v", "\f", "\x1c", "\x85", "\u2028", "\u2029"])
def test_a_quoted_line_stays_quoted_whatever_is_in_it(separator):
    assert command_line(f"> Thanks!{separator}/vkfarm run {A}\r\n\r\nYou are welcome.") == ""


def test_a_run_that_is_owed_nothing_rests_until_it_is_accepted(bot, github):
    bot.measure(A, SLOWER)
    bot.sql("UPDATE watches SET changed_at = now() - interval '1 year'")
    bot.work()
    assert bot.sql("SELECT due > now() + interval '23 hours' AS resting FROM watches") == [{"resting": True}]
    with bot.database.transaction() as connection:
        acceptances.add(connection, "kernels", A, Acceptance(author="maintainer", reason="worth it"))
    assert report_changes(bot.context, bot.forge)


def from_an_old_branch(bot, history, then, change, now, target="main"):
    """Plan, with the real planner, a pull request that forked before the main branch got the files `now`."""
    history.commit({"README": "Words", **then})
    history.git("branch", "release")
    history.git("switch", "--quiet", "--create", "topic")
    head = history.commit(change)
    history.git("switch", "--quiet", "main")
    history.commit(now)
    with bot.database.transaction() as connection:
        inventory.register(connection, device(AMD), timedelta(hours=1))
    bot.push(head, target=target)
    assert RunPlanner(bot.database, bot.context.mirrors, lambda: None).step()
    bot.work()
    return head


@pytest.mark.parametrize(
    ("then", "target"),
    [
        pytest.param({}, "main", id="before the shader"),
        pytest.param({"spin.comp": "#version 450\nvoid main() {}"}, "main", id="another interface"),
        pytest.param({"spin.comp": spin()["spin.comp"]}, "main", id="the same shader"),
        pytest.param({}, "release", id="its target has none either"),
    ],
)
def test_documentation_on_a_branch_from_before_the_manifest_passes(bot, github, history, then, target):
    head = from_an_old_branch(bot, history, then, {"README": "More words"}, spin(), target)
    if bot.sql("SELECT FROM jobs"):  # Where the old shader builds, the pool runs its plan for the first time.
        bot.finish(1, AMD, result("unchanged", "spin/default/N=2048", head_us=1.0))
    assert (github.status(head), github.said()) == (("success", "No kernel changed"), [])


def test_a_changed_shader_that_the_borrowed_manifest_does_not_fit_is_not_green(bot, github, history):
    then, change = ({"spin.comp": f"#version 450\nlayout(local_size_x = {x}) in;\nvoid main() {{}}"} for x in (1, 2))
    state, description = github.status(from_an_old_branch(bot, history, then, change, spin()))
    assert (state, description) == ("failure", "Failed on AMD")


def test_a_shader_on_a_branch_from_before_the_manifest_is_measured(bot, github, history):
    def suite(cost, *names):
        return {f"gpu/{name}": spin(cost)[name] for name in names}

    bot.register(suite="gpu/vkfarm.toml")
    head = from_an_old_branch(bot, history, suite("1", "spin.comp"), suite("2", "spin.comp"), suite("1", "vkfarm.toml"))
    assert github.status(head)[0] == "pending"
    assert bot.sql("SELECT benchmarks FROM jobs") == [{"benchmarks": ["spin/default/N=2048"]}]
    bot.finish(1, AMD, SLOWER)
    assert "so both use that of main" in github.said()[0]


@pytest.mark.parametrize(("then", "change"), [({}, {"README": "More words"}), (spin(), {"vkfarm.toml": None})])
def test_no_manifest_is_borrowed_where_there_is_none_or_the_branch_deletes_it(bot, github, history, then, change):
    state, description = github.status(from_an_old_branch(bot, history, then, change, {}))
    assert (state, github.said()) == ("error", [])
    assert description.startswith("Could not run: vkfarm.toml: no such manifest")


@pytest.mark.parametrize("order", [(SLOWER, SAME), (SAME, SLOWER)])
def test_pull_requests_of_one_commit_show_the_worse_answer_while_both_are_open(bot, github, order):
    for number, answer in enumerate(order, 1):
        bot.measure(A, answer, number=number, target=f"release-{number}")
    failing = order.index(SLOWER) + 1
    assert github.status(A) == ("failure", f"#{failing}: Slower on AMD")
    bot.deliver("pull_request", github.change(failing, state="closed"))
    assert github.status(A) == ("success", "No change in speed")


def test_a_pass_stands_for_no_other_target_that_awaits_approval(bot, github):
    bot.measure(A, SAME)
    bot.push(A, 2, author="stranger")
    assert github.status(A)[0] == "success"
    bot.push(A, 2, author="stranger", target="release")
    assert github.status(A) == ("pending", f"#2: Waiting for a maintainer to comment: /vkfarm run {A}")
    bot.push(B, 2, author="stranger", target="release")
    assert github.status(A)[0] == "success"


def test_a_pull_request_does_not_hide_the_failure_of_a_main_branch_commit(bot, github, history):
    tip = history.commit(spin())
    bot.follow()
    bot.plan(1, [AMD])
    bot.finish(1, AMD, SLOWER)
    bot.measure(tip, SAME, target="release")
    assert github.status(tip)[0] == "failure"
