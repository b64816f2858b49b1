"""A real CMake project, linked with Google Benchmark, with a planted regression."""

import json
import shutil
from pathlib import Path

import pytest

from tests.fixtures.farm import add_repo, api, settled, vkfarm
from tests.fixtures.history import History
from tests.harnesses.support import PROJECT
from vkfarm_cli.farm import local_farm
from vkfarm_worker.harnesses.sandbox import PATH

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


def assert_found(results):
    assert [(each["benchmark"], each["verdict"], each["engine"]) for each in results] == [
        (row, "slower", "command") for row in ROWS
    ], results
    assert all(each["change"] > 2 and each["detail"] == "" for each in results)


def test_the_farm_finds_it(project, tmp_path, lavapipe):
    slow, prose = project.commit(SLOW, "Add them up again"), project.commit({"README": "Sums."})
    environment = {"VKFARM_ALLOW_HARNESSES": "1"}
    with local_farm(tmp_path / "farm", 0, devices=[lavapipe.key], dashboard=False, environment=environment) as farm:
        name = add_repo(farm, project)
        kept = vkfarm("harness", "set", FILE, farm=farm)
        assert (kept.status, kept.out, kept.err) == (0, f"{name} now runs checksum.\n", "")

        def run(commit):
            return settled(farm, api(farm).post("/api/runs", json={"commit": commit}).json()["run"])["results"]

        assert_found(run(slow))
        unchanged = run(prose)
        assert [(each["benchmark"], each["verdict"]) for each in unchanged] == [(row, "unchanged") for row in ROWS]
        assert all(each["head_us"] for each in unchanged)

        refused = api(farm).put("/api/harnesses", json={"file": "[harnesses.own]"})
        assert refused.is_client_error and "harnesses.own.build" in refused.json()["detail"]
        assert api(farm).delete("/api/harnesses").json()["file"] == FILE.read_text()
        assert api(farm).get("/api/harnesses").json()["file"] == ""


def test_compare_finds_it_in_the_working_tree_and_the_check_finds_a_wrong_sum(project, lavapipe):
    def compare(edit):
        project.write(edit)
        outcome = vkfarm("compare", "HEAD", "--harness", FILE, "--device", lavapipe.key, "--json", cwd=project.path)
        assert outcome.status == 1, outcome
        return outcome.json["results"]

    assert_found(compare(SLOW))
    [wrong] = compare(WRONG)
    assert (wrong["benchmark"], wrong["verdict"]) == ("checksum/default/(all rows)", "wrong"), json.dumps(wrong)
    assert "checksum(100) = 5050" in wrong["detail"]
