"""These tests check what Overview and History say about the main branch."""

import altair
import pytest
from psycopg.types.json import Jsonb

from tests.dashboard.conftest import RenderedPage, rows_of
from tests.fixtures.store import pool, result
from tests.fixtures.tables import GEMM, timed
from vkfarm.store.dashboard import branch
from vkfarm_coordinator.history.drivers import DriverWatcher


def test_overview_names_the_vendor_the_commit_and_what_is_not_measured(show, made_up, acme, globex):
    made_up.commit()
    slow = made_up.commit("Load only if in range")
    made_up.run(slow, [(acme, [timed(-0.05)]), (globex, [timed(0.24)])])
    skipped = made_up.commit("Never posted")
    made_up.run(made_up.commit(), [(acme, [timed(0.0)]), (globex, 3)])
    made_up.index_regressions()
    shown = show("overview")
    assert shown.text.startswith("main is slower on Globex kernels")
    assert (
        f"{slow.hash[:7]} Load only if in range A. Tester · 60 min ago · ▲ +24.0 % Test Card {GEMM} open" in shown.text
    )
    assert f"Acme ? none so far Test Card ? {skipped.hash[:7]} was skipped on Test Card Globex ▲ 1 slower" in shown.text
    assert "The tip is not measured on Test Card" in shown.text
    assert "no results for 1 of the last 3 commits" in shown.text
    assert "still running on Globex Test Card" in shown.text.partition("Running now")[2]
    assert [(row["head"], row["vendor"], row["state"]) for row in shown.csv()] == [(slow.hash, "Globex", "open")]
    made_up.accept(slow)
    made_up.index_regressions()
    assert show("overview").text.startswith("No open regression on main, but")
    assert "accepted A. Maintainer: Worth it" in show("history").text


def test_an_inherited_fault_or_a_slower_variant_at_the_tip_is_never_green(show, made_up, acme, globex):
    made_up.commit()
    still_wrong = result("unchanged", GEMM, conditions={"last_verdict": "wrong"})
    run = made_up.run(made_up.commit(), [(acme, [still_wrong]), (globex, [timed(0.3, "gemm/tiled/M=1")])])
    made_up.index_regressions()
    overview, page = show("overview").text, show("run", run=run).text
    assert "“already broken” on Acme" in overview
    assert "“slower variant” on Globex" in overview
    assert "Already broken: gemm" in page
    assert "✓" not in overview + page


def test_creep_and_its_culprit(show, made_up, acme, drawn):
    commits = [made_up.commit(f"Step {number}") for number in range(11)]
    run = made_up.run(commits[-1], [(acme, [timed(0.04)])], base=commits[0])
    made_up.sql("INSERT INTO creep_checks VALUES (%s)", run)
    made_up.index_regressions()
    assert f"Creep over 10 commits, {commits[0].hash[:7]}..{commits[-1].hash[:7]} ▲ +4.0 %" in show("overview").text
    search = made_up.bisected(run, (commits[7], acme, timed(0.1, "sum/default/N=1")), (commits[4], acme, timed(0.04)))
    text = show("overview").text
    assert f"{commits[4].hash[:7]} Step 4 Found by bisecting" in text
    assert "Step 7" not in text, "that one is another benchmark's"
    assert f"culprit {commits[4].hash[:7]} +4.0 %" in show("run", run=search).text
    assert f"open Accept {commits[4].hash[:7]}… Running" in text
    points = [(row["position"], row["verdict"]) for row in show("history").csv()]
    assert points == [("0", "base"), ("4", "slower"), ("10", "timed")]
    assert [row["caption"] for row in rows_of(drawn[0], "caption")] == [f"{commits[4].hash[:7]} Step 4"]


