"""These tests check that the pages give the whole answer, and no false one."""

import altair
from psycopg.types.json import Jsonb

from tests.dashboard.conftest import rows_of
from tests.fixtures.store import pool, result
from tests.fixtures.tables import GEMM, MadeUp, samples, timed
from vkfarm.store import runs


def test_a_split_comes_with_its_advice_and_override(show, made_up, acme, globex):
    loss = timed(0.2, base_plan="old", head_plan="new", undo={"defines": {"TILE": 8}})
    made_up.run(made_up.commit(), [(acme, [timed(-0.05)]), (globex, [loss])])
    shown = show("run")
    assert "Advice for gemm: keep this for Acme only. To undo the loss on Globex, add this" in shown.text
    assert "Globex" in shown.app.code[0].value
    assert "TILE = 8" in shown.app.code[0].value


def test_a_large_run_has_each_devices_spread(show, made_up, acme, globex, drawn):
    many = [timed((size - 80) / 100, f"rope/default/N={size}") for size in range(101)]
    made_up.run(made_up.commit(), [(acme, [*many, timed(0.9, "rope/other/N=1")]), (globex, [timed(0.0)])])
    shown = show("run", only="ROPE n=100", show="All")
    assert "N=100 ▲ +20.0 % [+19.8, +20.2] · 1 of 103 benchmarks" in shown.text
    ours, theirs = rows_of(drawn[0], "median")
    assert [round(ours[name], 2) for name in ("best", "lower", "median", "upper")] == [-0.8, -0.55, -0.3, -0.05]
    assert (ours["caption"], ours["benchmark"]) == ("20 of 101 slower (19.8 %), worst +20.0 %", "rope/default/N=100")
    assert theirs["caption"] == "0 of 1 slower (0 %), worst +0.0 %"
    altair.LayerChart.validate(drawn[0])


def test_a_result_gives_its_accuracy_what_changed_and_its_conditions(show, made_up, acme):
    conditions = {"power_w": 179.1, "replay": "exact"}
    more = {"base_error": 1e-7, "head_error": 2e-4, "detail": "changed: constant 1 128 → 64", "conditions": conditions}
    run = made_up.run(made_up.commit(), [(acme, [timed(-0.1, samples=samples(100, 90), **more)])])
    shown = show("run", run=run, pool=acme.key, benchmark=GEMM)
    assert f"Base → head {GEMM} Acme Test Card 1.0e-07 → 2.0e-04, less accurate" in shown.text
    assert f"recorded work Benchmark Devices Base → head {GEMM} Acme Test Card changed: constant 1" in shown.text
    assert "What changed changed: constant 1 128 → 64" in shown.text
    assert "power 179.1 W" in shown.text
    assert {(row["benchmark"], row["device"]) for row in shown.csv(1)} == {(GEMM, "Acme Test Card")}


def test_an_accepted_run_says_by_whom_and_why(show, made_up, acme):
    made_up.run(commit := made_up.commit(), [(acme, [timed(0.1)])])
    made_up.accept(commit)
    for view in ("run", "runs"):
        text = show(view).text
        assert "Accepted by A. Maintainer: Worth it" in text
        assert "regressed" not in text


def test_a_cancelled_run_waits_for_nobody(show, made_up, acme):
    run = made_up.run(made_up.commit(), [(acme, [result("new", head_us=1.0)]), (pool("Globex"), 2)])
    with made_up.database.transaction() as connection:
        runs.cancel(connection, run)
    shown = show("run")
    assert "cancelled: 0 of 2" in shown.text
    assert "waiting" not in shown.text
    assert "did not answer" not in shown.text


def test_the_lists_keep_to_the_chosen_repository(show, made_up, acme):
    other = MadeUp(made_up.database, "other")
    made_up.run(made_up.commit("Ours"), [(acme, [timed(0.0)])])
    for answer in ([timed(0.0)], 1):
        other.run(other.commit("Theirs"), [(acme, answer)])
    overview = show("overview", repo="kernels")
    assert "Theirs" not in overview.text + show("runs", repo="kernels").text
    assert len(show("runs").csv()) == 3
    assert (overview.csv(), overview.reader().fieldnames[:3]) == ([], ["benchmark", "vendor", "device"])


def test_a_range_that_was_planned_at_once_has_a_time_at_every_commit(show, made_up, acme):
    made_up.commit()
    change = timed(0.1, base_plan="old", head_plan="new")
    for answer in (result("unchanged", head_plan="old"), change, result("unchanged", head_plan="new")):
        made_up.run(made_up.commit(), [(acme, [answer])])
    assert [round(float(row["us"])) for row in show("history").csv()] == [100, 110, 110]
    assert [round(float(row["us"])) for row in show("vendors", commit="main").csv()] == [110]


def test_filtered_runs_take_no_benchmark_off_the_list(show, made_up, acme):
    made_up.run(made_up.commit(), [(acme, [timed(0.0), timed(0.0, "rope/default/N=512")])])
    for _ in range(6):
        made_up.run(made_up.commit(), [(acme, [timed(0.0)])])
    made_up.sql("UPDATE runs SET request = %s WHERE id > 1", Jsonb({"selection": {"only": ["gemm"]}}))
    assert "rope / default / N=512" in show("history").app.selectbox("benchmark").options


def test_pasted_results_are_not_called_paired(show, made_up):
    made_up.commit()
    made_up.run(made_up.commit(), [(pool(), [timed(0.1, conditions={"pairing": "unpaired"})])], source="imported")
    text = show("history").text
    assert "Acme Test Card (imported) are unpaired" in text
    assert " paired" not in text


def test_vendors_names_each_cases_best_where_no_variant_serves_all(show, made_up, acme):
    times = {"small/M=1": 1.0, "small/M=2": None, "large/M=1": None, "large/M=2": 4.0, "odd/M=2": 5.0}
    ranked = [result("new" if time else "unsupported", f"gemm/{name}", head_us=time) for name, time in times.items()]
    made_up.run(made_up.commit(main=False), [(acme, ranked)], kind="bench")
    made_up.sql("""UPDATE runs SET request = '{"commit": "Tiles"}'""")
    text = show("vendors", commit="Tiles", kernel="nope").text
    assert "M=1 small 1.00 µs M=2 large 4.00 µs" in text
    assert "no results for a kernel named nope" in text
    assert "--bench" not in text
    assert "neither a hash nor a branch" in show("vendors", commit="nope").text


def test_a_compile_error_after_a_wrong_output_reaches_overview(show, made_up, acme):
    made_up.commit()
    for verdict in ("wrong", "failed"):
        made_up.run(made_up.commit(), [(acme, [result(verdict)])])
    made_up.index_regressions()
    assert show("overview").text.startswith("main is wrong on Acme, failing on Acme")
