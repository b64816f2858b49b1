"""Compilers' statistics: their sorting, and `vkfarm explain` on AMD's real compiler."""

import pytest

from tests.fixtures.farm import vkfarm
from vkfarm.report.explanation import difference, explain
from vkfarm_cli import sample_history
from vkfarm_worker.discovery import driver_manifests

needs_radv = pytest.mark.skipif(not any("radeon" in each.name for each in driver_manifests()), reason="needs RADV")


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
    assert [each.topic for each in found] == topics * 2
    assert found[0].name == "pass 2: VGPRs"


def test_the_difference_names_the_largest_changes_first():
    base = {"VGPRs": 40, "Branches": 10, "Spilled VGPRs": 0, "Code size": 5144, "Latency": 1}
    head = {"VGPRs": 32, "Branches": 22, "Spilled VGPRs": 3, "Code size": 5144, "Latency": 9}
    assert difference(base, head) == "Spilled VGPRs 0 → 3, Branches 10 → 22, VGPRs 40 → 32"
    assert [each.text for each in explain(base, head)][:4] == ["40 → 32 (-20 %)", "10 → 22 (+120 %)", "0 → 3", "5,144"]
    assert difference(base, base) == difference({}, head) == ""


@needs_radv
def test_a_conditional_load_costs_amd_s_compiler_branches(tmp_path):
    (_, clamp), (_, branch), *_ = sample_history.build(tmp_path)
    only = "--only", "conv2d/default/N=8,Cin=32,H=56,*"
    outcome = vkfarm("explain", clamp, branch, *only, "--device", "polaris10", "--json", cwd=tmp_path)
    [found] = outcome.json["results"]
    assert (outcome.status, found["estimate"], found["device"]["name"]) == (0, True, "RADV compiler for polaris10")
    by_name = {each["name"]: each for each in found["statistics"]}
    assert by_name["Branches"]["head"] > by_name["Branches"]["base"] > 0
    assert by_name["LDS size"]["change"] == 0
    assert len({each["topic"] for each in found["statistics"]}) == 7


@needs_radv
def test_the_table_says_that_it_is_an_estimate_and_what_does_not_build(tmp_path):
    sample_history.build(tmp_path)
    manifest = tmp_path / "vkfarm.toml"
    edited = manifest.read_text().replace('default = "branch"', 'default = "clamp"').replace('"SWAPPED"', '"?"', 1)
    manifest.write_text(edited)
    only = [part for name in ("default", "swapped") for part in ("--only", f"conv2d/{name}/N=8,Cin=32,*")]
    outcome = vkfarm("explain", "HEAD", *only, "--device", "navi21", cwd=tmp_path)
    assert outcome.status == 1
    for words in ("the compiler's estimate, not a timing", "and 1 more case", "registers", "failed: conv2d/swapped/"):
        assert words in outcome.out
