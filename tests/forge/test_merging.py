"""A required check must never block a merge for want of an answer: in a merge queue, on Re-run, or for an outsider."""

import pytest

from tests.fixtures.history import SPIN_MANIFEST, spin
from tests.fixtures.store import result
from tests.fixtures.tables import timed
from tests.forge.support import AMD
from vkfarm.store import harnesses


def branch_off(history, start, files, ref):
    history.git("switch", "--quiet", "--detach", start)
    history.git("update-ref", ref, head := history.commit(files))
    history.git("switch", "--quiet", "main")
    return head


def enqueue(history, number, ahead, files):
    ref = f"refs/heads/gh-readonly-queue/main/pr-{number}-{ahead}"
    return branch_off(history, ahead, files, ref), ref


def event(github, action, **fields):
    return {"action": action, "repository": {"full_name": github.name}, "sender": {"login": "maintainer"}, **fields}


def conclude(bot, commit, answer):
    run = max(number for number, (asked, _) in enumerate(bot.runs(), 1) if asked == commit)
    bot.plan(run, [AMD])
    bot.finish(run, AMD, answer)


def test_each_entry_of_a_queue_is_run_against_the_one_ahead(bot, github, history):
    main = history.commit(spin())
    bot.follow()
    first, first_ref = enqueue(history, 1, main, spin("2"))
    rebased = branch_off(history, first, {"a": "1"}, "refs/heads/scratch")
    second, second_ref = enqueue(history, 2, rebased, {"a": "2"})
    bot.follow()
    bot.follow()
    sides = bot.sql("SELECT base, head FROM runs WHERE id > 1 ORDER BY id")
    assert sides == [{"base": main, "head": first}, {"base": first, "head": second}]
    assert github.status(first)[0] == github.status(second)[0] == "pending"

    history.git("merge", "--quiet", "--ff-only", first)
    for ref in (first_ref, second_ref):
        history.git("update-ref", "-d", ref)
    bot.follow()
    assert bot.runs()[1:] == [(first, "planning"), (second, "cancelled")], "the merged commit is not run twice"
    conclude(bot, first, timed(0.0))
    assert (github.status(first)[0], github.said(1)) == ("success", [])


@pytest.mark.parametrize("name", ["merge_group", "push"])
def test_a_webhook_has_the_queue_read_at_once(bot, github, history, name):
    main = history.commit(spin())
    bot.follow()
    head, ref = enqueue(history, 1, main, spin("2"))
    group = {"head_sha": head, "head_ref": ref, "base_sha": main, "base_ref": "refs/heads/main"}
    assert bot.sql("SELECT source FROM cursors WHERE due <= now()") == []
    bot.deliver(
        name, event(github, "checks_requested", merge_group=group) if name != "push" else event(github, "", ref=ref)
    )
    assert bot.sql("SELECT source FROM cursors WHERE due <= now()") == [{"source": "branch"}]


@pytest.mark.parametrize(
    ("answer", "state"),
    [(timed(0.2), "success"), (result("wrong"), "failure"), (timed(0.2, "a/default/N=1"), "failure")],
)
def test_an_acceptance_holds_in_the_queue_for_what_was_accepted(bot, github, history, answer, state):
    main = history.commit(spin())
    pull = branch_off(history, main, spin("2") | {"a": "1"}, "refs/pull/1/head")
    bot.measure(pull, timed(0.2))
    bot.say(f"/vkfarm accept {pull} it buys accuracy")
    queued, _ = enqueue(history, 1, main, spin("2"))
    bot.follow()
    conclude(bot, queued, answer)
    states = [status["state"] for status in github.statuses if status["sha"] == queued]
    assert [seen for seen in states if seen != "pending"] == [state]


