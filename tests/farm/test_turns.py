"""The one loop that takes runs treats a comparison's errors and a search's alike."""

import pytest

from vkfarm.errors import InputError, UnavailableError
from vkfarm.model.repo import Repo
from vkfarm.model.run import Priority, Request, TuneRequest
from vkfarm.store import repos, runs
from vkfarm.store.search import searches
from vkfarm_coordinator.scheduler.turns import take_turn


@pytest.mark.parametrize(("kind", "stage"), [("compare", "planning"), ("tune", "searching")])
@pytest.mark.parametrize(
    ("error", "age", "refused"),
    [(InputError("why"), "0", True), (UnavailableError("why"), "0", False), (UnavailableError("why"), "2 h", True)],
)
def test_a_failed_turn_is_undone_and_the_run_waits_or_is_refused(database, kind, stage, error, age, refused):
    with database.transaction() as connection:
        repos.add(connection, Repo(name="r", url="/r", main_branch="main"))
        if kind == "compare":
            runs.create(connection, Request(commit="main"))
        else:
            searches.create(connection, kind, TuneRequest(commit="main"), Priority.BACKGROUND)
        connection.execute("UPDATE runs SET created_at = now() - %s::interval", [age])

    def advance(connection, run):
        connection.execute("UPDATE runs SET compiler = 'half done'")
        raise error

    assert not take_turn(database, ["bisect"], advance)
    assert take_turn(database, [kind], advance)
    with database.transaction() as connection:
        [row] = connection.execute("SELECT stage, error, compiler, plan_after > created_at AS later FROM runs")
    assert (row["stage"], row["error"], row["compiler"]) == ("refused" if refused else stage, "why", "")
    assert refused or row["later"]
