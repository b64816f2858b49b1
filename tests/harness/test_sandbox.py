"""These tests check what a build cannot do. Each control runs the same command, successfully, without the sandbox."""

import os
import socket
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.fixtures.farm import eventually
from tests.fixtures.store import device, pool
from tests.harness.support import needs_sandbox, prepared, tasks, times
from vkfarm_worker.devices.locks import device_lock
from vkfarm_worker.runners.harness import execution, gpu
from vkfarm_worker.runners.harness.builds import Builder
from vkfarm_worker.runners.harness.execution import CommandOutcome, execute
from vkfarm_worker.runners.harness.gpu import device_files, with_device
from vkfarm_worker.runners.harness.sandbox import Mount, Sandbox, SandboxError
from vkfarm_worker.runners.harness.settings import HarnessSettings
from vkfarm_worker.runners.registry import Runners

CARD = device(pool())


def sandbox(*mounts, **settings):
    return Sandbox(HarnessSettings(**settings), mounts)


def unconfined(command, **more):
    return subprocess.run(["sh", "-ec", command], capture_output=True, text=True, **more)


@pytest.fixture
def build(history):
    """Build a commit with this command, as a worker does. Return its folder, or how it failed."""
    base, head = history.commit(times(a=1)), history.commit(times(a=2))

    def run(command, within=None, tick=lambda: None, **keys):
        preparation = prepared(history, base, head, [CARD.pool], build=command, **keys)
        [task] = tasks(preparation.work[CARD.pool.key])
        with device_lock(CARD):
            builder = Builder(task, within or sandbox(), preparation.archives.get, tick)
            return builder.build(CARD, [task.head])[0]

    return run


@needs_sandbox
def test_a_build_cannot_read_the_workers_settings(build, tmp_path, monkeypatch):
    home = tmp_path / "shared" / "farm"
    home.mkdir(parents=True)
    (home / "token").write_text("made-up-token\n")
    (home.parent / "model").write_text("weights\n")
    monkeypatch.setenv("VKFARM_HOME", str(home))
    monkeypatch.setenv("VKFARM_DATABASE_URL", "made-up-password")
    look = f"env; cat /proc/$PPID/environ /proc/$$/environ {home}/token /data/models/farm/token || true"
    assert {"made-up-token", "VKFARM_DATABASE_URL=made-up-password"} <= set(
        unconfined(look).stdout.replace("\0", "\n").split()
    )

    built = build(f"({look}; cat /data/models/model) > seen", sandbox(Mount(home.parent, "/data/models")))
    seen = (built / "seen").read_text()
    assert "PATH=" in seen and "weights" in seen
    assert "made-up" not in seen


@needs_sandbox
def test_a_build_cannot_write_outside_its_folder(build, tmp_path, builds):
    data, elsewhere = tmp_path / "data", tmp_path / "elsewhere"
    data.mkdir()
    elsewhere.mkdir()
    write = f"touch {elsewhere}/mark"
    assert unconfined(write).returncode == 0
    (elsewhere / "mark").unlink()

    attempts = (
        f"mkdir -p {elsewhere}; {write}; for to in .. /data/models /dev .; do touch $to/mark && echo $to >> wrote; done"
    )
    built = build(f"({attempts}) || true; test ! -w /usr", sandbox(Mount(data, "/data/models")))
    assert (built / "wrote").read_text() == ".\n"
    assert list(tmp_path.rglob("mark")) == [built / "mark"]


@needs_sandbox
def test_a_build_cannot_reach_a_listener(build):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        connect = f"bash -c 'echo hello > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}'"
        assert unconfined(connect).returncode == 0
        listener.accept()[0].close()

        assert "Connection refused" in build(connect).log
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.fixture
def sleeper():
    """Return a command that leaves a sleeping process behind in its own session, and a way to find that process."""
    seconds = f"600.{uuid.uuid4().int % 10**12}"

    def find():
        return [
            process for process in psutil.process_iter(["cmdline"]) if process.info["cmdline"] == ["sleep", seconds]
        ]

    started = 'until grep -qa "^sleep" /proc/$!/cmdline; do sleep 0.01; done'
    yield f"setsid sleep {seconds} >/dev/null 2>&1 & {started}", find
    for process in find():
        with suppress(psutil.NoSuchProcess):
            process.kill()


def test_without_the_sandbox_a_process_outlives_its_command(sleeper):
    command, find = sleeper
    assert unconfined(command).returncode == 0
    assert find()


@needs_sandbox
def test_nothing_outlives_a_build_that_ends(build, sleeper):
    command, find = sleeper
    assert build(command).is_dir()
    assert not find()


@needs_sandbox
def test_nothing_outlives_a_job_that_is_called_off(build, sleeper, builds):
    command, find = sleeper

    def tick():
        if find():
            raise InterruptedError

    with pytest.raises(InterruptedError):
        build(f"{command}; wait", tick=tick)
    assert not find()
    assert not list(builds.glob("partial-*")) + list(builds.glob("build-*"))


