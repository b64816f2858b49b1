"""Git's order, regressions, acceptances and creep are tested in real Postgres."""

from datetime import timedelta

import pytest
from fastapi.testclient import TestClient

from tests.fixtures.store import pool, result
from tests.fixtures.tables import MadeUp, timed
from vkfarm.git.repository import Commit, Repository
from vkfarm.model.repo import Repo
from vkfarm.store.history import main_branch
from vkfarm_coordinator import history as history_feature
from vkfarm_coordinator.api.app import create_app
from vkfarm_coordinator.context import CoordinatorContext
from vkfarm_coordinator.history.creep import CreepChecker
from vkfarm_coordinator.history.order import BranchRecorder
from vkfarm_coordinator.mirror import Mirrors

DAY = timedelta(days=1)


def states(made_up):
    return [(row["head"], row["state"]) for row in made_up.index_regressions()]


def test_the_order_is_gits_and_survives_a_force_push(database, history, tmp_path, monkeypatch):
    farm = MadeUp(database, url=str(history.path))
    mirror = Mirrors(tmp_path).open(Repo(name=farm.repo, url=str(history.path), main_branch="main"))
    order = BranchRecorder(database, Mirrors(tmp_path))

    def followed(by=order):
        by.step()
        with database.transaction() as connection:
            return main_branch.hashes(connection, farm.repo)

    root = history.commit({"a": "1"})
    assert followed() == []
    history.git("switch", "-c", "side")
    history.commit({"b": "1"})
    history.git("switch", "main")
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2001-01-01T00:00:00Z")
    backdated = history.commit({"a": "2"})
    history.git("merge", "--no-ff", "-m", "Merge", "side")
    merge = history.git("rev-parse", "HEAD")
    stale = Mirrors(tmp_path / "other").open(mirror.repo)
    stale.fetch()
    slow = history.commit({"a": "3"})
    mirror.fetch()
    farm.run(Commit(hash=slow), [(pool(), [timed(0.1)])], base=Commit(hash=merge))
    assert farm.index_regressions() == []
    assert followed() == [root, backdated, merge, slow]
    assert states(farm) == [(3, "open")]
    assert followed(BranchRecorder(database, Mirrors(tmp_path / "other"))) == [root, backdated, merge, slow]

    history.git("reset", "--hard", backdated)
    rewritten = history.commit({"a": "4"})
    mirror.fetch()
    assert followed() == [root, backdated, rewritten]
    assert farm.index_regressions() == []

    monkeypatch.setattr(Repository, "git", lambda *_, **__: pytest.fail("an idle step ran git"))
    assert followed() == [root, backdated, rewritten]


def test_a_fix_that_is_pushed_away_reopens_its_regression(made_up, acme):
    made_up.commit()
    made_up.run(made_up.commit(), [(acme, [timed(0.1)])])
    made_up.run(made_up.commit(), [(acme, [timed(-0.1)])])
    assert states(made_up) == [(1, "fixed")]
    with made_up.database.transaction() as connection:
        main_branch.rewrite(connection, made_up.repo, 2, [])
    assert states(made_up) == [(1, "open")]


def test_pull_requests_and_the_steps_of_searches_are_no_part_of_history(made_up, acme):
    made_up.commit()
    run = made_up.run(made_up.commit(main=False), [(acme, [timed(0.1)])])
    made_up.run(made_up.commit(), [(acme, [result("wrong")])], parent=run)
    assert made_up.index_regressions() == []


@pytest.mark.parametrize("landing", ["merged", "squashed", "changed again"])
def test_an_acceptance_follows_its_change_to_the_main_branch(made_up, acme, landing):
    made_up.commit()
    proposed = made_up.commit(main=False)
    made_up.run(proposed, [(acme, [timed(0.1, base_plan="old", head_plan="new")])])
    landed = made_up.commit(merges=[proposed] * (landing == "merged"))
    made_up.run(landed, [(acme, [timed(0.1, base_plan="old", head_plan="new" if landing == "squashed" else "other")])])
    assert states(made_up) == [(1, "open")]
    made_up.accept(proposed)
    assert states(made_up) == [(1, "open" if landing == "changed again" else "accepted")]


