"""An import reaches the pull request's comment."""

from tests.exchange.samples import run_file
from tests.fixtures.history import spin
from tests.fixtures.store import result
from tests.forge.conftest import bot, github  # noqa: F401
from tests.forge.support import A
from vkfarm.git.repository import Commit
from vkfarm.model.run import Request
from vkfarm.store import runs
from vkfarm_coordinator.exchange.importing import import_file
from vkfarm_coordinator.forge.reporter import report_changes
from vkfarm_coordinator.forge.sender import send

BASE = "5" * 40


def test_a_quiet_pull_request_hears_of_an_import_at_once_though_a_newer_run_has_its_commits(bot):  # noqa: F811
    bot.measure(A, result("unchanged"))
    with bot.database.transaction() as connection:
        runs.resolve(connection, runs.create(connection, Request(commit=A)), Commit(hash=A), Commit(hash=BASE))
    bot.sql("UPDATE watches SET due = now() + interval '1 hour'")
    assert import_file(bot.context, run_file(base=BASE, head=A), None, "imported", None).run == 1
    report_changes(bot.context, bot.forge)
    while send(bot.context, bot.forge):
        pass
    assert "Slower on Acme (imported)" in bot.github.said()[-1]


def test_a_filtered_comparison_without_a_farm_says_so_as_the_bot_does(cli, history, lavapipe, monkeypatch):
    history.commit(spin())
    monkeypatch.chdir(history.path)
    outcome = cli("compare", "HEAD", "--only", "spin", "--device", lavapipe.key, "--markdown")
    assert outcome.out.split("\n")[1] == "### 🟡 No kernel changed; only spin was run"
