"""From a commit to its verdicts, through real Postgres, Redis, Celery, git and Vulkan.

The tests that can share a farm are all in this file, so that it starts once and does not idle beside other tests.
"""

import os
import subprocess
import sys
import uuid
from types import SimpleNamespace

import httpx
import psycopg
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from tests.fixtures.browser import drawn, visit
from tests.fixtures.farm import add_repo, api, eventually, listens, settled, vkfarm
from tests.fixtures.history import SPIN_MANIFEST, History, spin
from tests.searches.suites import TUNABLE, short_spin
from vkfarm_cli.local import calibration
from vkfarm_cli.main import app
from vkfarm_cli.stack.farm import local_farm
from vkfarm_cli.stack.ports import free_port

SPIN = "spin/default/N=2048"


@pytest.fixture(scope="module")
def farm_home(tmp_path_factory):
    return tmp_path_factory.mktemp("farm")


@pytest.fixture(scope="module")
def farm(farm_home, devices):
    """This farm has every software device of this machine, and a dashboard. Tests leave its services running."""
    with local_farm(farm_home, port=0, dashboard_port=0, devices=[device.key for device in devices]) as running:
        yield running


@pytest.fixture(scope="module")
def split(farm, tmp_path_factory):
    """Run a commit that gives subgroups of four a sixth of the work, and wider ones six times as much."""
    history = History(tmp_path_factory.mktemp("split"))
    history.commit(spin("gl_SubgroupSize == 4 ? 6 : 1"))
    head = history.commit(spin("gl_SubgroupSize == 4 ? 1 : 6"), "Favour narrow subgroups")
    assert vkfarm("repo", "add", "split", ".", cwd=history.path, farm=farm).status == 0
    outcome = vkfarm("run", head[:7], "--repo", "split", "--wait", "--json", farm=farm)
    return history, outcome


@pytest.fixture
def one(lavapipe):
    return "--device", lavapipe.pool.key


def test_a_split_between_devices_reaches_the_report_the_api_and_the_database(farm, split, lavapipe, lavapipe_narrow):
    _, outcome = split
    sizes = {device.pool.name: device.pool.capabilities.subgroup_size for device in farm.devices}
    assert outcome.verdicts() == {(SPIN, name): "faster" if size == 4 else "slower" for name, size in sizes.items()}
    assert outcome.status == 1
    gains, losses = outcome.json["headline"].split(", slower on ")
    assert gains.startswith("faster on ")
    assert lavapipe_narrow.pool.label in gains
    assert losses == lavapipe.pool.label

    run = outcome.json["run"]
    assert api(farm).get(f"/api/runs/{run}").json() == outcome.json
    shown = vkfarm("show", run, "--full", farm=farm)
    assert shown.status == 1
    assert outcome.json["headline"] in shown.out
    assert SPIN in shown.out
    with psycopg.connect(farm.database_url) as connection:
        counts = connection.execute(
            "SELECT count(*) FROM results JOIN samples ON result = id WHERE run = %s GROUP BY id", [run]
        ).fetchall()
    assert len(counts) == len(farm.devices)
    assert min(counts) >= (3,)


def test_swiftshader_answers_as_a_second_vendor(split, swiftshader):
    devices = [result["device"] for result in split[1].json["results"]]
    assert {device["vendor"] for device in devices} == {"Mesa", swiftshader.pool.vendor}
    assert all(device["software"] for device in devices)


def test_a_documentation_change_is_not_timed_and_shows_the_last_times(farm, split):
    history, measured = split
    history.commit({"README.md": "words"})
    outcome = vkfarm("run", "main", "--repo", "split", "--wait", "--json", farm=farm)
    assert (outcome.status, set(outcome.verdicts().values())) == (0, {"unchanged"})
    assert [result["head_us"] for result in outcome.json["results"]] == [
        result["head_us"] for result in measured.json["results"]
    ]
    with psycopg.connect(farm.database_url) as connection:
        assert not connection.execute("SELECT FROM jobs WHERE run = %s", [outcome.json["run"]]).rowcount


