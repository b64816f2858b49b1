"""These tests check what each page says, through Streamlit's AppTest and real Postgres."""

import csv
import io
import random
import re

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.dashboard.conftest import rows_of
from tests.fixtures.store import pool, result
from tests.fixtures.tables import GEMM, samples, timed
from vkfarm.model.result import Verdict
from vkfarm.report.headline import headline
from vkfarm.report.policy import exit_status
from vkfarm.store import reports
from vkfarm_dashboard import database
from vkfarm_dashboard.ui.spreadsheet import as_csv

VIEWS = ("overview", "runs", "run", "vendors", "history", "fleet")


def test_an_empty_farm_says_what_to_do_next(show, request):
    hints = {"runs": "vkfarm run REV", "run": "vkfarm run REV", "fleet": "vkfarm worker"}
    for view in VIEWS:
        assert hints.get(view, "vkfarm repo add") in show(view).text
    request.getfixturevalue("made_up")
    for view in ("overview", "vendors", "history"):
        assert "vkfarm run main" in show(view).text


def test_a_run_flags_a_split_and_one_result_shows_everything(show, made_up, acme, globex, drawn):
    base, head = made_up.commit(), made_up.commit()
    statistics = {"base_statistics": {"VGPRs": 10}, "head_statistics": {"VGPRs": 22}}
    loss = timed(0.24, samples=samples(100, 124), detail="1 replicate retaken", **statistics)
    run = made_up.run(head, [(acme, [timed(-0.05)]), (globex, [loss])])
    made_up.sql("INSERT INTO diffs VALUES (%s, 'gemm', '+if (inside)')", run)
    shown = show("run", run=run, pool=globex.key, benchmark=GEMM)
    assert "faster on Acme, slower on Globex ⇅ Split between vendors in 1 benchmark" in shown.text
    assert "M=64 ▼ -5.0 % [-5.2, -4.8] ▲ +24.0 % [+23.8, +24.2]" in shown.text
    assert "VGPRs 10 → 22" in shown.text
    log, diff, commands = (block.value for block in shown.app.code)
    assert (log, diff) == ("1 replicate retaken", "+if (inside)")
    assert f"vkfarm compare {base.hash[:12]} {head.hash[:12]} --only {GEMM} --engine kp" in commands
    assert [(row["vendor"], row["change"]) for row in shown.csv()] == [("Acme", "-0.05"), ("Globex", "0.24")]
    assert len(shown.csv(1)) == len(rows_of(drawn[1], "side")) == 120


def test_gains_and_losses_in_different_benchmarks_are_no_split(show, made_up, acme, globex):
    made_up.commit()
    made_up.run(made_up.commit(), [(acme, [timed(-0.05)]), (globex, [timed(0.2, "gemm/default/M=1")])])
    assert "Split" not in show("run").text


def test_a_large_run_is_shown_a_page_at_a_time_with_its_faults_first(show, made_up, acme, monkeypatch):
    monkeypatch.setattr("vkfarm_dashboard.sections.heat_map.CELLS", 20)
    quiet = [result("unchanged", f"add/default/N={size}") for size in range(45)]
    made_up.run(made_up.commit(), [(acme, [*quiet, result("wrong", "zoom/default/N=1")])])
    shown = show("run")
    assert "zoom/default N=1 ✖ wrong 1 of 46 benchmarks" in shown.text
    assert len(shown.csv()) == 46
    assert "✖ wrong add/default N=0" in show("run", show="All").text
    assert "N=44 unchanged 6 of 46 benchmarks · ← Previous" in show("run", show="All", skip=40).text


def test_vendors_gives_the_best_variants_their_costs_and_the_share_of_the_peak(show, made_up, acme, globex):
    def ranked(**times):
        return [
            result("new", f"gemm/{variant}/M={size}", head_us=time * size, flops=1e6 * size)
            if time
            else result("wrong", f"gemm/{variant}/M={size}")
            for variant, time in times.items()
            for size in (1, 2)
        ]

    made_up.run(made_up.commit(), [(acme, [result("new", "other/default/N=1", head_us=1.0, flops=4e4)])])
    answers = [
        (acme, ranked(default=100, clamp=105, branch=100, racy=90)),
        (globex, ranked(default=60, clamp=50, branch=60, racy=0)),
    ]
    made_up.run(made_up.commit(), answers, kind="bench")
    shown = show("vendors")
    assert "The cheapest for all is clamp, which costs at most +16.7 %, on Acme Test Card." in shown.text
    assert "branch +11.1 % +20.0 % clamp +16.7 % ★ best racy ★ best ✖ wrong" in shown.text
    assert "peak 40 GFLOP/s Test Card peak 20 GFLOP/s M=1 25 % 10 GFLOP/s 83 % 16.7 GFLOP/s" in shown.text
    assert "not the maker's figure" in shown.text
    assert len(shown.csv()) == 16


