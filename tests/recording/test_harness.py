"""A harness with `record = true` is built, recorded in the sandbox and replayed, here and in a whole farm."""

import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import httpx
import pytest
import tomli_w

from tests.fixtures.farm import eventually, vkfarm
from tests.forge.conftest import github  # noqa: F401
from tests.forge.support import signed
from tests.harness.support import harness, needs_sandbox, prepared
from tests.recording.support import PROGRAMS
from vkfarm.errors import InputError
from vkfarm.sources.harness.presets import preset
from vkfarm.sources.harness.schema import read_harnesses
from vkfarm.sources.harness.task import HarnessSide, HarnessTask
from vkfarm_cli.stack.farm import local_farm
from vkfarm_worker.devices.locks import device_lock
from vkfarm_worker.runners.base import LocalContext
from vkfarm_worker.runners.harness.replaying import narrowing
from vkfarm_worker.runners.harness.runner import HarnessRunner

PYTHON = f"/data/python/{Path(sys.executable).resolve().relative_to(Path(sys.base_prefix).resolve())}"
DATA = f"python={sys.base_prefix},packages={sysconfig.get_path('purelib')}"
KEYS = {
    "build": "true",
    "run": f'{PYTHON} src/app.py "$(cat src/choices.json)"',
    "format": "vkfarm",
    "paths": ["src"],
    "record": True,
    "data": ["python", "packages"],
    "environment": {"PYTHONPATH": "/data/packages", "LD_LIBRARY_PATH": "/data/python/lib"},
}


def project(**choices):
    return {"src/app.py": (PROGRAMS / "wgpu_app.py").read_text(), "src/choices.json": json.dumps(choices)}


@needs_sandbox
def test_a_slowdown_in_host_code_reaches_the_pull_requests_comment(github, history, lavapipe, tmp_path):  # noqa: F811
    history.commit(project())
    history.git("switch", "--quiet", "--detach")
    history.git("update-ref", "refs/pull/1/head", slow := history.commit(project(turns=600)))
    history.git("switch", "--quiet", "main")
    (tmp_path / "harnesses.toml").write_text(tomli_w.dumps({"harnesses": {"app": KEYS}}))
    variables = {"VKFARM_ALLOW_HARNESSES": "1", "VKFARM_HARNESS_DATA": DATA, "VKFARM_GITHUB_POLL_SECONDS": "3600"}
    variables["VKFARM_BUILDS"] = str(tmp_path / "builds")
    with local_farm(tmp_path / "farm", port=0, devices=[lavapipe.key], dashboard=False, environment=variables) as farm:
        added = vkfarm("repo", "add", "app", github.git_url, "--preset", "llama.cpp", farm=farm)
        assert "app now runs backend-ops." in added.out, added
        vkfarm("harness", "set", tmp_path / "harnesses.toml", farm=farm)
        request = signed("pull_request", github.push(1, slow)) | {"url": f"{farm.url}/webhooks/github"}
        httpx.post(**request, trust_env=False).raise_for_status()
        eventually(lambda: (github.status(slow) or ["pending"])[0] != "pending")
        comment = eventually(lambda: next((body for body in github.said() if "scale(n=4096)" in body), None))
    assert github.status(slow)[0] == "failure"
    assert "slower" in comment.lower() and "changed: module" in comment and "host overhead" in comment, comment


@needs_sandbox
def test_contents_follow_a_survey_and_base_is_recorded_once(history, lavapipe, tmp_path, monkeypatch):
    monkeypatch.setenv("VKFARM_HARNESS_DATA", DATA)
    monkeypatch.setenv("VKFARM_BUILDS", str(tmp_path / "builds"))
    keys = KEYS | {"record": f"test -w $MESA_SHADER_CACHE_DIR; {KEYS['run']} $VKFARM_ONLY", "budget": 0.1}
    keys["check"] = 'echo "error in $VKFARM_ONLY"; ! grep -q 33 src/choices.json'
    base = history.commit(project())

    def run(**choices):
        plan, said = prepared(history, base, history.commit(project(**choices)), [lavapipe.pool], **keys), []
        [job] = plan.work[lavapipe.pool.key].jobs
        with device_lock(lavapipe):
            results = list(HarnessRunner(lavapipe).run(job, LocalContext(archives=plan.archives, say=said.append)))
        return {result.case: result for result in results}, [
            line for line in said if re.search("recording base( and head)?$", line)
        ]

    results, recorded = run(turns=600, repeats=5)
    assert "through the program, since head repeats its loop 5 times and base 3" in results["scale(n=4096)"].detail
    assert len(recorded) == 3, "a survey, a second count, and the contents"
    assert [gap.kind for gap in results["scale(n=4096)"].gaps] == ["check_edited"], "the check names choices.json"

    results, recorded = run(turns=33)
    assert results["(all rows)"].verdict == "wrong" and results["(all rows)"].detail.endswith("error in scale")
    assert recorded == []

    results, _ = run(seed=33)
    assert results["(all rows)"].verdict == "wrong", "other data, and equal work"