def test_a_fault_that_was_never_run_fails_the_main_branch_and_blocks_no_other(farm, history, lavapipe):
    history.commit(spin())
    history.commit({"spin.comp": spin()["spin.comp"].replace("2.0 * x[i]", "2.125 * x[i]")})
    repo = add_repo(farm, history)

    def run(revision):
        history.commit({"README.md": uuid.uuid4().hex})
        request = {"repo": repo, "commit": revision, "selection": {"devices": [lavapipe.pool.key]}}
        found = settled(farm, api(farm).post("/api/runs", json=request).json()["run"])
        [result] = found["results"]
        return found["status"], result["verdict"], [gap["kind"] for gap in result["gaps"]]

    assert run("main") == (1, "broken", ["known_fault"])
    assert run("main") == (1, "unchanged", ["known_fault"])
    history.git("switch", "--quiet", "--create", "words")
    assert run("words") == (0, "unchanged", ["known_fault"])


def test_a_resized_case_passes_once_it_is_accepted(farm, history, lavapipe):
    history.commit(spin())
    history.git("switch", "--quiet", "--create", "smaller")
    head = history.commit({"vkfarm.toml": SPIN_MANIFEST.replace("2048", "128")})
    client, repo = api(farm), add_repo(farm, history)
    request = {"repo": repo, "commit": head, "selection": {"devices": [lavapipe.pool.key]}}
    run = client.post("/api/runs", json=request).json()["run"]
    assert settled(farm, run)["status"] == 3
    client.post("/api/acceptances", json={"repo": repo, "commit": head, "author": "Ada", "reason": "Smaller"})
    assert (settled(farm, run)["status"], settled(farm, run)["acceptance"]["author"]) == (0, "Ada")


def test_a_root_commit_posted_over_http_is_new(farm, history):
    root = history.commit(spin())
    posted = api(farm).post("/api/runs", json={"repo": add_repo(farm, history), "commit": root})
    assert posted.status_code == 202
    found = settled(farm, posted.json()["run"])
    assert (found["status"], found["base"], found["head"]) == (0, None, root)
    assert [(result["verdict"], result["head_us"] > 0) for result in found["results"]] == [("new", True)] * len(
        farm.devices
    )


def test_a_patch_is_tried_across_the_fleet(farm, history):
    history.commit(spin())
    history.write({"spin.comp": spin()["spin.comp"].replace("2.0 * x[i]", "i == 77 ? 9.0 : 2.0 * x[i]")})
    patch = history.git("diff") + "\n"
    outcome = vkfarm("run", "main", "--repo", add_repo(farm, history), "--patch", "-", "--wait", farm=farm, stdin=patch)
    assert outcome.status == 1
    assert "wrong on " in outcome.out
    assert "77" in outcome.out


def test_the_fleet_ranks_variants_on_request(farm, history, lavapipe):
    variants = "[kernels.spin.variants]\nslow = { defines = { TIMES = 8 } }\nquick = { defines = { TIMES = 1 } }\n"
    history.commit({**spin("TIMES"), "vkfarm.toml": SPIN_MANIFEST + variants})
    repo = add_repo(farm, history)
    outcome = vkfarm("run", "main", "--repo", repo, "--bench", "--device", lavapipe.pool.name, "--wait", farm=farm)
    assert outcome.status == 0
    assert outcome.out.index("quick") < outcome.out.index("slow")


def test_a_compile_error_fails_with_its_file_and_line(farm, history):
    history.commit(spin())
    history.commit(spin("oops"))
    outcome = vkfarm("run", "main", "--repo", add_repo(farm, history), "--wait", farm=farm)
    assert outcome.status == 1
    assert "spin.comp:10" in outcome.out


@pytest.mark.parametrize(
    ("edit", "arguments", "words"),
    [
        ({}, ["deadbeef"], ["unknown commit 'deadbeef'"]),
        ({}, ["main", "--repo", "nowhere"], ["unknown repository 'nowhere'"]),
        ({}, ["main", "--only", "gem*"], ["gem*"]),
        ({}, ["main", "--device", "voodoo"], ["no device matches 'voodoo'"]),
        ({"vkfarm.toml": None}, ["main"], ["vkfarm.toml"]),
        ({"vkfarm.toml": SPIN_MANIFEST.replace("groups", "gruops")}, ["main"], ["gruops"]),
        ({"vkfarm.toml": SPIN_MANIFEST.replace("N // 64", "N //")}, ["main"], ["N //"]),
    ],
)
def test_bad_input_gets_one_message(farm, history, edit, arguments, words):
    history.commit(spin())
    history.commit(edit)
    vkfarm("run", "--repo", add_repo(farm, history), *arguments, farm=farm).assert_refused(*words)


