"""These tests call `tune` and `bisect` as a user does, on this machine's lavapipe."""

import pytest
from typer.testing import CliRunner

from tests.fixtures.farm import Outcome, vkfarm
from tests.searches.suites import TUNABLE, TUNABLE_MANIFEST, TUNABLE_SHADER, short_spin
from vkfarm_cli.main import app


@pytest.fixture
def here(history, lavapipe, monkeypatch):
    """The command in this process, on a device that is already found."""

    def call(*arguments):
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        return Outcome(done.exit_code, done.stdout, done.stderr)

    monkeypatch.chdir(history.path)
    monkeypatch.setattr("vkfarm_cli.local.runner.select_devices", lambda _: [lavapipe])
    return call


def test_tune_drops_the_faulty_and_prints_an_override_that_works_as_pasted(history, here):
    history.commit(TUNABLE)
    outcome = here("tune", "--fresh")
    assert outcome.status == 0, outcome
    assert "faster than the default in 1 of 1 case" in outcome.out
    assert "dropped 1 wrong, such as WORK=1 FLAW=1: y[0] is" in outcome.out
    assert "dropped 1 unsupported, such as WORK=1 FLAW=2" in outcome.out
    assert "parameters = { WORK = 1, FLAW = 0 }" in outcome.out
    history.write({"vkfarm.toml": TUNABLE_MANIFEST + outcome.out[outcome.out.index("# Add to") :]})
    again = here("tune", "--json")
    [tuning] = again.json["tunings"]
    assert (again.status, again.json["overrides"], tuning["tried"], tuning["cached"]) == (0, "", 5, 4)


def test_tune_drops_a_configuration_that_hangs_and_still_finds_the_best(history, here, monkeypatch):
    monkeypatch.setenv("VKFARM_TIME_LIMIT", "6")
    # Here a FLAW of 1 is hours of work.
    shader = TUNABLE_SHADER.replace("InvocationID.x", "InvocationID.x % 2048").replace(
        "FLAW == 1 ? 0", "FLAW == 1 ? 999"
    )
    manifest = TUNABLE_MANIFEST.replace(
        '"N // 64 if FLAW < 2 else 2 ** 31"', '"N // 64", "60000 ** FLAW", "99 ** FLAW"'
    )
    history.commit({"vkfarm.toml": manifest.replace("[0, 1, 2]", "[0, 1]"), "spin.comp": shader})
    outcome = here("tune", "--fresh", "--json")
    [tuning] = outcome.json["tunings"]
    assert (outcome.status, tuning["parameters"]) == (0, {"WORK": 1, "FLAW": 0}), outcome
    [dropped] = tuning["dropped"]
    assert (dropped["verdict"], dropped["example"]) == ("failed", {"WORK": 1, "FLAW": 1})
    assert dropped["detail"].startswith("hang: ")


def test_bisect_finds_two_steps_past_a_commit_that_does_not_build(history, here):
    changes = [
        short_spin("1"),
        {"README": "a"},
        short_spin("6"),
        short_spin("?"),
        short_spin("6"),
        short_spin("36"),
        {"README": "b"},
    ]
    commits = [history.commit(change, f"Change {at}") for at, change in enumerate(changes)]
    outcome = here("bisect", commits[0], "main", "--json")
    assert (outcome.status, outcome.json["culprits"]) == (1, [commits[2], commits[5]]), outcome
    assert outcome.json["comparisons"] == 3
    vkfarm("bisect", "main", commits[0], cwd=history.path).assert_refused("give the older one first")
