"""Builds are made once, kept within bounds, apart from each other, and never while something is measured."""

import io
import shutil
import tarfile
import threading
from functools import partial

import pytest

from tests.fixtures.store import device, pool
from tests.harness.support import needs_sandbox, prepared, times, verdicts
from vkfarm.model.record import digest
from vkfarm.sources.harness.task import HarnessJob, HarnessSide
from vkfarm_worker.devices.locks import device_lock, host_lock
from vkfarm_worker.runners.base import LocalContext
from vkfarm_worker.runners.harness import runner
from vkfarm_worker.runners.harness.builds import Builder
from vkfarm_worker.runners.harness.sandbox import Sandbox
from vkfarm_worker.runners.harness.settings import HarnessSettings

CARD = device(pool())
OTHER = CARD.model_copy(update={"slot": "0000:02:00.0"})
STAMP = "cat /proc/sys/kernel/random/uuid > stamp"


def task_of(history, base, head, **keys):
    preparation = prepared(history, base, head, [CARD.pool], **keys)
    return preparation.work[CARD.pool.key].jobs[0].task, preparation.archives


def build(task, archives, sides=None, **settings):
    with device_lock(CARD):
        builder = Builder(task, Sandbox(HarnessSettings(**settings)), archives.get, lambda: None)
        return builder.build(CARD, sides or [task.base, task.head])


def stamps(folders):
    return [(folder / "stamp").read_text() for folder in folders]


@needs_sandbox
def test_a_commit_is_built_once_and_again_under_another_command(history):
    first, second, third = (history.commit(times(a=us)) for us in (1, 2, 3))
    earlier = stamps(build(*task_of(history, first, second, build=STAMP)))
    later = stamps(build(*task_of(history, second, third, build=STAMP, run="another")))
    assert later[0] == earlier[1]
    assert len({*earlier, *later}) == 3
    assert not {
        *stamps(build(*task_of(history, first, second, build=f"{STAMP} "))),
    } & {*earlier}


@needs_sandbox
def test_the_builds_used_longest_ago_make_room(history, builds):
    commits = [history.commit(times(a=us)) for us in (1, 2, 3, 4)]
    fill = "head -c 1000000 /dev/zero > big; mkdir closed; touch closed/file; chmod 0 closed"
    made = [build(*task_of(history, commits[0], head, build=fill), builds_gib=3.5 / 1024) for head in commits[1:]]
    assert set(builds.glob("build-*")) == {made[0][0], made[1][1], made[2][1]}
    needed = build(*task_of(history, commits[1], commits[2], build=fill), builds_gib=1e-6)
    assert set(builds.iterdir()) == set(needed)


@pytest.mark.skipif(not shutil.which("ccache"), reason="ccache is not installed")
@needs_sandbox
def test_only_a_trusted_build_writes_to_the_compiler_cache(history, builds):
    base = history.commit({"src/name": "base", "src/same.c": "int same;"})
    head = history.commit({"src/name": "head"})
    command = "CCACHE_LOGFILE=$PWD/log ccache cc -c src/same.c; touch /ccache/by-$(cat src/name) || true"
    before, after = build(*task_of(history, base, head, trusted=[base], build=command))
    assert [path.name for path in builds.glob("ccache-*/by-*")] == ["by-base"]
    assert ["_cache_hit" in (folder / "log").read_text() for folder in (before, after)] == [False, True]


@needs_sandbox
def test_an_archive_cannot_unpack_outside_its_folder(history, tmp_path):
    task, _ = task_of(history, history.commit(times(a=1)), history.commit(times(a=2)), build="true")
    (outside := tmp_path / "outside").mkdir()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        for member in (link, tarfile.TarInfo("link/mark"), tarfile.TarInfo("../mark")):
            tar.addfile(member)
    name = digest(packed.getvalue())
    [outcome] = build(task, {name: packed.getvalue()}, [HarnessSide(plan="", archive=name)])
    assert outcome.fault and "tar:" in outcome.log
    assert not list(tmp_path.rglob("mark"))