@needs_sandbox
def test_nothing_outlives_a_killed_worker(sleeper):
    command, find = sleeper
    worker = """
import sys
from vkfarm_worker.runners.harness.execution import execute
from vkfarm_worker.runners.harness.sandbox import Sandbox
from vkfarm_worker.runners.harness.settings import HarnessSettings
execute(Sandbox(HarnessSettings()), sys.argv[1], 600)
"""
    with subprocess.Popen([sys.executable, "-c", worker, f"{command}; wait"]) as process:
        try:
            eventually(find)
        finally:
            process.kill()
    eventually(lambda: not find(), 30)


@needs_sandbox
def test_time_is_limited():
    assert execute(sandbox(), "echo begun; sleep 600", 0.3).fault == "passed its limit of 0.3 s"


@needs_sandbox
def test_output_is_limited():
    outcome = execute(sandbox(), "yes", 120)
    assert outcome.fault == "passed its limit of 15 MiB of output"
    assert len(outcome.log) <= execution.LOG_CHARACTERS


@needs_sandbox
def test_memory_is_limited_for_each_process_and_for_all_together():
    small = sandbox(harness_memory_gib=1 / 16)
    hold = "dd if=/dev/zero bs={}M count=1 | sleep {}"
    assert "memory exhausted" not in execute(sandbox(), hold.format(80, 0), 120).err
    assert "memory exhausted" in execute(small, hold.format(80, 0), 120).err
    outcome = execute(small, f"for copy in 1 2 3; do {hold.format(30, 600)} & done; wait", 120)
    assert outcome.fault == "passed its limit of 64 MiB of memory"


@needs_sandbox
def test_disk_is_limited_while_a_build_runs_and_when_it_ends(build, monkeypatch):
    small = sandbox(build_gib=1 / 1024)
    fill = "for copy in 1 2 3; do head -c 600000 /dev/zero > $copy; done"
    assert build(fill, small).fault == "passed its limit of 1 MiB of disk"
    monkeypatch.setattr(execution, "DISK_EVERY", 0)
    assert build(f"{fill}; sleep 600", small).fault == "passed its limit of 1 MiB of disk"


@needs_sandbox
def test_a_commands_own_failure_is_not_the_sandboxs():
    assert execute(sandbox(), "echo out; echo err >&2; false; echo never", 120) == CommandOutcome(1, "out\n", "err\n")
    assert execute(sandbox(), "kill -SEGV $$", 120).fault == "crashed with signal 11"


@needs_sandbox
def test_a_sandbox_that_cannot_be_made_runs_nothing(tmp_path):
    with pytest.raises(SandboxError, match="absent"):
        execute(sandbox(Mount(tmp_path / "absent", "/data/models")), "true", 120)


@needs_sandbox
def test_a_worker_offers_harnesses_only_if_it_opts_in_and_has_a_sandbox(lavapipe, monkeypatch, tmp_path, caplog):
    assert Runners(lavapipe).farm_job_kinds() == ("shader",)
    monkeypatch.setenv("VKFARM_ALLOW_HARNESSES", "1")
    assert Runners(lavapipe).farm_job_kinds() == ("shader", "harness")

    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create a namespace' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    for folder, cause in ((tmp_path, "No permissions"), (tmp_path / "empty", "install bubblewrap")):
        monkeypatch.setenv("PATH", os.fspath(folder))
        assert Runners(lavapipe).farm_job_kinds() == ("shader",)
        assert cause in caplog.text


@needs_sandbox
def test_a_device_that_does_not_show_in_the_sandbox_is_refused(lavapipe):
    with pytest.raises(SandboxError, match="Acme Test Card does not show"):
        with_device(sandbox(), lavapipe.model_copy(update={"pool": pool()}))


def test_only_the_devices_own_files_are_given(tmp_path):
    """The test makes up a /dev, /sys and /proc with two cards."""
    nodes = ("dri/renderD128", "dri/renderD129", "dri/card0", "nvidia0", "nvidia1", "nvidiactl", "sda")
    for name in (*(f"dev/{node}" for node in nodes), f"sys/bus/pci/devices/{CARD.slot}/drm/renderD129"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    information = tmp_path / "proc/driver/nvidia/gpus" / CARD.slot / "information"
    information.parent.mkdir(parents=True)
    information.write_text("Model: \t\t Test Card\nDevice Minor: \t 1\n")

    def given(**changes):
        return [[path.name for path in files] for files in device_files(CARD.model_copy(update=changes), tmp_path)]

    nvidia = pool(driver="NVIDIA 1.0")
    assert given() == [["renderD129"]]
    assert given(pool=nvidia) == [["renderD129", "nvidia1", "nvidiactl"]]
    assert given(slot="unknown") == [["renderD128"], ["renderD129"]]
    assert given(slot="unknown", pool=nvidia) == [["nvidia0", "nvidiactl"], ["nvidia1", "nvidiactl"]]
    assert given(slot="software") == [[]]


def test_a_card_that_the_system_cannot_place_gets_only_the_file_that_shows_it(monkeypatch):
    nodes = [Path(f"/dev/dri/renderD{minor}") for minor in (128, 129, 130)]

    def index(inside, card):
        if nodes[1] not in [mount.source for mount in inside.mounts]:
            raise SandboxError("it does not show")
        return 0

    monkeypatch.setattr(gpu, "device_files", lambda card: [[node] for node in nodes])
    monkeypatch.setattr(gpu, "_index", index)
    assert [mount.source for mount in with_device(sandbox(), CARD).mounts if mount.kind == "dev-bind"] == [nodes[1]]
