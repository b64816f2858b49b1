"""A seeded handful of the mutation benchmark, and the soundness of its own lists."""

from contextlib import closing

import pytest

from benchmarks.mutation.candidates import HELD_OUT, PARTS, SUBJECTS, Candidate, mutants, rewrites
from benchmarks.mutation.examination import Examiner
from tests.fixtures.devices import software_devices
from vkfarm_cli.toolchain.provision import provide

BY_NAME = {subject.name: subject for subject in SUBJECTS}


@pytest.fixture(scope="module")
def examiner():
    provide("glslc", "vulkan", "lavapipe", "kp")
    device = next(device for device in software_devices() if "256 bits" in device.pool.name)
    with closing(Examiner(device, ("kp", "vulkan"))) as examiner:
        yield examiner


def statuses(finding):
    return {engine: answer.status for engine, answer in finding.answers.items()}


def test_every_rewrite_applies_and_the_parts_share_nothing():
    development, held_out = (
        {
            str(candidate)
            for subject in SUBJECTS
            for candidate in (*mutants(subject, part, 12), *rewrites(subject, part))
        }
        for part in PARTS
    )
    assert not development & held_out
    assert sum("[rewrite]" in name for name in development | held_out) >= 40
    assert not any(mutants(subject, "development", 12) for subject in SUBJECTS if subject.folder == HELD_OUT)


@pytest.mark.parametrize(
    ("name", "count", "expected"), [("scores", 7, {"kp": 1, "vulkan": 1}), ("histogram", 2, {"vulkan": 1})]
)
def test_seeded_mutants_fail(examiner, name, count, expected):
    findings = [examiner.examine(candidate) for candidate in mutants(BY_NAME[name], "development", count)]
    true = [finding for finding in findings if finding.is_true_mutant]
    assert len(true) >= 4
    assert [str(finding.candidate) for finding in true if statuses(finding) != expected] == []


@pytest.mark.parametrize("name", ["half_matvec", "quantise", "vmt"])
def test_a_right_rewrite_passes(examiner, name):
    assert statuses(examiner.examine(next(rewrites(BY_NAME[name], "development")))) == {"vulkan": 0}


def test_the_oracle_does_not_count_a_mutant_that_changes_nothing(examiner):
    text = BY_NAME["scores"].files["scores.comp"].replace("d < D", "d != D")
    finding = examiner.examine(Candidate(BY_NAME["scores"], "bound", "d != D", {"scores.comp": text}))
    assert (finding.difference, finding.set_aside) == ("", "")
