"""Faults on real processes. After each, a run has every result once, or names the pool that did not answer."""

import os
import signal
import socket
import sys
import time
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

import httpx
import psutil
import pytest

from tests.fixtures.farm import eventually
from tests.fixtures.history import spin
from tests.fleet import hosts
from tests.fleet.rig import CASES, LEASE, Rig, edit, measuring_children
from vkfarm.net.broker import MEASURE_TASK, celery_app, queue_name, redis_client
from vkfarm_cli.stack.ports import free_port
from vkfarm_cli.stack.servers import postgres_connection_error
from vkfarm_cli.stack.service import Service
from vkfarm_worker.devices.locks import device_lock

needs_hosts = pytest.mark.skipif(not hosts.may_isolate(), reason="this user may not make namespaces")


@pytest.fixture(scope="module")
def shared(tmp_path_factory, lavapipe_narrow, lavapipe):
    with ExitStack() as stack:
        yield Rig(stack, tmp_path_factory.mktemp("faults"), lavapipe_narrow, lavapipe)


@pytest.fixture
def rig(shared):
    with shared.on_hub():
        shared.mend()
        yield shared


@contextmanager
def frozen(service):
    os.kill(pid := service.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        if psutil.pid_exists(pid):
            os.kill(pid, signal.SIGCONT)


def restart_redis_empty(rig):
    rig.farm.processes["redis"].kill()
    rig.farm.processes["redis"].start()
    with redis_client(rig.farm.redis_url) as redis:
        assert redis.info("persistence")["aof_enabled"] == redis.info("persistence")["rdb_last_load_keys_loaded"] == 0


def waiting_for_the_device():
    inode = (Path(os.environ["VKFARM_LOCKS"]) / "software.lock").stat().st_ino
    return sum("->" in line and f":{inode} " in line for line in Path("/proc/locks").read_text().splitlines())


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def attempts(rig, run):
    return [attempt for (attempt,) in rig.sql("SELECT attempt FROM results WHERE run = %s ORDER BY id", run)]


def test_a_worker_killed_in_mid_job_leaves_no_child_and_only_the_rest_is_measured_again(rig):
    with rig.in_mid_job() as run:
        [child] = measuring_children(rig.worker)
        child.suspend()
        with frozen(psutil.Process(rig.worker.pid).parent()):  # Its guard would tidy up, and a real host has none.
            os.kill(rig.worker.pid, signal.SIGKILL)
            eventually(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
        rig.worker.stop()
    assert rig.incomplete(run, rig.own)["status"] == 3
    rig.mend()
    rig.complete(run)
    assert attempts(rig, run) == [1, 2]
    assert f"run={run} job=" in rig.worker.log.read_text()


def test_a_worker_resumed_after_its_lease_cannot_go_on_with_that_attempt(rig):
    with ExitStack() as freezer:
        with rig.in_mid_job() as run:
            freezer.enter_context(frozen(rig.worker))
        eventually(lambda: rig.jobs(run) == [("queued", 1, 1)])
    rig.complete(run)
    assert attempts(rig, run) == [1, 2]


def test_a_message_delivered_twice_is_measured_once(rig):
    with device_lock(rig.own), celery_app(rig.farm.redis_url) as celery:
        job = rig.sent(run := rig.post())
        celery.send_task(MEASURE_TASK, [job], queue=queue_name(rig.own.pool.key))
    rig.complete(run)
    rig.complete(rig.post())
    assert rig.jobs(run) == [("done", 1, 0)]


def test_redis_restarted_empty_gets_its_messages_and_users_back(rig):
    with device_lock(rig.own):
        runs = [rig.post(), rig.post()]  # The worker holds one message, and Redis the other.
        for run in runs:
            rig.sent(run)
        restart_redis_empty(rig)
    for run in runs:
        rig.complete(run)
    assert rig.worker.running


def test_a_worker_outlasts_a_redis_that_refuses_to_write(rig):
    """As one does whose disk or memory is full."""
    pid = rig.worker.pid
    with redis_client(rig.farm.redis_url) as redis:
        redis.config_set("min-replicas-to-write", 1)
        try:
            rig.sent(run := rig.post())
            eventually(lambda: "ResponseError" in rig.worker.log.read_text())
        finally:
            redis.config_set("min-replicas-to-write", 0)
    rig.complete(run)
    assert rig.worker.pid == pid


def test_postgres_killed_in_mid_job(rig):
    with rig.in_mid_job() as run:
        rig.farm.processes["postgres"].kill()
    rig.mend()
    rig.complete(run)


def test_the_coordinator_killed_between_storing_and_sending(rig):
    with frozen(rig.farm.processes["redis"]):
        rig.sent(run := rig.post())
        rig.farm.processes["coordinator"].kill()
        restart_redis_empty(rig)
    assert rig.jobs(run) == [("queued", 0, 0)]
    rig.mend()
    rig.complete(run)


def test_two_coordinators_plan_each_run_once(rig, tmp_path):
    first, port = rig.farm.processes["coordinator"], free_port()
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=rig.api.headers, timeout=60)
    variables = {**first.environment, "VKFARM_HOME": str(tmp_path)}
    log = tmp_path / "log"
    with Service("second", [*first.command[:-1], str(port)], log, lambda: listens(port), variables):
        runs = [rig.post(client=poster) for poster in (client, rig.api, client)]
        for run in runs:
            rig.complete(run)
            assert rig.jobs(run) == [("done", 1, 0)]
    logs = first.log.read_text() + log.read_text()
    assert [logs.count(f"run={run} planned") for run in runs] == [1] * len(runs)


def test_two_workers_and_two_drivers_on_one_device_never_measure_at_once(rig, tmp_path):
    """The third worker has the owner's own URLs."""
    urls = {"VKFARM_DATABASE_URL": rig.farm.database_url, "VKFARM_REDIS_URL": rig.farm.redis_url}
    command = [sys.executable, "-m", "vkfarm_cli", "worker", "--device", rig.own.key]
    if rig.isolated:
        command = ["unshare", "--uts", "sh", "-c", 'hostname twin && exec "$@"', "-", *command[:-1], rig.own.pool.key]
    log = tmp_path / "log"
    with Service("twin", command, log, lambda: "serving" in log.read_text(), os.environ | rig.variables | urls):
        with device_lock(rig.own):
            runs = [rig.post(rig.own, rig.other), rig.post()]
            eventually(lambda: waiting_for_the_device() == 3)
        rig.complete(runs[0], rig.own, rig.other)
        rig.complete(runs[1])
        assert "attempt 1 starts" in log.read_text()
    spans = rig.sql("SELECT started_at, finished_at FROM jobs WHERE run = ANY(%s) ORDER BY 1", runs)
    assert len(spans) == 3
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))