@pytest.mark.parametrize("name", ["check_run", "check_suite"])
def test_the_rerun_button_runs_a_commit_again_once_and_approves_nothing(app, bot, github, history, name):
    def press(commit, check="vkfarm/kernels", action="rerequested", **more):
        fields = {"head_sha": commit, "pull_requests": []} | ({"name": check} if name == "check_run" else {})
        bot.deliver(name, event(github, action, **{name: fields}), **more)

    main = history.commit(spin())
    ours, theirs = (branch_off(history, main, spin(str(number)), f"refs/pull/{number}/head") for number in (2, 3))
    queued, _ = enqueue(history, 4, main, spin("4"))
    bot.follow()
    bot.push(ours, 2)
    bot.push(theirs, 3, author="stranger")
    for commit in (main, ours, queued):
        conclude(bot, commit, timed(0.2))
    before = len(bot.runs())
    press(main, action="completed")
    if name == "check_run":
        press(main, check="vkfarm/another")
    for commit in (main, ours, queued, theirs, "d" * 40) * 2:
        press(commit, delivery=commit)
    assert bot.runs()[before:] == [(main, "planning"), (ours, "planning"), (queued, "planning")]
    assert [check["status"] for check in github.check_runs if check["head_sha"] == main] == ["completed", "in_progress"]
    assert "needs approval" in github.said(3)[0]


HARNESS = """[harnesses.host]
paths = ["host"]
build = "true"
run = "true"
format = "google-benchmark"
"""


def test_an_outsider_passes_unasked_only_if_nothing_measured_or_watched_is_touched(bot, github, history):
    shader = spin()["spin.comp"].replace("layout(local", '#if 0\n#include "common.glsl"\n#endif\nlayout(local')
    manifest = 'watch = ["watched"]\n' + SPIN_MANIFEST + 'include = ["linked"]\n'
    (history.path / "linked").symlink_to("library")
    main = history.commit({"vkfarm.toml": manifest, "spin.comp": shader, "library/common.glsl": "", "later.comp": ""})
    history.commit({"vkfarm.toml": manifest + SPIN_MANIFEST.replace("spin", "later")})
    with bot.database.transaction() as connection:
        harnesses.keep(connection, "kernels", HARNESS)
    cases = [
        ({"README": "prose", "library/unused.glsl": ""}, "success"),
        ({"spin.comp": shader + "\n"}, "pending"),
        ({"vkfarm.toml": SPIN_MANIFEST}, "pending"),
        ({"library/common.glsl": "// in a dead branch, behind a link"}, "pending"),
        ({"common.glsl": "// this would be found first"}, "pending"),
        ({"watched/new": ""}, "pending"),
        ({"host/main.cpp": ""}, "pending"),
        ({"later.comp": "// only the target measures this"}, "pending"),
    ]
    for number, (files, state) in enumerate(cases, 1):
        head = branch_off(history, main, files, f"refs/pull/{number}/head")
        bot.push(head, number, author="stranger")
        assert github.status(head)[0] == state, files
    assert (bot.runs(), github.comments) == ([], [])

    history.git("branch", "has-it", head)
    bot.push(head, 20, author="stranger", target="has-it")
    assert github.status(head)[0] == "pending", "the other pull request of this commit still changes a kernel"


def test_an_outsider_waits_for_a_change_that_only_a_merge_or_a_link_brings_into_view(bot, github, history):
    shader = spin()["spin.comp"]
    manifest = 'watch = ["vendor/lib/shaders/*.glsl"]\n' + SPIN_MANIFEST
    fork = history.commit({"vkfarm.toml": manifest, "draft.comp": shader, "notes.md": "words"})
    history.commit({"draft.comp": None, "spin.comp": shader, "notes.md": None, "README.md": "words"})
    cases = [({"draft.comp": shader + "\n"}, "pending"), ({"vendor/lib": "a link or a submodule"}, "pending")]
    for number, (files, state) in enumerate([*cases, ({"notes.md": "more words"}, "success")], 1):
        head = branch_off(history, fork, files, f"refs/pull/{number}/head")
        bot.push(head, number, author="stranger")
        assert github.status(head)[0] == state, files


def test_an_outsider_cannot_turn_the_check_of_a_measured_commit_green(bot, github, history):
    head = branch_off(history, history.commit(spin()), spin("2"), "refs/pull/1/head")
    history.git("branch", "has-it", head)
    bot.measure(head, result("slower", change=0.14, interval=(0.13, 0.15), base_us=100.0, head_us=114.0))
    bot.sql("UPDATE pulls SET open = false")
    bot.push(head, 2, author="stranger", target="has-it")
    assert github.status(head)[0] != "success"