@needs_sandbox
def test_rows_whose_contents_overflow_the_disk_follow_in_batches(history, lavapipe, tmp_path, monkeypatch):
    monkeypatch.setenv("VKFARM_HARNESS_DATA", DATA)
    monkeypatch.setenv("VKFARM_BUILDS", str(tmp_path / "builds"))
    monkeypatch.setenv("VKFARM_RECORDING_GIB", str(6 / 1024))  # A row stores 2 MiB, and might need 3.
    counts = [2**18 - 64 * number for number in range(4)]
    base, head = (history.commit(project(count=counts[0], more_counts=counts[1:], turns=turns)) for turns in (1, 2))
    keys = KEYS | {"record": f"{KEYS['run']} $VKFARM_ONLY", "software_threshold": 0.9}
    plan, said = prepared(history, base, head, [lavapipe.pool], **keys), []
    [job] = plan.work[lavapipe.pool.key].jobs
    with device_lock(lavapipe):
        results = list(HarnessRunner(lavapipe).run(job, LocalContext(archives=plan.archives, say=said.append)))
    assert [(result.case, result.conditions.get("replay")) for result in results] == [
        ("shift(n=1024)", None),
        *((f"scale(n={count})", "exact") for count in counts),
    ]
    assert [found[1] for line in said if (found := re.fullmatch(r"Timing (\d) replays? on [^:]*", line))] == ["2", "2"]


@pytest.mark.parametrize(
    ("only", "expected"),
    [
        (["own/default/ADD(n=[1,2])", "own/default/MUL(*"], ["ADD(n=[1,2])", "MUL"]),
        (["own/default/ADD(n=1) > norm/1x1x1"], ["ADD(n=1)"]),
        (["own/default/ADD(n=1)", "own/default/MUL*"], []),
        (["own"], []),
    ],
)
def test_only_narrows_the_program_where_it_can(only, expected):
    task = HarnessTask(
        name="own", harness=harness(), origin="", base=None, head=HarnessSide(plan=""), threshold=0, only=only
    )
    assert narrowing(task) == expected


def test_the_preset_is_a_file_of_harnesses_and_a_model_adds_llama_bench():
    assert list(read_harnesses(preset("llama.cpp").content, "")) == ["backend-ops"]
    harnesses = read_harnesses(preset("llama.cpp", 'a "b".gguf').content, "")
    assert harnesses["backend-ops"].record and harnesses["llama-bench"].environment == {"MODEL": 'a "b".gguf'}
    assert all(harness.check for harness in harnesses.values()), "without a check, no change could pass"
    with pytest.raises(InputError, match=r"choose among llama\.cpp"):
        preset("llama.cpp.model")


@pytest.mark.parametrize(
    ("program", "status"),
    [
        ("echo '  3/3 tests passed'", 0),
        ("echo '  2/3 tests passed'; exit 1", 1),
        ("kill -SEGV $$", 139),
        ("echo '  0/0 tests passed'", 126),
        ("echo '1/1 backends passed'", 126),
        ("case $* in *-o*) echo '  0/0 tests passed';; *) echo '  9/9 tests passed';; esac", 0),
        ("case $* in *-j*) exit 2;; *-o*) echo '  0/0 tests passed';; *) exit 1;; esac", 1),
    ],
)
def test_the_presets_check_passes_only_if_tests_ran_and_passed(tmp_path, program, status):
    assert presets_check(tmp_path, program, "ADD") == status