def test_a_url_with_a_password_or_no_repository_is_refused(farm, tmp_path):
    outcome = vkfarm("repo", "add", "secret", "https://me:hunter2@localhost/r.git", farm=farm)
    outcome.assert_refused("password")
    answer = api(farm).post("/api/repos", json={"name": "secret", "url": "https://me:hunter2@localhost/r.git"})
    assert answer.status_code == 400
    assert "hunter2" not in outcome.err + answer.text
    vkfarm("repo", "add", "empty", tmp_path, farm=farm).assert_refused("cannot read")


def test_only_health_needs_no_token(farm):
    assert httpx.get(f"{farm.url}/healthz").status_code == 200
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        assert httpx.get(f"{farm.url}/api/runs/1", headers=headers).status_code == 401
        assert httpx.post(f"{farm.url}/api/runs", json={"commit": "main"}, headers=headers).status_code == 401
    assert api(farm).get("/api/runs/999999").status_code == 404


def test_a_run_with_no_live_worker_is_kept_until_one_comes(database_url, redis_url, history, lavapipe_narrow, tmp_path):
    """The services also start one at a time, against named servers."""
    port = free_port(0, "--port")
    variables = {
        "VKFARM_DATABASE_URL": database_url,
        "VKFARM_REDIS_URL": redis_url,
        "VKFARM_HOME": str(tmp_path / "home"),
        "VKFARM_URL": f"http://127.0.0.1:{port}",
        "VKFARM_TOKEN": "a-token-for-this-test",
    }
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "vkfarm_cli", *arguments]
        started.append(subprocess.Popen(command, env={**os.environ, **variables}))
        return started[-1]

    def has_results(run):
        return client.get(f"/api/runs/{run}").json()["results"]

    client = api(SimpleNamespace(url=variables["VKFARM_URL"], token=variables["VKFARM_TOKEN"]))
    history.commit(spin())
    try:
        start("coordinator", "--port", str(port))
        eventually(lambda: listens(port))
        assert vkfarm("repo", "add", "r", history.path, **variables).status == 0
        before_any = vkfarm("run", "main", "--wait", **variables)
        assert before_any.status == 3
        assert "no worker" in before_any.out
        worker = start("worker", "--device", lavapipe_narrow.key)
        eventually(lambda: has_results(1))
        assert vkfarm("show", "1", "--wait", **variables).status == 0

        worker.terminate()
        assert worker.wait() == 0
        asleep = vkfarm("run", "main", "--wait", **variables)
        assert asleep.status == 3
        assert "128 bits) [software] did not answer" in " ".join(asleep.out.split())
        start("worker", "--device", lavapipe_narrow.key)
        eventually(lambda: has_results(2))
        assert vkfarm("show", "2", "--wait", **variables).status == 0
    finally:
        for process in started:
            process.terminate()
            process.wait()


def test_the_fleet_tunes(farm, history, one):
    history.commit(TUNABLE)
    outcome = vkfarm("tune", "main", "--fleet", "--repo", add_repo(farm, history), *one, "--wait", "--json", farm=farm)
    [tuning] = outcome.json["tunings"]
    assert (outcome.status, tuning["parameters"], tuning["verdict"]) == (0, {"WORK": 1, "FLAW": 0}, "faster"), outcome
    assert [dropped["verdict"] for dropped in tuning["dropped"]] == ["unsupported", "wrong"]


