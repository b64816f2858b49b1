"""These tests cover `vkfarm doctor --report`, on a small suite and a software device."""

import getpass
import json
import re
import socket
from pathlib import Path

from typer.testing import CliRunner

from tests.kernels.checking import KERNELS, planning
from vkfarm.errors import UnavailableError
from vkfarm.model.benchmark import BenchmarkName
from vkfarm_cli.doctor import card_report
from vkfarm_cli.main import app

STARTER = Path(card_report.__file__).parents[1] / "starter"


def test_the_report_has_every_part_that_ran_and_nothing_personal(lavapipe, monkeypatch, tmp_path):
    def calibrate(_):
        raise UnavailableError(f"cannot lock {Path.home()}/locks on {socket.gethostname()}\nlog of {tmp_path}")

    monkeypatch.setattr("vkfarm_worker.devices.discovery.select_devices", lambda _: [lavapipe])
    monkeypatch.setattr(card_report, "SHIPPED", STARTER)
    monkeypatch.setattr(card_report, "calibrate", calibrate)
    outcome = CliRunner().invoke(app, ["doctor", "--report", str(tmp_path / "card.json")], catch_exceptions=False)
    text = (tmp_path / "card.json").read_text()
    [card] = json.loads(text)["cards"]
    assert outcome.exit_code == 3 and card["errors"] == ["comparing a kernel with itself: cannot lock [path] on [name]"]
    assert card["variants"] and all(variant["time_us"] > 0 for variant in card["variants"])
    assert card["variants"][0]["conditions"]["queue_family"] == card["queue_family"] == "0, graphics and compute"
    assert all(0 < point["device_share"] <= 1.05 for point in card["clock"]["points"]) and card["clock"]["points"]
    for private in (socket.gethostname(), getpass.getuser(), str(tmp_path), *lavapipe.environment):
        assert not re.search(rf"(?<!\w){re.escape(private)}\b", text)


def test_every_shipped_variant_is_tried(compiler_for):
    assert (card_report.SHIPPED / "vkfarm.toml").is_file()
    with planning() as planner:
        names = map(BenchmarkName, card_report._benchmarks(planner, compiler_for("navi31").pool))
        tried = {(name.kernel, name.variant) for name in names}
    assert tried == {(name, variant) for name, kernel in KERNELS.items() for variant in kernel.variants or ["default"]}


def test_a_file_that_cannot_be_written_is_refused_before_any_work(tmp_path):
    outcome = CliRunner().invoke(app, ["doctor", "--report", str(tmp_path / "absent" / "card.json")])
    assert outcome.exit_code != 0 and "cannot write" in outcome.output + str(outcome.exception)


def test_a_message_is_anonymous_in_a_container_too(monkeypatch):
    monkeypatch.setenv("HOME", "/")
    monkeypatch.setattr(socket, "gethostname", lambda: "anvil.example.org")
    text = "cannot lock /srv/alice/locks for 0000:03:00.0 on ANVIL"
    assert card_report.anonymous(text) == "cannot lock [path] for [address] on [name]"