@pytest.mark.parametrize(
    "only", ["FLASH_ATTN_EXT,ADD,MUL_MAT,MUL_MAT_ID,MUL", "MUL_MAT_ID,ADD,MUL,FLASH_ATTN_EXT,MUL_MAT"]
)
@pytest.mark.parametrize("failing", ["NONE", "FLASH_ATTN_EXT", "MUL_MAT", "ADD"])
def test_the_presets_check_runs_its_groups_at_once_and_all_must_pass(tmp_path, only, failing):
    program = f"echo \"$*\" >>asked; case $* in *{failing}*) exit 1;; esac; echo '  3/3 tests passed'"
    assert presets_check(tmp_path, program, only) == (failing != "NONE")
    groups = [line.split() for line in (tmp_path / "asked").read_text().splitlines()[:5]]
    assert sorted(words[-1] for words in groups) == ["ADD,MUL", *["FLASH_ATTN_EXT"] * 2, "MUL_MAT", "MUL_MAT_ID"]
    halves = [words[-3] for words in groups if "-p" in words]
    for parameters in ("hsk=64,hsv=64", "hsk=72,hsv=72", "hsk=640,hsv=64", "hs=64,nh=4", ""):
        assert sorted(bool(re.search(half, parameters)) for half in halves) == [False, True]


def presets_check(tmp_path, program, only):
    """Return the status of the preset's check, with a script in place of test-backend-ops."""
    (stand_in := tmp_path / "out/bin/test-backend-ops").parent.mkdir(parents=True)
    stand_in.write_text(f"#!/bin/sh\n{program}\n")
    stand_in.chmod(0o700)
    check = read_harnesses(preset("llama.cpp").content, "")["backend-ops"].check
    variables = os.environ | {"VKFARM_ONLY": only, "TMPDIR": str(tmp_path)}
    return subprocess.run(["sh", "-ec", check], cwd=tmp_path, env=variables, check=False).returncode


@needs_sandbox
def test_shards_record_both_sides_at_once_and_one_that_fails_in_company_runs_alone(
    history, lavapipe, tmp_path, monkeypatch
):
    monkeypatch.setenv("VKFARM_HARNESS_DATA", DATA)
    monkeypatch.setenv("VKFARM_BUILDS", str(tmp_path / "builds"))
    monkeypatch.setenv("VKFARM_UNTIMED_PROCESSES", "4")
    fails_once = "echo $VKFARM_SHARD/$VKFARM_SHARDS >>/cache/starts; [ $VKFARM_SHARD = 0 ] || ! mkdir /cache/failed"
    record = f"{fails_once} || exit 1; echo $VKFARM_SHARD >>$__GL_SHADER_DISK_CACHE_PATH/users; {KEYS['run']}"
    base, head = history.commit(project()), history.commit(project(crash=False))
    plan = prepared(history, base, head, [lavapipe.pool], **KEYS | {"record": record})
    [job] = plan.work[lavapipe.pool.key].jobs
    with device_lock(lavapipe):
        results = list(HarnessRunner(lavapipe).run(job, LocalContext(archives=plan.archives)))
    assert [result.verdict for result in results] == ["unchanged"] * 2
    assert [sorted(path.read_text().split()) for path in tmp_path.rglob("starts")] == [["0/2", "1/2", "1/2"]] * 2
    assert sorted(path.read_text() for path in tmp_path.rglob("users")) == ["0\n", "0\n", "1\n", "1\n"]


@needs_sandbox
@pytest.mark.parametrize(
    ("check", "verdicts"), [("! mkdir /cache/tried", ["slower", "unchanged"]), ("false", ["wrong"])]
)
def test_a_check_that_fails_beside_the_recording_runs_again_alone_before_anything_is_timed(
    history, lavapipe, tmp_path, monkeypatch, check, verdicts
):
    monkeypatch.setenv("VKFARM_HARNESS_DATA", DATA)
    monkeypatch.setenv("VKFARM_BUILDS", str(tmp_path / "builds"))
    monkeypatch.setenv("VKFARM_UNTIMED_PROCESSES", "2")
    base, head = history.commit(project(turns=10)), history.commit(project(turns=600))
    keys = {"record": f"{KEYS['run']} $VKFARM_SHARD", "check": f"grep -q 10 src/choices.json || {check}"}
    plan, said = prepared(history, base, head, [lavapipe.pool], **KEYS | keys), []
    [job] = plan.work[lavapipe.pool.key].jobs
    with device_lock(lavapipe):
        results = list(HarnessRunner(lavapipe).run(job, LocalContext(archives=plan.archives, say=said.append)))
    assert sorted(result.verdict for result in results) == verdicts
    steps = [found[0] for line in said if (found := re.search("Checking replays|checking head again|Timing", line))]
    assert list(dict.fromkeys(steps)) == ["Checking replays", "checking head again", "Timing"][: 1 + len(verdicts)]
    assert ["alone, it passed" in result.detail for result in results] == [r.verdict == "slower" for r in results]