def test_the_fleet_bisects_and_fills_in_a_range(farm, history, one):
    changes = [short_spin("2"), short_spin("3 - 1u"), short_spin("16"), {"README": "a"}]
    commits = [history.commit(change, f"Change {at}") for at, change in enumerate(changes)]
    where = "--repo", add_repo(farm, history), *one
    posted = vkfarm("bisect", commits[0], "main", "--fleet", *where, "--json", farm=farm)
    shown = vkfarm("show", posted.json["run"], "--wait", farm=farm)
    assert (posted.status, shown.status) == (0, 1), shown
    assert f"slower since {commits[2][:7]} (Change 2)" in shown.out and f"{commits[2]} Change 2" in shown.out
    filled = vkfarm("run", f"{commits[2]}..main", *where, "--wait", "--json", farm=farm)
    [only] = filled.json["runs"]
    assert (filled.status, only["head"], only["headline"]) == (0, commits[3], "no kernel changed")


def test_a_commit_that_is_faster_on_one_device_and_slower_on_another(browser, farm, split, lavapipe, lavapipe_narrow):
    _, outcome = split
    with visit(browser, farm.dashboard_url) as tab:
        tab.goto(f"/run?run={outcome.json['run']}")
        drawn(tab, "Favour narrow subgroups", charts=1)
        expect(tab.locator(".banner strong").first).to_have_text(outcome.json["headline"])
        flagged = tab.locator(".banner", has_text="Split between").inner_text()
        gains, losses = flagged.split("Slower on")
        assert lavapipe_narrow.pool.label in gains
        assert losses.strip() == f"{lavapipe.pool.label}."

        tab.evaluate("window.loadedOnce = true")
        tab.locator("a.cell.slower").click()
        result = tab.get_by_role("dialog")
        expect(result).to_contain_text("vkfarm compare")
        expect(result).to_contain_text("gl_SubgroupSize == 4 ? 1 : 6")
        expect(result.locator("svg.marks")).to_contain_text("Replicate")
        assert f"pool={lavapipe.pool.key}" in tab.url

        result.get_by_role("link", name="Its history").click()
        drawn(tab, "spin/default/N=2048", charts=len({device.pool.vendor for device in farm.devices}))
        expect(tab.locator("tr", has_text="Favour narrow subgroups")).to_contain_text("open")
        assert tab.evaluate("window.loadedOnce")


def test_the_form_posts_a_commit_with_the_right_token_only(browser, farm, history):
    commit = history.commit(spin(), "Posted from the form")
    with visit(browser, farm.dashboard_url) as tab:
        tab.goto(f"/?repo={(repo := add_repo(farm, history))}")
        tab.get_by_placeholder("A hash, branch or tag").fill(f" {commit[:9]} ")
        for token, answer in (("guess", "token is missing or wrong"), (farm.token, "Posted as")):
            tab.locator("input[type=password]").fill(token)
            tab.get_by_role("button", name="Run on the fleet").click()
            expect(tab.locator(".banner")).to_contain_text(answer)
        field = tab.get_by_placeholder("A hash, branch or tag")
        field.fill("")
        field.press_sequentially("no-such")
        other = history.commit(spin("2"), "Posted by somebody else")
        api(farm).post("/api/runs", json={"repo": repo, "commit": other}).raise_for_status()
        expect(tab.locator(".vk table", has_text="Posted by somebody else").first).to_be_visible()
        tab.keyboard.type("-branch")
        expect(field).to_have_value("no-such-branch")
        address = tab.locator(".banner a").get_attribute("href")
        tab.keyboard.press("Enter")
        expect(tab.locator(".banner.failed")).to_contain_text("The farm refused run")
        tab.goto(address)
        expect(tab.locator("a.cell.new")).to_have_count(len(farm.devices))
        drawn(tab, "Posted from the form")


def test_a_calibration_reaches_the_farm_through_the_device_s_worker(farm, farm_home, lavapipe, monkeypatch):
    monkeypatch.setenv("VKFARM_HOME", str(farm_home))
    monkeypatch.setattr(calibration, "SOFTWARE_COMPARISONS", 2)
    outcome = CliRunner().invoke(app, ["doctor", "--calibrate", "--device", lavapipe.key])
    assert "false alarms: 0 in 2 comparisons" in outcome.stdout

    def stored():
        return next(
            device["calibration"] for device in api(farm).get("/api/devices").json() if device["key"] == lavapipe.key
        )

    assert eventually(stored)["resolution"] > 0.05
