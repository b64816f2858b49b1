"""What each page says, through Streamlit's AppTest and real Postgres."""

import csv
import html
import io
import json
import random
import re

import altair
import psycopg
import pytest
import streamlit
from psycopg.types.json import Jsonb
from streamlit.testing.v1 import AppTest

from tests.fixtures.store import pool, result
from tests.fixtures.tables import GEMM, samples, timed
from vkfarm.report.headline import headline
from vkfarm.result import Verdict
from vkfarm.store import reports
from vkfarm_coordinator.history.drivers import Drivers
from vkfarm_dashboard import page, source
from vkfarm_dashboard.spreadsheet import as_csv

VIEWS = ("overview", "runs", "run", "vendors", "history", "fleet")
SCRIPT = "from vkfarm_dashboard import page\nfrom vkfarm_dashboard.views import {0}\npage.show({0}.draw)"


class Shown:
    def __init__(self, app, downloads):
        self.app, self._downloads = app, downloads
        assert not app.exception
        self.html = "\n".join(each.proto.body for each in app.get("html"))
        spaced = re.sub(r"</(td|th|div|p|h1|h2)>|<(small|div)[^>]*>", " ", self.html)
        self.text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())

    def csv(self, at=0):
        return list(csv.DictReader(io.StringIO(as_csv(self._downloads[at]()).decode("utf-8-sig"))))


@pytest.fixture
def show(database, database_url, monkeypatch):
    monkeypatch.setenv("VKFARM_DATABASE_URL", database_url)
    download = page.download

    def shown(view, failing=False, **parameters):
        offered = []
        monkeypatch.setattr(page, "download", lambda *given: (offered.append(given[1]), download(*given)))
        app = AppTest.from_string(SCRIPT.format(view), default_timeout=120)
        app.query_params.update({name: str(value) for name, value in parameters.items()})
        found = Shown(app.run(), offered)
        assert ("This page failed" in found.text) == failing
        return found

    yield shown
    source._database.clear()


@pytest.fixture
def globex(made_up):
    return made_up.join(pool("Globex")).pool


@pytest.fixture
def drawn(monkeypatch):
    """The charts as they are given to Streamlit, with their data."""
    specs, draw = [], streamlit.vega_lite_chart
    monkeypatch.setattr(
        streamlit,
        "vega_lite_chart",
        lambda spec, **more: (specs.append(json.loads(json.dumps(spec))), draw(spec=spec, **more)),
    )
    return specs


def rows_of(spec, having):
    return next(rows for rows in spec["datasets"].values() if rows and having in rows[0])


def test_an_empty_farm_says_what_to_do_next(show, request):
    hints = {"runs": "vkfarm run REV", "run": "vkfarm run REV", "fleet": "vkfarm worker"}
    for view in VIEWS:
        assert hints.get(view, "vkfarm repo add") in show(view).text
    request.getfixturevalue("made_up")
    for view in ("overview", "vendors", "history"):
        assert "vkfarm run main" in show(view).text


def test_overview_names_the_vendor_the_commit_and_what_is_not_measured(show, made_up, acme, globex):
    made_up.commit()
    slow = made_up.commit("Load only if in range")
    made_up.run(slow, [(acme, [timed(-0.05)]), (globex, [timed(0.24)])])
    made_up.commit("Never posted")
    made_up.run(made_up.commit(), [(acme, [timed(0.0)]), (globex, 3)])
    made_up.trace()
    shown = show("overview")
    assert shown.text.startswith("main is slower on Globex kernels")
    assert (
        f"{slow.hash[:7]} Load only if in range A. Tester · 60 min ago · ▲ +24.0 % Test Card {GEMM} open" in shown.text
    )
    assert "Acme ✓ none open Test Card Globex ▲ 1 slower" in shown.text
    assert "The tip is not measured on Test Card" in shown.text
    assert "no results for 1 of the last 3 commits" in shown.text
    assert "still running on Globex Test Card" in shown.text.partition("Running now")[2]
    assert [(row["head"], row["vendor"], row["state"]) for row in shown.csv()] == [(slow.hash, "Globex", "open")]
    made_up.accept(slow)
    made_up.trace()
    assert show("overview").text.startswith("No open regression on main")
    assert "accepted A. Maintainer: Worth it" in show("history").text