def test_history_is_in_git_order_and_marks_what_else_changed(show, made_up, acme, drawn):
    commits = [made_up.commit(f"Step {number}") for number in range(4)]
    made_up.run(commits[3], [(acme, [timed(0.0, base_us=110.0, engine="vulkan")])], compiler="glslc 2")
    made_up.run(commits[1], [(acme, [timed(0.0)])], compiler="glslc 1")
    made_up.run(commits[2], [(acme, [timed(0.1)])], compiler="glslc 2")
    made_up.run(made_up.commit(main=False), [(acme, [timed(9.0)])])
    old = made_up.devices[acme.key]
    made_up.leave(old)
    new = made_up.join(pool(driver="2.0"), old.host).pool
    DriverWatcher(made_up.database, lambda: None).step()
    (first,) = made_up.sql("SELECT run FROM first_measurements")
    times = [result("new", head_us=132.0, engine="vulkan", threshold=0.01), result("wrong", "add/default/N=1")]
    made_up.run(commits[3], [(new, times)], kind="bench", **first)
    made_up.index_regressions()

    shown = show("history", benchmark=GEMM)
    lines = [(row["subject"], row["driver"], round(float(row["us"]))) for row in shown.csv()]
    assert sorted(lines) == [
        ("Step 0", "1.0", 100),
        ("Step 1", "1.0", 100),
        ("Step 2", "1.0", 110),
        ("Step 3", "1.0", 110),
        ("Step 3", "2.0", 132),
    ]
    assert [row["subject"] for row in shown.csv()] == [line[0] for line in sorted(lines)]
    (chart,) = drawn
    markers = [
        (row["position"], row["changed"], row["detail"].rpartition(": ")[2]) for row in rows_of(chart, "changed")
    ]
    assert markers == [(2, "compiler", "glslc 1 → glslc 2"), (3, "driver", "1.0 → 2.0"), (3, "engine", "kp → vulkan")]
    assert [(row["position"], row["caption"]) for row in rows_of(chart, "caption")] == [
        (2, f"{commits[2].hash[:7]} Step 2")
    ]
    assert "1.0 → 2.0 ▲ slower +20.0 % (threshold 5 %) unpaired" in shown.text
    assert "A new driver No commit is to blame" in show("overview").text
    altair.LayerChart.validate(chart)


def test_a_check_for_creep_does_not_blame_the_tip_for_a_known_regression(show, made_up, acme, drawn):
    anchor, slow, tip = (made_up.commit(subject) for subject in ("Anchor", "Slow", "Documentation"))
    made_up.run(slow, [(acme, [timed(0.1)])])
    made_up.run(tip, [(acme, [result("unchanged", head_us=110.0)])])
    made_up.sql("INSERT INTO creep_checks VALUES (%s)", made_up.run(tip, [(acme, [timed(0.1)])], base=anchor))
    assert [regression["head"] for regression in made_up.index_regressions()] == [1]
    assert [row["verdict"] for row in show("history").csv()] == ["base", "slower", "timed"]
    assert [row["position"] for row in rows_of(drawn[0], "caption")] == [1]


def test_drift_between_days_is_no_step_but_a_new_driver_is(show, made_up, acme, drawn):
    commits = [made_up.commit() for _ in range(3)]
    made_up.run(commits[1], [(acme, [timed(0.1, base_us=100.0)])])
    made_up.run(commits[2], [(acme, [timed(0.0, base_us=200.0, head_plan="a")])])
    made_up.run(made_up.commit(), [(acme, [result("new", head_us=300.0, head_plan="a")])], kind="bench")
    made_up.leave(old := made_up.devices[acme.key])
    new = made_up.join(pool(driver="2.0"), old.host).pool
    DriverWatcher(made_up.database, lambda: None).step()
    made_up.run(made_up.main[-1], [(new, [result("new", head_us=150.0, head_plan="a")])], kind="bench")
    for scale, expected in (("Changes", [0, 0.1, 0.1, 0.1, -0.45]), ("Times", [100, 110, 200, 300, 150])):
        show("history", scale=scale)
        rows = max(drawn[-1]["datasets"].values(), key=len)
        assert [row["value"] for row in sorted(rows, key=lambda row: row["device"])] == pytest.approx(expected)


def test_a_choice_goes_into_the_url(show, made_up, acme):
    made_up.run(made_up.commit(), [(acme, [timed(0.0), timed(0.0, "sum/default/N=1")])])
    app = show("history").app.selectbox("benchmark").select("sum/default/N=1").run()
    assert app.query_params["benchmark"] in ("sum/default/N=1", ["sum/default/N=1"])
    assert RenderedPage(app, []).text.startswith("sum/default/N=1")


@pytest.mark.parametrize("gap", ["asleep", "unsupported", "a part of the suite"])
def test_overview_is_not_green_where_the_tip_is_not_measured(show, made_up, acme, globex, gap):
    made_up.run(made_up.commit(), [(acme, [timed(0.0)]), (globex, [timed(0.0)])])
    assert show("overview").text.startswith("No open regression on main kernels")
    tip = made_up.commit()
    made_up.run(tip, [(acme, [timed(0.0)])])
    run = made_up.run(tip, [(globex, {"asleep": 1, "unsupported": [result("unsupported")]}.get(gap, [timed(0.0)]))])
    if gap == "a part of the suite":
        made_up.sql("UPDATE runs SET request = %s WHERE id = %s", Jsonb({"selection": {"only": ["gemm"]}}), run)
    text = show("overview").text
    assert text.startswith("No open regression on main, but its tip is not measured on Globex Test Card")
    assert "Acme ✓ none open Test Card Globex ? none so far" in text