def test_a_harness_that_failed_as_a_whole_is_mended_by_any_row(made_up, acme):
    made_up.commit()
    made_up.run(made_up.commit(), [(acme, [result("failed", "ops/default/(all rows)")])])
    assert states(made_up) == [(1, "open")]
    made_up.run(made_up.commit(), [(acme, [result("new", "ops/default/ADD", head_us=3.0)])])
    assert states(made_up) == [(1, "fixed")]


def test_accepting_over_http(made_up, acme, tmp_path):
    made_up.commit()
    slow = made_up.commit()
    made_up.run(slow, [(acme, [timed(0.1)])])
    context = CoordinatorContext(made_up.database, Mirrors(tmp_path), "token", None, lambda: None, lambda: None)
    client = TestClient(create_app(context, [history_feature.feature(context)]))
    body = {"commit": slow.hash[:8], "author": "Me", "reason": "Worth it"}
    assert client.post("/api/acceptances", json=body).status_code == 401
    client.headers["Authorization"] = "Bearer token"
    assert client.post("/api/acceptances", json=body | {"reason": " "}).status_code == 422
    assert client.post("/api/acceptances", json=body | {"commit": "0" * 8}).status_code == 404
    assert states(made_up) == [(1, "open")]
    assert client.post("/api/acceptances", json=body).json()["commit"] == slow.hash
    assert states(made_up) == [(1, "accepted")]


def test_creep_is_checked_daily_against_the_right_anchor(made_up, acme):
    commits = [made_up.commit(age=days * DAY) for days in (50, 31, 29, 20, 10, 1)]
    made_up.run(commits[-1], [(acme, [timed(0.004)])])
    creep = CreepChecker(made_up.database, DAY, lambda: None)

    def checks(after=DAY):
        made_up.sql("UPDATE repos SET created_at = created_at - %s", after)
        made_up.sql("UPDATE runs SET created_at = created_at - %s, stage = 'planned'", after)
        creep.step()
        rows = made_up.sql("SELECT request FROM creep_checks JOIN runs ON id = run WHERE priority = 6 ORDER BY id")
        return [(row["request"]["base"], row["request"]["commit"]) for row in rows]

    assert checks(after=DAY / 2) == []
    assert checks() == [(commits[1].hash, commits[5].hash)]
    assert len(checks()) == 1, "the tip has not moved"
    made_up.accept(commits[3])
    tip = made_up.commit()
    assert checks()[1:] == [(commits[3].hash, tip.hash)]
    made_up.commit()
    assert len(checks(after=DAY / 2)) == 2


@pytest.mark.parametrize("ending", ["refused", "cancelled", "abandoned"])
def test_a_creep_check_that_gave_no_answer_is_tried_again_the_next_day(made_up, acme, ending):
    anchor, _, tip = (made_up.commit() for _ in range(3))
    made_up.run(tip, [(acme, [timed(0.004)])])

    def checks(after):
        for table in ("repos", "runs"):
            made_up.sql(f"UPDATE {table} SET created_at = created_at - %s", after)
        CreepChecker(made_up.database, DAY, lambda: None).step()
        return [row["run"] for row in made_up.sql("SELECT run FROM creep_checks ORDER BY run")]

    (first,) = checks(after=DAY)
    if ending == "abandoned":
        made_up.run(tip, [(acme, 1)], base=anchor, run=first)
        made_up.sql("UPDATE jobs SET state = 'abandoned' WHERE run = %s", first)
    else:
        made_up.sql(
            "UPDATE runs SET (stage, error, error_code) = (%s, 'down', 'timed_out') WHERE id = %s", ending, first
        )
    assert checks(after=DAY / 2) == [first]
    _, second = checks(after=DAY / 2)
    made_up.run(tip, [(acme, [timed(0.0)])], base=anchor, run=second)
    assert checks(after=DAY) == [first, second]


@pytest.mark.parametrize(("selection", "state"), [("{}", "fixed"), ('{"engine": "kp"}', "open")])
def test_a_fault_ends_when_the_kernel_states_what_the_device_lacks(made_up, acme, selection, state):
    made_up.commit()
    made_up.run(made_up.commit(), [(acme, [result("failed")])])
    assert states(made_up) == [(1, "open")]
    run = made_up.run(made_up.commit(), [(acme, [result("unsupported")])])
    made_up.sql("UPDATE runs SET request = jsonb_set(request, '{selection}', %s) WHERE id = %s", selection, run)
    assert states(made_up) == [(1, state)]
