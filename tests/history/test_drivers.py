"""New devices and new drivers are tested with real Postgres, git and planning."""

import pytest

from tests.fixtures.history import spin
from tests.fixtures.store import pool, result
from tests.fixtures.tables import GEMM, MadeUp, timed
from vkfarm.model.device import Capabilities
from vkfarm.model.repo import Repo
from vkfarm.model.run import Request
from vkfarm.store import reports, runs
from vkfarm.store.fleet import totals
from vkfarm_coordinator.history.drivers import DriverWatcher
from vkfarm_coordinator.history.requeue import Requeuer
from vkfarm_coordinator.mirror import Mirrors
from vkfarm_coordinator.scheduler.planner import RunPlanner

OLD, NEW = pool(name="Acme One (driver A)", driver="1.0"), pool(name="Acme One (driver B)", driver="2.0")


def notice(farm):
    """Return each first measurement's pool, and the pool that it follows."""
    DriverWatcher(farm.database, lambda: None).step()
    return [(row["pool"], row["previous"]) for row in farm.sql("SELECT * FROM first_measurements ORDER BY run")]


def retired(farm):
    return {row["key"] for row in farm.sql("SELECT key FROM pools WHERE retired_at IS NOT NULL")}


@pytest.fixture
def old(made_up):
    """Set up a device on which a regression is open."""
    device = made_up.join(OLD, "host")
    made_up.commit()
    made_up.run(made_up.commit(), [(OLD, [timed(0.1)])])
    assert notice(made_up) == []
    made_up.index_regressions()
    return device


@pytest.mark.parametrize("killed", [False, True])
def test_a_new_driver_inherits_the_role_and_the_regressions_and_times_the_tip_once(made_up, old, killed):
    made_up.sql("UPDATE pools SET required = false")
    if killed:  # Its lease outlasts the new worker's start.
        made_up.join(NEW, "host")
        assert (notice(made_up), retired(made_up)) == ([(NEW.key, None)], set())
    made_up.leave(old)
    made_up.join(NEW, "host")
    assert notice(made_up) == notice(made_up) == [(NEW.key, OLD.key)]
    assert retired(made_up) == {OLD.key}
    assert made_up.sql("SELECT required FROM pools WHERE key = %s", NEW.key) == [{"required": False}]
    (run,) = made_up.sql("SELECT * FROM runs WHERE stage = 'planning'")
    assert (run["request"]["commit"], run["request"]["selection"]["devices"]) == ("main", [NEW.key])

    made_up.run(made_up.main[-1], [(NEW, [result("new", GEMM, head_us=500.0)])], kind="bench", run=run["id"])
    assert [(row["line"], row["head"], row["state"]) for row in made_up.index_regressions()] == [(NEW.key, 1, "open")]
    made_up.run(made_up.commit(), [(NEW, [timed(-0.1)])])
    assert [row["state"] for row in made_up.index_regressions()] == ["fixed"]


def test_a_pool_hands_its_history_on_when_its_chip_s_size_becomes_known(made_up, old):
    sized = OLD.model_copy(update={"capabilities": OLD.capabilities.model_copy(update={"units": "96 EUs"})})
    made_up.leave(old)
    made_up.join(sized, "host")
    assert (notice(made_up), retired(made_up)) == ([(sized.key, OLD.key)], {OLD.key})
    assert [(row["line"], row["state"]) for row in made_up.index_regressions()] == [(sized.key, "open")]


def test_going_back_to_the_old_driver(made_up, old):
    made_up.leave(old)
    new = made_up.join(NEW, "host")
    notice(made_up)
    made_up.index_regressions()
    made_up.leave(new)
    made_up.join(OLD, "host")
    assert notice(made_up) == [(NEW.key, OLD.key), (OLD.key, NEW.key)]
    assert retired(made_up) == {NEW.key}
    assert [row["line"] for row in made_up.index_regressions()] == [OLD.key]


def test_a_pool_retires_only_with_its_last_device(made_up, old):
    twin = made_up.join(OLD, "twin")
    for device, expected in ((old, set()), (twin, {OLD.key})):
        made_up.leave(device)
        made_up.join(NEW, device.host)
        assert (notice(made_up), retired(made_up)) == ([(NEW.key, OLD.key)], expected)


