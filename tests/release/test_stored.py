"""What users stored with release 7923a35 opens whole.

That release made everything in `data/`, so never make it again with later code. A real farm with one lavapipe worker
and the GitHub stand-in measured the repositories in `*.gitbundle`; `runs.json` names its runs. The worker was paused
before the last four were posted. The imported table's times are made up. In the backup, the host's name and the
repositories' addresses were replaced, and the device was marked as gone. `run.json.gz` and `bundle.json.gz` are exports
of the run "slower". `figures.json.gz` holds what the release gave for the restored backup and for the run file.
"""

import shutil
from datetime import datetime

import pytest

from tests.fixtures.farm import api, eventually, vkfarm
from tests.release.restoring import DATA, RUNS, released

FIGURES = released("figures.json.gz")
PROSE = {"headline", "notes"}


def differences(old, new, path=""):
    """List what `new` has lost or changed of `old`. It may have further keys, and other prose."""
    if isinstance(old, dict) and isinstance(new, dict):
        lost = [f"{path}/{key} is gone" for key in old if key not in new]
        kept = [key for key in old if key in new and key not in PROSE]
        return lost + [fault for key in kept for fault in differences(old[key], new[key], f"{path}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = enumerate(zip(old, new, strict=True))
        return [fault for index, pair in pairs for fault in differences(*pair, f"{path}/{index}")]
    if path.endswith("_at") and old and new:  # The server's time zone decides how a moment is written.
        old, new = datetime.fromisoformat(old), datetime.fromisoformat(new)
    return [] if old == new else [f"{path} was {old!r} and is {new!r}"]


def verdicts(document):
    return {result["benchmark"]: result["verdict"] for result in document["results"]}


def test_a_lost_key_a_lost_row_and_a_changed_figure_are_noticed():
    old = {"headline": "slower", "results": [{"change": 0.5}]}
    assert not differences(old, {"headline": "reworded", "results": [{"change": 0.5, "added": 1}]})
    for results in ([], [{}], [{"change": 0.51}]):
        assert differences(old, old | {"results": results})


@pytest.mark.parametrize("part", ["runs", "exports", "repos", "harnesses", "acceptances", "regressions"])
def test_the_backup_gives_every_figure_again(restored, part):
    assert FIGURES[part]
    assert differences(FIGURES[part], restored.figures[part]) == []


@pytest.mark.parametrize("name", ["tuning", "bisection"])
def test_show_prints_a_stored_run_and_exits_as_it_did(restored, name):
    document = FIGURES["runs"][str(RUNS[name])]
    shown = vkfarm("show", RUNS[name], "--json", farm=restored)
    assert (shown.status, differences(document, shown.json)) == (document["status"], [])


def test_the_pull_request_keeps_its_acceptance(restored):
    assert "it buys accuracy" in api(restored).get(f"/api/runs/{RUNS['pull request']}/markdown").text


def test_the_run_file_gives_every_figure_again():
    read = vkfarm("import", DATA / "run.json.gz", "--dry-run", "--json")
    assert (read.status, differences(FIGURES["run file"], read.json)) == (1, [])


def test_another_farm_imports_the_run_file_with_its_samples(restored):
    client = api(restored)
    client.post("/api/repos", json={"name": "copy", "url": str(restored.folder / "kernels")}).raise_for_status()
    imported = vkfarm("import", DATA / "run.json.gz", "--repo", "copy", "--json", farm=restored)
    assert imported.status == 0, imported
    exported = client.get(f"/api/runs/{imported.json['run']}/file").json()["content"]
    [pool] = released("run.json.gz")["content"]["pools"]
    assert pool["results"][0]["samples"]
    assert differences([pool["results"]], [pool["results"] for pool in exported["pools"]]) == []


def test_the_bundle_is_measured_from_its_own_builds(lavapipe):
    measured = vkfarm("bench", "--plans", DATA / "bundle.json.gz", "--device", lavapipe.pool.key, "--json")
    document = FIGURES["run file"]
    assert (measured.status, verdicts(measured.json)) == (1, verdicts(document)), measured
    assert [measured.json[key] for key in ("base", "head", "notes")] == [document["base"], document["head"], []]


def test_a_worker_finishes_what_was_queued(restored, lavapipe, tmp_path):
    client, sandboxed = api(restored), bool(shutil.which("bwrap"))

    def finished(name):
        def done():
            document = client.get(f"/api/runs/{RUNS[name]}").json()
            states = {document["state"], *(pool["state"] for pool in document["pools"])}
            return alive() and states == {"done"} and document

        return eventually(done)

    _hand_over(restored, lavapipe.pool)
    variables = {"VKFARM_ALLOW_HARNESSES": str(int(sandboxed)), "VKFARM_BUILDS": str(tmp_path)}
    with restored.service("worker", "--device", lavapipe.key, **variables) as alive:
        assert verdicts(finished("queued shader")) == {"spin/default/N=2048": "slower"}
        rows = verdicts(finished("queued harness"))
        if sandboxed:
            assert rows == {"own/default/sum/64": "faster", "own/default/sum/128": "same"}
        else:
            assert set(rows.values()) == {"unsupported"}
        [tuning] = finished("unfinished tuning")["tunings"]
        assert (tuning["parameters"], tuning["verdict"]) == ({"WORK": 1, "FLAW": 0}, "faster")


def _hand_over(farm, pool):
    """Give the stored pool's rows to this machine's lavapipe, if that is another version than the release's."""
    [stored] = released("run.json.gz")["content"]["pools"]
    identity = {key: getattr(pool, key) for key in ("name", "driver", "os")}
    if not differences(identity, stored["pool"]):
        return
    [old] = farm.sql("SELECT DISTINCT pool FROM jobs WHERE state = 'queued'")
    columns = farm.sql(
        """SELECT format('UPDATE %%I SET %%I = %%L WHERE %%2$I = %%4$L', table_name, column_name, %s::text, %s::text)
           FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
           WHERE table_schema = 'public' AND table_type = 'BASE TABLE' AND data_type = 'text'
             AND (column_name IN ('pool', 'line') OR (table_name, column_name) = ('pools', 'key'))""",
        pool.key,
        old,
    )
    farm.sql("; ".join(["SET session_replication_role = replica", *columns, "UPDATE jobs SET sent_at = NULL"]))
    farm.sql(
        "UPDATE pools SET (name, driver, os, capabilities) = (%s, %s, %s, %s) WHERE key = %s",
        *identity.values(),
        pool.capabilities.model_dump_json(),
        pool.key,
    )
    farm.sql("UPDATE studies SET study = jsonb_set(study::jsonb, '{pool}', %s)::json", pool.model_dump_json())