def test_recorded_results_say_so_everywhere(show, made_up):
    made_up.commit()
    made_up.run(made_up.commit(), [(pool(), [timed(0.1, flops=1e6, head_plan="a")])], source="recorded")
    made_up.run(made_up.commit(), [(pool(), [result("unchanged", flops=1e6, head_plan="a")])], source="recorded")
    made_up.index_regressions()
    assert [round(float(row["us"])) for row in show("vendors").csv()] == [110]
    for view in ("overview", "run", "vendors", "history"):
        shown = show(view)
        assert "Test Card (recorded)" in shown.text
        assert not re.search(r"Test Card(?! \(recorded\))", shown.text)
        assert {row["source"] for row in shown.csv()} == {"recorded"}


def test_fleet_gives_the_noise_the_queue_and_the_wait(show, made_up, acme, globex):
    made_up.run(made_up.commit(), [(acme, [timed(0.0)])])
    made_up.run(made_up.commit(), [(acme, 5), (globex, 2)])
    made_up.sql("UPDATE devices SET calibration = %s", Jsonb({"noise": 0.0021, "resolution": 0.007}))
    made_up.sql("UPDATE devices SET fault = 'it fell off the bus', online_until = now() WHERE pool = %s", globex.key)
    shown = show("fleet")
    assert shown.text.startswith("1 of 2 devices online, 7 jobs waiting")
    assert "0.21 % resolves 0.7 % 5 jobs about 60 s" in shown.text
    assert re.search("out of service it fell off the bus .* 2 jobs until a device returns", shown.text)
    assert [row["wait_seconds"] for row in shown.csv()] == ["60.0", ""]


def test_runs_are_listed_a_page_at_a_time_with_the_full_reports_headlines(show, made_up, acme, globex):
    chance = random.Random(5)
    names = [f"gemm/{variant}/M={size}" for variant in ("default", "a") for size in range(3)]
    for _ in range(25):
        verdicts = chance.sample(list(Verdict), 2)
        answers = [
            (device, [result(chance.choice(verdicts), name, coverage_lost=chance.random() < 0.05) for name in names])
            for device in (acme, globex)
        ]
        made_up.run(made_up.commit(), answers)
    with made_up.database.transaction() as connection:
        full = [
            (headline(report), str(int(exit_status(report)))) for report in reports.reports(connection, range(1, 26))
        ]
    rows = show("runs").csv() + show("runs", before=6).csv()
    assert [(row["headline"], row["status"]) for row in rows] == full
    assert [row["run"] for row in show("runs", commit=made_up.main[2].hash[:6]).csv()] == ["3"]


def test_a_bad_url_gets_its_cause(show, made_up, acme):
    made_up.run(made_up.commit(), [(acme, [timed(0.0)])])
    assert "there is no run 9" in show("run", run=9).text
    assert "run must be a number" in show("run", run="1; DROP").text
    assert "has no result for" in show("run", run=1, pool=acme.key, benchmark="a\0b").text
    assert "unknown repository 'nope'" in show("overview", repo="nope").text
    assert "commit abcdef has no run" in show("vendors", commit="abcdef").text
    assert "kernels has no benchmark named gone" in show("history", benchmark="gone").text


def test_a_failure_shows_no_traceback_and_nothing_can_be_written(show, made_up, monkeypatch):
    made_up.sql("ALTER TABLE devices RENAME calibration TO secret")
    assert "calibration" not in show("fleet", failing=True).text
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction), database.reading() as connection:
        connection.execute("DELETE FROM repos")
    monkeypatch.setenv("VKFARM_DATABASE_URL", "postgresql://user:hunter2@/nothing?host=/nowhere")
    text = show("overview").text
    assert "does not answer" in text
    assert "hunter2" not in text


def test_a_name_never_becomes_a_formula():
    names = ["=1+1", "+1", "-x", "@SUM(A1)", "\t=1", " \r\n=1"]
    rows = list(
        csv.reader(
            io.StringIO(
                as_csv(["name", "change"], ({"name": name, "change": -0.5} for name in names)).decode("utf-8-sig"),
                newline="",
            )
        )
    )
    assert rows[1:] == [[f"'{name}", "-0.5"] for name in names]


def test_vendors_crowns_no_variant_while_a_pool_has_not_answered(show, made_up, acme, globex):
    times = [result("new", f"gemm/{name}/M=1", head_us=time) for name, time in (("default", 2), ("a", 1), ("b", 2))]
    run = made_up.run(made_up.commit(), [(acme, times), (globex, 3)], kind="bench")
    assert "Not finished on Globex Test Card a is the best variant on every device that is" in show("vendors").text
    made_up.answer(run, globex, times)
    text = show("vendors").text
    assert "a is the best variant on every device What" in text
    assert "Not finished" not in text


def test_a_vendor_that_lost_coverage_is_not_said_to_have_no_change(show, made_up, acme):
    made_up.commit()
    made_up.run(made_up.commit(), [(acme, [timed(0.0), result("unsupported", "add/default/N=1", coverage_lost=True)])])
    assert "Acme ? 1 no longer measured" in show("run").text