def test_a_worker_whose_clock_is_days_behind_keeps_its_lease(rig):
    if not rig.wrong_clock:
        pytest.skip("faketime is not installed")
    rig.complete(run := rig.post(rig.other), rig.other)
    assert rig.jobs(run) == [("done", 1, 0)]
    line = next(line for line in rig.guest.log.read_text().splitlines() if f"run={run} " in line)
    assert time.time() - time.mktime(time.strptime(line[:19], "%Y-%m-%d %H:%M:%S")) > 2 * 86400


@needs_hosts
def test_a_worker_cut_off_for_many_leases_is_named_as_missing_and_then_catches_up(rig):
    with ExitStack() as cable:
        with rig.in_mid_job(rig.other) as caught:
            cable.enter_context(hosts.cut_off(rig.context, rig.forge))
            start = time.monotonic()
        assert rig.incomplete(caught, rig.other)["status"] == 3
        time.sleep(max(0, start + 4 * LEASE - time.monotonic()))
        later = rig.post(rig.own, rig.other)
        assert len(rig.incomplete(later, rig.other)["results"]) == 1
    rig.complete(caught, rig.other)
    rig.complete(later, rig.own, rig.other)


@needs_hosts
def test_from_another_host_postgres_admits_only_workers_and_only_over_tls(rig):
    owner = rig.farm.database_url.replace("127.0.0.1", hosts.HUB)
    worker = rig.worker.environment["VKFARM_DATABASE_URL"].replace("127.0.0.1", hosts.HUB)
    with rig.far.entered():
        assert postgres_connection_error(worker) == ""
        assert "no encryption" in postgres_connection_error(worker.replace("verify-full", "disable"))
        assert "rejects" in postgres_connection_error(owner)


def test_a_run_waits_for_the_git_remote(rig):
    away = rig.history.path.rename(rig.history.path.with_name("away"))
    try:
        waiting = rig.report(run := rig.post(), lambda now: now["error"])
    finally:
        away.rename(rig.history.path)
    assert (waiting["state"], waiting["status"], "cannot read" in waiting["headline"]) == ("planning", 3, True)
    rig.complete(run)


def test_a_force_push_changes_no_accepted_run(rig):
    old = rig.history.git("rev-parse", "HEAD")
    with rig.in_mid_job() as before:
        rig.history.git("reset", "--hard", "main")
        new = rig.history.commit(edit(), "Pushed over the other")
        after = rig.post()
    assert [rig.complete(run)["head"] for run in (before, after, rig.post(commit=old))] == [old, new, old]