def test_choosing_another_repository_forgets_the_commit(show, made_up, acme):
    commit = made_up.commit()
    made_up.run(commit, [(acme, [timed(0.0)])])
    made_up.sql("INSERT INTO repos (name, url, main_branch, suite) SELECT 'other', url, main_branch, suite FROM repos")
    shown = show("history", at=commit.hash.upper())
    assert shown.text.startswith(GEMM)
    assert "at" not in shown.app.selectbox("repo").select("other").run().query_params


def test_an_undecided_tip_is_not_green_until_a_run_decides_it(show, made_up, acme):
    made_up.commit()
    tip = made_up.commit()
    made_up.run(tip, [(acme, [result("undecided")])])
    assert show("overview").text.startswith("No open regression on main, but its tip is undecided on Acme Test Card")
    made_up.run(tip, [(acme, [timed(0.0)])])
    made_up.sql("UPDATE runs SET request = %s", Jsonb({"selection": {"only": ["gemm"]}}))  # As in the demo.
    assert "Acme ✓ none open" in show("overview").text


def test_an_undecided_commit_is_still_named_behind_the_tip(show, made_up, acme, globex):
    made_up.commit()
    unsure = made_up.commit()
    made_up.run(unsure, [(acme, [result("undecided")]), (globex, [timed(0.0)])])
    made_up.run(made_up.commit(), [(acme, [timed(0.0)]), (globex, [result("undecided")])])
    text, short = show("overview").text, unsure.hash[:7]
    assert text.startswith(f"No open regression on main, but its tip and {short} are undecided on ")
    assert f"Acme ? none so far Test Card ? {short} is undecided on Test Card Globex ? none so far" in text


@pytest.mark.parametrize(
    ("base", "head", "answer", "settled"),
    [
        pytest.param(0, 1, timed(0.0), True, id="a rerun"),
        pytest.param(0, 2, timed(0.0), True, id="a run across it"),
        pytest.param(1, 2, result("removed"), True, id="removal"),
        pytest.param(1, 2, timed(0.0), False, id="a later change"),
        pytest.param(3, 1, timed(0.0), False, id="against another branch"),
        pytest.param(0, 2, timed(0.0, "sum/default/N=1"), False, id="another benchmark"),
    ],
)
def test_what_settles_an_undecided_commit(made_up, acme, base, head, answer, settled):
    commits = [made_up.commit(main=main) for main in (True, True, True, False)]
    made_up.run(commits[1], [(acme, [result("undecided")])])
    made_up.run(commits[head], [(acme, [answer])], base=commits[base])
    with made_up.database.transaction() as connection:
        found = branch.undecided(connection, branch.newest_runs(connection, made_up.repo))
    assert [row.commit for row in found] == ([] if settled else [commits[1].hash])


@pytest.mark.parametrize("state", ["queued", "abandoned"])
def test_a_commit_is_named_until_its_run_has_been_answered(show, made_up, acme, state):
    commits = [made_up.commit() for _ in range(4)]
    for commit in (commits[1], commits[3]):
        made_up.run(commit, [(acme, [timed(0.0)])])
    made_up.run(commits[2], [(acme, 1)])
    made_up.sql("UPDATE jobs SET state = %s WHERE state = 'queued'", state)
    assert show("overview").text.startswith(f"No open regression on main, but {commits[2].hash[:7]} is not measured")
    made_up.run(commits[2], [(acme, [timed(0.0)])])
    assert "✓ none open" in show("overview").text


def test_an_accepted_culprit_is_not_offered_again(show, made_up, acme):
    commits = [made_up.commit() for _ in range(5)]
    run = made_up.run(commits[4], [(acme, [timed(0.21)])], base=commits[0])
    made_up.bisected(run, (commits[1], acme, timed(0.1)), (commits[2], acme, timed(0.1)))
    made_up.accept(commits[1])
    made_up.index_regressions()
    assert f"open Accept {commits[2].hash[:7]}… {commits[1].hash[:7]} is accepted" in show("overview").text
