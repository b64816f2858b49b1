"""Compilers' statistics: their sorting, and `vkfarm explain` on AMD's real compiler."""

import json

import pytest
from typer.testing import CliRunner

from vkfarm.report.explanation import Explained, difference, explain
from vkfarm_cli.demo import sample_history
from vkfarm_cli.main import app
from vkfarm_cli.render.explain import headline
from vkfarm_worker.devices.probing import Survey


@pytest.fixture
def explained(compiler_for, lavapipe, monkeypatch, tmp_path):
    """`vkfarm explain` in the sample history, on a machine with no GPU. The devices are looked for only once."""
    sample_history.build(tmp_path)
    monkeypatch.chdir(tmp_path)

    def compilers_for(chips):
        return Survey(devices=[compiler_for(chip.name) for chip in chips if chip.name in ("polaris10", "navi31")])

    monkeypatch.setattr("vkfarm_cli.local.explain.compilers_for", compilers_for)
    monkeypatch.setattr("vkfarm_cli.local.explain.select_devices", lambda _: [lavapipe])
    return lambda *arguments: CliRunner().invoke(app, ["explain", *arguments], catch_exceptions=False)


def test_each_driver_s_names_are_sorted_by_pass_and_topic():
    names = [
        "Cycle Count",
        "Binary Size",
        "Workgroup Memory Size",
        "Spill Count",
        "Branches",
        "Instruction Count",
        "VGPRs",
    ]
    found = explain({f"pass {step}: {name}": 1 for step in (10, 2) for name in names}, {})
    topics = ["registers", "instructions", "branches", "spills", "shared memory", "code size", "other"]
    assert [statistic.topic for statistic in found] == topics * 2
    assert found[0].name == "pass 2: VGPRs"


def test_the_difference_names_the_largest_changes_first():
    base = {"VGPRs": 40, "Branches": 10, "Spilled VGPRs": 0, "Code size": 5144, "Latency": 1}
    head = {"VGPRs": 32, "Branches": 22, "Spilled VGPRs": 3, "Code size": 5144, "Latency": 9}
    assert difference(base, head) == "Spilled VGPRs 0 → 3, Branches 10 → 22, VGPRs 40 → 32"
    assert [statistic.text for statistic in explain(base, head)][:4] == [
        "40 → 32 (-20 %)",
        "10 → 22 (+120 %)",
        "0 → 3",
        "5,144",
    ]
    assert difference(base, base) == difference({}, head) == ""


def test_a_conditional_load_costs_amd_s_compilers_branches(explained):
    outcome = explained("main~3", "main~2", "--only", "conv2d/default/N=8,Cin=32,H=56,*", "--json")
    document = json.loads(outcome.stdout)
    assert outcome.exit_code == 0 and "[software] gives no statistics" in document["notes"][0]
    assert document["results"][0]["device"]["name"] == "RADV compiler for polaris10"
    for found in document["results"]:
        by_name = {statistic["name"]: statistic for statistic in found["statistics"]}
        assert found["estimate"] and by_name["Branches"]["head"] > by_name["Branches"]["base"] > 0
        assert by_name["LDS size"]["change"] == 0
        assert len({statistic["topic"] for statistic in found["statistics"]}) == 7


def test_the_table_says_that_it_is_an_estimate_and_what_does_not_build(explained, tmp_path):
    manifest = tmp_path / "vkfarm.toml"
    edited = manifest.read_text().replace('default = "branch"', 'default = "clamp"').replace('"SWAPPED"', '"?"', 1)
    manifest.write_text(edited)
    only = [part for name in ("default", "swapped") for part in ("--only", f"conv2d/{name}/N=8,Cin=32,*")]
    outcome = explained("HEAD", *only, "--device", "navi31")
    assert outcome.exit_code == 1 and "polaris10" not in outcome.stdout
    for words in ("the compiler's estimate, not a timing", "and 1 more case", "registers", "failed: conv2d/swapped/"):
        assert words in outcome.stdout


def test_no_change_is_said_so_and_no_compiler_is_not_a_pass(explained):
    same = explained("main~1", "main", "--only", "conv2d/default", "--device", "navi31")
    assert (same.exit_code, same.stdout.splitlines()[1]) == (0, "no kernel changed")
    mute = explained("main~3", "main", "--device", "llvmpipe")
    assert (mute.exit_code, mute.stdout.splitlines()[1]) == (3, "no compiler here gives statistics")


@pytest.mark.parametrize(
    ("state", "base", "expected"),
    [
        ("changed", {"VGPRs": 8}, "no statistic differs"),
        ("new", {}, "nothing could be compared"),
        ("refused", {}, "a driver's compiler refused 1 benchmark"),
    ],
)
def test_the_headline_claims_no_likeness_that_was_not_seen(state, base, expected):
    statistics = () if state == "refused" else tuple(explain(base, {"VGPRs": 8}))
    assert headline([Explained("k/default/N=1", None, state, statistics)]) == expected