def test_a_lock_file_that_a_killed_git_left_in_the_mirror_holds_no_run_up(rig):
    rig.history.commit({"notes": "to be fetched"})
    (stale := rig.home / f"mirrors/{rig.repo}.git/refs/heads/change.lock").parent.mkdir(parents=True, exist_ok=True)
    stale.touch()
    rig.complete(rig.post())


def test_a_shader_that_always_crashes_fails_and_leaves_the_device_in_service(rig):
    pointers = """#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
layout(buffer_reference) buffer Pointer { float x; };
layout(local_size_x"""
    shader = spin()["spin.comp"].replace("layout(local_size_x", pointers)
    rig.history.git("switch", "--quiet", "--create", "crash", "main")
    rig.history.commit(
        {"spin.comp": shader.replace("y[i] =", "Pointer nowhere = Pointer(uvec2(16, 0)); nowhere.x = spun; y[i] =")}
    )
    rig.history.git("switch", "--quiet", "change")
    run = rig.post(commit="crash")
    [result] = rig.report(run, lambda now: now["results"])["results"]
    assert result["verdict"] == "failed"
    assert "crashed" in result["detail"]
    assert rig.jobs(run) == [("done", 1, 0)]
    assert rig.device(rig.own)["state"] == "online"


def test_a_device_that_fails_everything_blames_no_kernel_and_returns_when_it_is_mended(rig):
    away = rig.driver.rename(rig.driver.with_name("away.json"))
    try:
        for child in measuring_children(rig.guest):
            child.kill()
        run = rig.post(rig.other)
        assert rig.incomplete(run, rig.other)["results"] == []
        shown = rig.device(rig.other)
        assert (shown["state"], "could not be opened" in shown["fault"]) == ("out of service", True)
    finally:
        away.rename(rig.driver)
    rig.complete(run, rig.other)
    assert rig.device(rig.other)["state"] == "online"


@needs_hosts
def test_a_worker_with_a_full_disk_goes_out_of_service_until_it_has_room(rig):
    rig.guest.kill()  # A measuring child that is already running needs no more room.
    starts = rig.guest.log.read_text().count("serving")
    rig.guest.launch()
    eventually(lambda: rig.guest.log.read_text().count("serving") > starts)
    with hosts.filled(rig.guest_home):
        run = rig.post(rig.other)
        assert rig.incomplete(run, rig.other)["results"] == []
        assert "No space left" in rig.device(rig.other)["fault"]
    rig.api.patch("/api/devices", json={"device": "guest", "action": "resume"}).raise_for_status()
    rig.complete(run, rig.other)


@needs_hosts
def test_a_full_disk_under_postgres_and_the_mirrors_loses_no_accepted_run(rig):
    rig.history.commit({"notes": os.urandom(50_000).hex()})
    with ExitStack() as disk:
        with rig.in_mid_job() as caught:
            disk.enter_context(hosts.filled(rig.home))
        # Each is refused or accepted. A request this long soon needs a page that Postgres has no room for.
        answers = []
        while not answers or answers[-1].is_success:
            selection = {"devices": [rig.own.pool.key], "only": [f"*/{CASES[0]}", os.urandom(100_000).hex()]}
            answers.append(rig.api.post("/api/runs", json={"commit": "change", "selection": selection}))
            assert len(answers) < 5
        assert answers[-1].status_code == 503
        time.sleep(2)
    eventually(lambda: rig.mend() or True)
    for run in (caught, *(answer.json()["run"] for answer in answers[:-1]), rig.post()):
        rig.complete(run)


def test_a_drained_device_finishes_its_job_and_takes_no_other_until_it_is_resumed(rig):
    with rig.in_mid_job() as first:
        [shown] = rig.api.patch("/api/devices", json={"device": rig.own.key, "action": "drain"}).json()
    assert shown["state"] == "draining"
    rig.complete(first)
    second = rig.post()
    assert rig.incomplete(second, rig.own)["results"] == []
    assert rig.device(rig.own)["state"] == "drained"
    rig.api.patch("/api/devices", json={"device": rig.own.key, "action": "resume"})
    rig.complete(second)


def test_a_revoked_worker_ends_at_once_and_says_why(rig):
    rig.api.delete("/api/workers/guest").raise_for_status()
    assert rig.device(rig.other)["state"] == "retired"
    assert rig.guest.wait_ended() == 2
    assert "revoked" in rig.guest.log.read_text().splitlines()[-1]


def test_a_worker_that_an_upgrade_leaves_behind_ends_and_says_why(rig):
    rig.sql("INSERT INTO migrations (number) VALUES (9999)")
    try:
        assert rig.worker.wait_ended() == 2
    finally:
        rig.sql("DELETE FROM migrations WHERE number = 9999")
    assert "newer vkfarm than this worker: upgrade it" in rig.worker.log.read_text().splitlines()[-1]