def test_creep_and_its_culprit(show, made_up, acme):
    commits = [made_up.commit(f"Step {number}") for number in range(11)]
    run = made_up.run(commits[-1], [(acme, [timed(0.04)])], base=commits[0])
    made_up.sql("INSERT INTO creep_checks VALUES (%s)", run)
    made_up.trace()
    assert f"Creep over 10 commits, {commits[0].hash[:7]}..{commits[-1].hash[:7]} ▲ +4.0 %" in show("overview").text
    found = {"benchmark": GEMM, "pool": acme.key, "finding": "culprit", "verdict": "slower"}
    found |= {
        "device": {"vendor": "Acme", "name": acme.name},
        "head": commits[4].hash,
        "commits": [commits[4].hash],
        "change": 0.04,
    }
    (search,) = made_up.sql(
        """INSERT INTO runs (kind, repo, request, parent, stage, summary, outcome)
           VALUES ('bisect', 'kernels', '{}', %s, 'planned', 'one culprit', %s) RETURNING id""",
        run,
        Jsonb({"culprits": [commits[7].hash, commits[4].hash], "steps": [found]}),
    )
    text = show("overview").text
    assert f"{commits[4].hash[:7]} Step 4 Found by bisecting" in text
    assert "Step 7" not in text, "that one is another benchmark's"
    assert f"culprit {commits[4].hash[:7]} +4.0 %" in show("run", run=search["id"]).text


def test_a_run_flags_a_split_and_one_result_shows_everything(show, made_up, acme, globex, drawn):
    base, head = made_up.commit(), made_up.commit()
    statistics = {"base_statistics": {"VGPRs": 10}, "head_statistics": {"VGPRs": 22}}
    loss = timed(0.24, samples=samples(100, 124), detail="1 set-up retaken", **statistics)
    run = made_up.run(head, [(acme, [timed(-0.05)]), (globex, [loss])])
    made_up.sql("INSERT INTO diffs VALUES (%s, 'gemm', '+if (inside)')", run)
    shown = show("run", run=run, pool=globex.key, benchmark=GEMM)
    assert "faster on Acme, slower on Globex ⇅ Split between vendors in 1 benchmark" in shown.text
    assert "M=64 ▼ -5.0 % [-5.2, -4.8] ▲ +24.0 % [+23.8, +24.2]" in shown.text
    assert "VGPRs 10 → 22" in shown.text
    log, diff, commands = (each.value for each in shown.app.code)
    assert (log, diff) == ("1 set-up retaken", "+if (inside)")
    assert f"vkfarm compare {base.hash[:12]} {head.hash[:12]} --only {GEMM} --engine kp" in commands
    assert [(row["vendor"], row["change"]) for row in shown.csv()] == [("Acme", "-0.05"), ("Globex", "0.24")]
    assert len(shown.csv(1)) == len(rows_of(drawn[1], "side")) == 120


def test_gains_and_losses_in_different_benchmarks_are_no_split(show, made_up, acme, globex):
    made_up.commit()
    made_up.run(made_up.commit(), [(acme, [timed(-0.05)]), (globex, [timed(0.2, "gemm/default/M=1")])])
    assert "Split" not in show("run").text


def test_a_large_run_is_shown_a_page_at_a_time_with_its_faults_first(show, made_up, acme, monkeypatch):
    monkeypatch.setattr("vkfarm_dashboard.views.heat_map.CELLS", 20)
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


