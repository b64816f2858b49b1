"""Results from outside, in and out of a farm's database."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import pytest

from tests.exchange.samples import CARD, ops, run_file, slower
from tests.fixtures.history import spin
from tests.fixtures.store import device
from vkfarm.exchange.run_file import RunFile
from vkfarm.model.run import Request, Selection
from vkfarm.store import results
from vkfarm.store.fleet import inventory
from vkfarm_cli.exchange import importer
from vkfarm_coordinator import merging
from vkfarm_coordinator.scheduler.planner import RunPlanner


@pytest.fixture
def commits(client, history):
    """Their plans are equal, so a run of them is done as soon as it is planned."""
    found = {"base": history.commit(spin()), "head": history.commit({"README": "Words"}, "Add words")}
    client.call("POST", "/api/repos", {"name": "kernels", "url": str(history.path)})
    return found


@pytest.fixture
def post(client, context, commits, lavapipe, monkeypatch):
    monkeypatch.setattr(results, "has_run", lambda *_: True)  # No worker is there to run the plan a first time.

    def planned(**more):
        run = client.post_run(Request(commit=commits["head"], **more))
        assert RunPlanner(context.database, context.mirrors, lambda: None).step()
        return run

    with context.database.transaction() as connection:
        inventory.register(connection, device(lavapipe.pool), timedelta(hours=1))
    return planned


@pytest.fixture
def send(cli, tmp_path):
    def call(file, *options):
        (tmp_path / "run.json").write_bytes(file.seal())
        return cli("import", tmp_path / "run.json", "--json", *options)

    return call


def everything(database):
    with database.transaction() as connection:
        tables = ("runs", "run_pools", "pools", "commits", "results", "samples", "jobs")
        return [sorted(map(str, connection.execute(f"SELECT * FROM {table}"))) for table in tables]


def sources(report):
    return sorted((part.source, len(part.results)) for part in report.pools)


def test_a_file_joins_the_fleets_run_beside_its_own_model_and_only_once(
    post, send, commits, client, database, lavapipe
):
    run = post()
    [before] = client.report(run).pools
    file = run_file(of=lavapipe.pool, notes=["It was a hot day."], **commits)
    assert send(file).json["run"] == run
    report, stored = client.report(run), everything(database)
    assert before in report.pools
    assert sources(report) == [("fleet", 1), ("imported", 1)]
    assert len({part.pool.key for part in report.pools}) == 2
    assert report.notes == ("From outside the farm: It was a hot day.",)
    assert "already has" in send(file).err
    assert everything(database) == stored
    with database.transaction() as connection:
        assert [pool for pool, _ in inventory.active_pools(connection)] == [lavapipe.pool]


def test_an_export_has_the_samples_and_is_no_news_to_its_own_farm(post, send, commits, cli, database):
    run = post()
    send(run_file(**commits))
    stored = everything(database)
    exported = RunFile.unseal(cli("export", run).out.encode())
    assert [part.results for part in exported.pools if part.source == "imported"] == [(slower(),)]
    assert "already has" in send(exported).err
    assert everything(database) == stored
    assert len(RunFile.unseal(cli("export", run, "--device", "acme").out.encode()).pools) == 1
    cli("export", 99).assert_refused("no run 99")


def test_a_recording_is_shown_even_where_the_fleet_found_just_the_same(post, commits, client):
    run = post()
    [own] = client.report(run).pools
    assert importer.send(client, run_file(*own.results, of=own.pool, **commits), None, run, "recorded") == (run, 1)
    assert sources(client.report(run)) == [("fleet", 1), ("recorded", 1)]


def test_more_benchmarks_fill_a_pool_and_another_measurement_gets_its_own(send, commits, client):
    files = [run_file(found, **commits) for found in (slower(), slower("spin/default/N=1"), slower(change=0.5))]
    [run] = {send(file).json["run"] for file in files * 2}
    report = client.report(run)
    assert sources(report) == [("imported", 1), ("imported", 2)]
    assert len(set(report.labels())) == 2
    assert (report.source, report.state, report.head.subject) == ("imported", "done", "Add words")


def test_a_later_run_of_the_whole_suite_shows_what_was_imported_before_it(post, send, commits, client):
    send(run_file(**commits))
    assert sources(client.report(post())) == [("fleet", 1), ("imported", 1)]
    assert sources(client.report(post())) == [("fleet", 1), ("imported", 1)]
    assert sources(client.report(post(selection=Selection(only=["spin"])))) == [("fleet", 1)]


def test_results_go_back_to_the_run_that_their_bundle_came_from(post, send, commits):
    first, newest = post(), post()
    assert send(run_file(run=first, **commits)).json["run"] == first
    assert send(run_file(slower(change=0.5), **commits)).json["run"] == newest


def test_imports_at_the_same_time_count_once(commits, database):
    def join(_):
        with database.transaction() as connection:
            return merging.merge(connection, run_file(**commits), "kernels", "imported")

    with ThreadPoolExecutor(4) as threads:
        joined = list(threads.map(join, range(4)))
    assert (len({imported.run for imported in joined}), sum(imported.added for imported in joined)) == (1, 1)


def test_each_working_tree_is_a_run_of_its_own(send, commits):
    edit = partial(run_file, base=commits["base"], head=None)
    first, second, again = (send(edit(slower(change=change))).json["run"] for change in (0.25, 0.5, 0.25))
    assert first == again != second


def test_what_belongs_to_no_commit_of_the_farms_stores_nothing(post, send, commits, client, database):
    run = post()
    stored = everything(database)
    send(run_file()).assert_refused("unknown commit", "pushed")
    send(run_file(), "--run", run).assert_refused(f"run {run} is not", "same commits")
    send(run_file(**commits), "--repo", "other").assert_refused("unknown repository")
    newer = {**json.loads(run_file(**commits).seal()), "version": 2}
    assert "upgrade" in client._http.post("/api/imports", json=newer).json()["detail"]
    assert client._http.post("/api/imports", json=newer, headers={"Authorization": ""}).status_code == 401
    assert everything(database) == stored


def test_pasted_figures_are_stored_beside_the_fleets(post, cli, client, tmp_path, database):
    run = post()
    files = tmp_path / "before.txt", tmp_path / "after.txt"
    for path, us in zip(files, (100, 125), strict=True):
        path.write_text(ops([us], CARD.name))
    outcome = cli("import", *files, "--repo", "kernels", "--base", "main~1", "--head", "main", "--json")
    assert (outcome.status, outcome.json["run"]) == (1, run)
    report, stored = client.report(run), everything(database)
    assert sources(report) == [("fleet", 1), ("imported", 1)]
    assert "Unpaired" in report.notes[0]
    assert "already has" in cli("import", *files, "--run", run).err
    assert everything(database) == stored
