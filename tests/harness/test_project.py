"""These tests run a real CMake project that is linked with Google Benchmark and has a planted regression."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.fixtures.farm import add_repo, api, settled
from tests.fixtures.history import History
from tests.harness.support import PROJECT, needs_sandbox
from vkfarm_cli.local import runner
from vkfarm_cli.main import app
from vkfarm_cli.stack.farm import local_farm
from vkfarm_worker.runners.harness.sandbox import PATH

pytestmark = pytest.mark.skipif(
    not (
        all(shutil.which(name, path=PATH) for name in ("cmake", "make", "c++"))
        and Path("/usr/include/benchmark").is_dir()
    ),
    reason="it needs cmake, make, g++ and libbenchmark-dev",
)

FILE = PROJECT / "harnesses.toml"
SOURCE = (PROJECT / "src/checksum.cpp").read_text()
SLOW = {"src/checksum.cpp": SOURCE.replace("passes = 1", "passes = 20")}
WRONG = {"src/checksum.cpp": SOURCE.replace("number < count", "number <= count")}
ROWS = [f"checksum/default/Checksum/{size}/iterations:10/manual_time" for size in (20000, 40000)]


@pytest.fixture
def project(tmp_path):
    shutil.copytree(PROJECT, tmp_path / "project", ignore=shutil.ignore_patterns(FILE.name))
    history = History(tmp_path / "project")
    history.commit({}, "Add up numbers")
    return history


def vkfarm(*arguments, **variables):
    return CliRunner().invoke(app, list(map(str, arguments)), env=variables, catch_exceptions=False)


def assert_found(results):
    assert [(result["benchmark"], result["verdict"], result["engine"]) for result in results] == [
        (row, "slower", "command") for row in ROWS
    ], results
    assert all(result["change"] > 2 and result["detail"] == "" for result in results)


@needs_sandbox
def test_the_farm_finds_it(project, tmp_path, lavapipe):
    slow, prose = project.commit(SLOW, "Add them up again"), project.commit({"README": "Sums."})
    environment = {"VKFARM_ALLOW_HARNESSES": "1"}
    with local_farm(tmp_path / "farm", 0, devices=[lavapipe.key], dashboard=False, environment=environment) as farm:
        name = add_repo(farm, project)
        address = {"VKFARM_URL": farm.url, "VKFARM_TOKEN": farm.token}
        kept = vkfarm("harness", "set", FILE, **address)
        assert (kept.exit_code, kept.stdout, kept.stderr) == (0, f"{name} now runs checksum.\n", "")

        def run(commit):
            return settled(farm, api(farm).post("/api/runs", json={"commit": commit}).json()["run"])["results"]

        assert_found(run(slow))
        unchanged = run(prose)
        assert [(result["benchmark"], result["verdict"]) for result in unchanged] == [
            (row, "unchanged") for row in ROWS
        ]
        assert all(result["head_us"] for result in unchanged)

        refused = api(farm).put("/api/harnesses", json={"file": "[harnesses.own]"})
        assert refused.is_client_error and "harnesses.own.build" in refused.json()["detail"]
        assert vkfarm("harness", "show", **address).stdout == FILE.read_text()
        assert vkfarm("harness", "remove", "--repo", name, **address).exit_code == 0
        assert api(farm).get("/api/harnesses").json()["file"] == ""


@needs_sandbox
def test_compare_finds_it_in_the_working_tree_and_the_check_finds_a_wrong_sum(project, lavapipe, monkeypatch):
    monkeypatch.chdir(project.path)
    monkeypatch.setattr(runner, "select_devices", lambda _: [lavapipe])

    def compare(edit):
        project.write(edit)
        outcome = vkfarm("compare", "HEAD", "--harness", FILE, "--json")
        assert outcome.exit_code == 1, outcome.output
        return json.loads(outcome.stdout)["results"]

    assert_found(compare(SLOW))
    [wrong] = compare(WRONG)
    assert (wrong["benchmark"], wrong["verdict"]) == ("checksum/default/(all rows)", "wrong"), json.dumps(wrong)
    assert "checksum(100) = 5050" in wrong["detail"]