def test_history_is_in_git_order_and_marks_what_else_changed(show, made_up, acme, drawn):
    commits = [made_up.commit(f"Step {number}") for number in range(4)]
    made_up.run(commits[3], [(acme, [timed(0.0, base_us=110.0, engine="vulkan")])], compiler="glslc 2")
    made_up.run(commits[1], [(acme, [timed(0.0)])], compiler="glslc 1")
    made_up.run(commits[2], [(acme, [timed(0.1)])], compiler="glslc 2")
    made_up.run(made_up.commit(main=False), [(acme, [timed(9.0)])])
    old = made_up.devices[acme.key]
    made_up.leave(old)
    new = made_up.join(pool(driver="2.0"), old.host).pool
    Drivers(made_up.database, lambda: None).step()
    (first,) = made_up.sql("SELECT run FROM first_measurements")
    times = [result("new", head_us=132.0, engine="vulkan", threshold=0.01), result("wrong", "add/default/N=1")]
    made_up.run(commits[3], [(new, times)], kind="bench", **first)
    made_up.trace()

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
    assert rows_of(chart, "caption") == [{"position": 2, "caption": f"{commits[2].hash[:7]} Step 2"}]
    assert "1.0 → 2.0 ▲ slower +20.0 % (threshold 5 %) unpaired" in shown.text
    assert "A new driver No commit is to blame" in show("overview").text
    altair.LayerChart.validate(chart)


def test_a_check_for_creep_does_not_blame_the_tip_for_a_known_regression(show, made_up, acme, drawn):
    anchor, slow, tip = (made_up.commit(subject) for subject in ("Anchor", "Slow", "Documentation"))
    made_up.run(slow, [(acme, [timed(0.1)])])
    made_up.run(tip, [(acme, [result("unchanged", head_us=110.0)])])
    made_up.sql("INSERT INTO creep_checks VALUES (%s)", made_up.run(tip, [(acme, [timed(0.1)])], base=anchor))
    assert [each["head"] for each in made_up.trace()] == [1]
    assert [row["verdict"] for row in show("history").csv()] == ["base", "slower", "timed"]
    assert [row["position"] for row in rows_of(drawn[0], "caption")] == [1]


def test_recorded_results_say_so_everywhere(show, made_up):
    made_up.commit()
    made_up.run(made_up.commit(), [(pool(), [timed(0.1, flops=1e6)])], source="recorded")
    made_up.trace()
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
            (each, [result(chance.choice(verdicts), name, coverage_lost=chance.random() < 0.05) for name in names])
            for each in (acme, globex)
        ]
        made_up.run(made_up.commit(), answers)
    with made_up.database.transaction() as connection:
        full = [(headline(each), str(int(each.status))) for each in reports.reports(connection, range(1, 26))]
    rows = show("runs").csv() + show("runs", before=6).csv()
    assert [(row["headline"], row["status"]) for row in rows] == full
    assert [row["run"] for row in show("runs", commit=made_up.main[2].hash[:6]).csv()] == ["3"]


def test_a_bad_url_gets_its_cause(show, made_up, acme):
    made_up.run(made_up.commit(), [(acme, [timed(0.0)])])
    assert "there is no run 9" in show("run", run=9).text
    assert "run must be a number" in show("run", run="1; DROP").text
    assert "has no result for" in show("run", run=1, benchmark="a\0b").text
    assert "unknown repository 'nope'" in show("overview", repo="nope").text
    assert "commit abcdef has no run" in show("vendors", commit="abcdef").text
    assert "No device has a time" in show("history", benchmark="gone").text


def test_a_failure_shows_no_traceback_and_nothing_can_be_written(show, made_up, monkeypatch):
    made_up.sql("ALTER TABLE devices RENAME calibration TO secret")
    assert "calibration" not in show("fleet", failing=True).text
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction), source.reading() as connection:
        connection.execute("DELETE FROM repos")
    monkeypatch.setenv("VKFARM_DATABASE_URL", "postgresql://user:hunter2@/nothing?host=/nowhere")
    text = show("overview").text
    assert "does not answer" in text
    assert "hunter2" not in text


def test_a_name_never_becomes_a_formula():
    names = ["=1+1", "+1", "-x", "@SUM(A1)", "\t=1", " \r\n=1"]
    rows = list(
        csv.reader(
            io.StringIO(as_csv({"name": name, "change": -0.5} for name in names).decode("utf-8-sig"), newline="")
        )
    )
    assert rows[1:] == [[f"'{name}", "-0.5"] for name in names]