@pytest.fixture
def run(history, monkeypatch):
    """Return a function that runs a whole task on a made-up card, which its scripts never open."""
    monkeypatch.setattr(runner, "with_device", lambda sandbox, _: sandbox)
    base, head = history.commit(times(a=100)), history.commit(times(a=200))

    def run(**keys):
        task, archives = task_of(history, base, head, **keys)
        with device_lock(CARD):
            return list(runner.HarnessRunner(CARD).run(HarnessJob(task=task), LocalContext(archives=archives)))

    return run


@needs_sandbox
def test_a_program_cannot_change_its_build(run):
    assert verdicts(run()) == {"a": "slower"}
    [result] = run(run="touch mark; cat built.json")
    assert result.verdict == "failed" and "Read-only file system" in result.detail


@needs_sandbox
def test_the_worker_decides_what_a_data_folder_is(run, tmp_path, monkeypatch):
    reading = partial(
        run, data=["models"], run='test "$SIZE" = "$(cat /data/models/size)"; cat built.json', environment={"SIZE": "7"}
    )
    [result] = reading()
    assert (result.verdict, result.coverage_lost) == ("unsupported", True)
    assert "VKFARM_HARNESS_DATA=models=FOLDER" in result.detail
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights" / "size").write_text("7")
    monkeypatch.setenv("VKFARM_HARNESS_DATA", f"other=/absent, models={tmp_path / 'weights'}")
    assert verdicts(reading()) == {"a": "slower"}


@pytest.mark.parametrize(
    ("keys", "verdict", "words"),
    [
        (
            {"build": "grep 100 src/times.json || { echo no good; exit 2; }; cp src/times.json built.json"},
            "failed",
            "the build ended with status 2\nno good",
        ),
        ({"build": "grep 200 src/times.json; cp src/times.json built.json"}, "new", "base failed: the build ended"),
        ({"build": "false"}, "failed", "base failed"),
        ({"check": "grep -q 100 built.json"}, "wrong", "the check ended with status 1"),
        ({"check": "echo FAIL a; grep -q 100 built.json || echo FAIL b; false"}, "wrong", "base is wrong"),
        ({"check": "grep -q 200 built.json"}, "new", "base is wrong"),
        ({"check": "grep -q 100 built.json || kill -ABRT $$"}, "failed", "the check crashed with signal 6"),
        ({"run": "grep 100 built.json || echo OK"}, "failed", "no timings"),
    ],
)
@needs_sandbox
def test_a_side_at_fault(run, keys, verdict, words):
    [result] = run(**keys)
    assert (result.verdict, result.head_us) == (verdict, 200 if verdict == "new" else None)
    assert words in result.detail


def started(action):
    done = threading.Event()
    threading.Thread(target=lambda: (action(), done.set()), daemon=True).start()
    return done


def measure(on):
    with device_lock(on):
        pass


@needs_sandbox
def test_a_build_waits_for_every_device_and_every_device_for_a_build(history):
    task, archives = task_of(history, history.commit(times(a=1)), history.commit(times(a=2)))
    with device_lock(OTHER):
        built = started(lambda: build(task, archives))
        assert not built.wait(1)
    assert built.wait(120)
    with device_lock(OTHER):
        assert started(lambda: build(task, archives)).wait(120), "what is cached needs no other device"
    with device_lock(CARD):
        with host_lock(CARD):
            measured = started(lambda: measure(OTHER))
            assert not measured.wait(0.3)
        assert measured.wait(120)


def test_two_devices_that_both_want_to_build_take_turns():
    both, inside, seen = threading.Barrier(2), [], []

    def build_on(card):
        with device_lock(card):
            both.wait()
            with host_lock(card):
                inside.append(card)
                threading.Event().wait(0.1)
                seen.append(len(inside))
                inside.remove(card)

    assert all(done.wait(120) for done in [started(partial(build_on, card)) for card in (CARD, OTHER)])
    assert seen == [1, 1]