def test_another_card_in_the_slot_is_a_new_device(made_up, old):
    made_up.leave(old)
    other = made_up.join(pool(name="Acme Two", driver="2.0"), "host").pool
    assert (notice(made_up), retired(made_up)) == ([(other.key, None)], set())


def test_two_drivers_in_use_at_once_do_not_replace_each_other(made_up, old):
    made_up.join(NEW, "host")
    made_up.join(OLD, "host")
    made_up.leave(old)
    assert (notice(made_up), retired(made_up)) == ([(NEW.key, None)], set())


def test_waiting_jobs_are_planned_afresh_for_the_new_driver(database, history, tmp_path, lavapipe):
    def driver(name, subgroup_size):
        capabilities = Capabilities(**lavapipe.pool.capabilities.model_dump() | {"subgroup_size": subgroup_size})
        return pool(driver=name).model_copy(update={"capabilities": capabilities})

    files = spin()
    files["vkfarm.toml"] = files["vkfarm.toml"].replace('["200"]', '["subgroup_size"]')
    history.commit(files)
    farm = MadeUp(database, url=str(history.path))
    before = farm.join(driver("1.0", 64), "host")
    with database.transaction() as connection:
        run = runs.create(connection, Request(commit="main"))
    assert RunPlanner(database, Mirrors(tmp_path), lambda: None).step()

    def waiting():
        rows = farm.sql("SELECT pool, payload FROM jobs WHERE run = %s AND state = 'queued'", run)
        plans = [(row["pool"], row["payload"]["measurements"][0]["arms"][0]["plan"]) for row in rows]
        return [(key, plan["passes"][0]["push_constants"]) for key, plan in plans]

    assert waiting() == [(before.pool.key, "40000000")]
    farm.leave(before)
    after = farm.join(driver("2.0", 32), "host")
    notice(farm)
    for _ in range(2):
        Requeuer(database, Mirrors(tmp_path), lambda: None).step()
    assert waiting() == [(after.pool.key, "20000000")]
    with database.transaction() as connection:
        report = reports.report(connection, run)
    assert [(part.pool.driver, part.state) for part in report.pools] == [("2.0", "running")]
    assert [note for note in report.notes if "from 1.0 to 2.0" in note] == list(report.notes) != []
    with database.transaction() as connection:
        assert totals.jobs_by_pool(connection)[before.pool.key]["cancelled"] == 0, "its job was deleted"


def test_a_run_keeps_its_borrowed_manifest_when_it_is_requeued_after_its_merge(database, history, tmp_path, lavapipe):
    history.commit({"spin.comp": spin()["spin.comp"]})
    history.git("switch", "--quiet", "--create", "topic")
    history.commit({"spin.comp": spin("2")["spin.comp"]})
    history.git("switch", "--quiet", "main")
    history.commit(spin())
    farm, mirrors = MadeUp(database, url=str(history.path)), Mirrors(tmp_path)
    before = farm.join(lavapipe.pool, "host")
    with database.transaction() as connection:
        run = runs.create(connection, Request(commit="topic"))
    assert RunPlanner(database, mirrors, lambda: None).step()
    history.git("merge", "--quiet", "--no-edit", "topic")
    history.git("branch", "--delete", "topic")
    mirrors.open(Repo(name=farm.repo, url=str(history.path), main_branch="main")).fetch()
    farm.leave(before)
    after = farm.join(lavapipe.pool.model_copy(update={"driver": "the next"}), "host")
    notice(farm)
    Requeuer(database, mirrors, lambda: None).step()
    assert farm.sql("SELECT pool, state FROM jobs WHERE run = %s", run) == [{"pool": after.pool.key, "state": "queued"}]


def test_an_optional_card_that_joins_a_required_pool_leaves_it_required(made_up, old):
    made_up.sql("UPDATE pools SET required = false")
    made_up.join(NEW, "another host")
    made_up.leave(old)
    made_up.join(NEW, "host")
    notice(made_up)
    assert retired(made_up) == {OLD.key}
    assert made_up.sql("SELECT required FROM pools WHERE key = %s", NEW.key) == [{"required": True}]
