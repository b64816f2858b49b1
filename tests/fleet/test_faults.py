"""After each fault in a real process, a run has every result once, or names the pool that did not answer."""

import os
import signal
import sys
import time
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

import httpx
import psutil
import pytest

from tests.fixtures.devices import measuring_children
from tests.fixtures.farm import eventually, listens
from tests.fixtures.history import spin
from tests.fleet import hosts
from tests.fleet.cluster import CASES, LEASE, Cluster, edit
from vkfarm.net.broker import MEASURE_TASK, celery_app, queue_name, redis_client
from vkfarm_cli.stack.ports import free_port
from vkfarm_cli.stack.servers import postgres_connection_error
from vkfarm_cli.stack.service import Service
from vkfarm_worker.devices.locks import device_lock

needs_hosts = pytest.mark.skipif(not hosts.may_isolate(), reason="this user may not make namespaces")


@pytest.fixture(scope="module")
def shared(tmp_path_factory, lavapipe_narrow, lavapipe):
    with ExitStack() as stack:
        yield Cluster(stack, tmp_path_factory.mktemp("faults"), lavapipe_narrow, lavapipe)


@pytest.fixture
def cluster(shared):
    with shared.on_server():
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


def restart_redis_empty(cluster):
    cluster.farm.processes["redis"].kill()
    cluster.farm.processes["redis"].start()
    with redis_client(cluster.farm.redis_url) as redis:
        assert redis.info("persistence")["aof_enabled"] == redis.info("persistence")["rdb_last_load_keys_loaded"] == 0


def waiting_for_the_device():
    inode = (Path(os.environ["VKFARM_LOCKS"]) / "software.lock").stat().st_ino
    return sum("->" in line and f":{inode} " in line for line in Path("/proc/locks").read_text().splitlines())


def attempts(cluster, run):
    return [attempt for (attempt,) in cluster.sql("SELECT attempt FROM results WHERE run = %s ORDER BY id", run)]


def test_a_worker_killed_in_mid_job_leaves_no_child_and_only_the_rest_is_measured_again(cluster):
    with cluster.in_mid_job() as run:
        [child] = measuring_children(cluster.worker.pid)
        child.suspend()
        with frozen(psutil.Process(cluster.worker.pid).parent()):  # Its guard would tidy up, and a real host has none.
            os.kill(cluster.worker.pid, signal.SIGKILL)
            eventually(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
        cluster.worker.stop()
    assert cluster.incomplete(run, cluster.own)["status"] == 3
    cluster.mend()
    cluster.complete(run)
    assert attempts(cluster, run) == [1, 2]
    assert f"run={run} job=" in cluster.worker.log.read_text()


def test_a_worker_resumed_after_its_lease_cannot_go_on_with_that_attempt(cluster):
    with ExitStack() as freezer:
        with cluster.in_mid_job() as run:
            freezer.enter_context(frozen(cluster.worker))
        eventually(lambda: cluster.jobs(run) == [("queued", 1, 1)])
    cluster.complete(run)
    assert attempts(cluster, run) == [1, 2]


def test_a_message_delivered_twice_is_measured_once(cluster):
    with device_lock(cluster.own), celery_app(cluster.farm.redis_url) as celery:
        job = cluster.sent(run := cluster.post())
        celery.send_task(MEASURE_TASK, [job], queue=queue_name(cluster.own.pool.key))
    cluster.complete(run)
    cluster.complete(cluster.post())
    assert cluster.jobs(run) == [("done", 1, 0)]


def test_redis_restarted_empty_gets_its_messages_and_users_back(cluster):
    with device_lock(cluster.own):
        runs = [cluster.post(), cluster.post()]  # The worker holds one message, and Redis the other.
        for run in runs:
            cluster.sent(run)
        restart_redis_empty(cluster)
    for run in runs:
        cluster.complete(run)
    assert cluster.worker.running


def test_a_worker_outlasts_a_redis_that_refuses_to_write(cluster):
    """A server behaves so when its disk or memory is full."""
    pid = cluster.worker.pid
    with redis_client(cluster.farm.redis_url) as redis:
        redis.config_set("min-replicas-to-write", 1)
        try:
            cluster.sent(run := cluster.post())
            eventually(lambda: "ResponseError" in cluster.worker.log.read_text())
        finally:
            redis.config_set("min-replicas-to-write", 0)
    cluster.complete(run)
    assert cluster.worker.pid == pid


def test_postgres_killed_in_mid_job(cluster):
    with cluster.in_mid_job() as run:
        cluster.farm.processes["postgres"].kill()
    cluster.mend()
    cluster.complete(run)


def test_the_coordinator_killed_between_storing_and_sending(cluster):
    with frozen(cluster.farm.processes["redis"]):
        cluster.sent(run := cluster.post())
        cluster.farm.processes["coordinator"].kill()
        restart_redis_empty(cluster)
    assert cluster.jobs(run) == [("queued", 0, 0)]
    cluster.mend()
    cluster.complete(run)


def test_two_coordinators_plan_each_run_once(cluster, tmp_path):
    first, port = cluster.farm.processes["coordinator"], free_port()
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=cluster.api.headers, timeout=60)
    variables = {**first.environment, "VKFARM_HOME": str(tmp_path)}
    log = tmp_path / "log"
    with Service("second", [*first.command[:-1], str(port)], log, lambda: listens(port), variables):
        runs = [cluster.post(client=poster) for poster in (client, cluster.api, client)]
        for run in runs:
            cluster.complete(run)
            assert cluster.jobs(run) == [("done", 1, 0)]
    logs = first.log.read_text() + log.read_text()
    assert [logs.count(f"run={run} planned") for run in runs] == [1] * len(runs)


def test_two_workers_and_two_drivers_on_one_device_never_measure_at_once(cluster, tmp_path):
    """The third worker has the owner's own URLs."""
    urls = {"VKFARM_DATABASE_URL": cluster.farm.database_url, "VKFARM_REDIS_URL": cluster.farm.redis_url}
    command = [sys.executable, "-m", "vkfarm_cli", "worker", "--device", cluster.own.key]
    if cluster.isolated:
        command = [
            "unshare",
            "--uts",
            "sh",
            "-c",
            'hostname twin && exec "$@"',
            "-",
            *command[:-1],
            cluster.own.pool.key,
        ]
    log = tmp_path / "log"
    with Service("twin", command, log, lambda: "serving" in log.read_text(), os.environ | cluster.variables | urls):
        with device_lock(cluster.own):
            runs = [cluster.post(cluster.own, cluster.other), cluster.post()]
            eventually(lambda: waiting_for_the_device() == 3)
        cluster.complete(runs[0], cluster.own, cluster.other)
        cluster.complete(runs[1])
        assert "attempt 1 starts" in log.read_text()
    spans = cluster.sql("SELECT started_at, finished_at FROM jobs WHERE run = ANY(%s) ORDER BY 1", runs)
    assert len(spans) == 3
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))


def test_a_worker_whose_clock_is_days_behind_keeps_its_lease(cluster):
    if not cluster.wrong_clock:
        pytest.skip("faketime is not installed")
    cluster.complete(run := cluster.post(cluster.other), cluster.other)
    assert cluster.jobs(run) == [("done", 1, 0)]
    line = next(line for line in cluster.guest.log.read_text().splitlines() if f"run={run} " in line)
    assert time.time() - time.mktime(time.strptime(line[:19], "%Y-%m-%d %H:%M:%S")) > 2 * 86400


@needs_hosts
def test_a_worker_cut_off_for_many_leases_is_named_as_missing_and_then_catches_up(cluster):
    with ExitStack() as cable:
        with cluster.in_mid_job(cluster.other) as caught:
            cable.enter_context(hosts.cut_off(cluster.server))
            start = time.monotonic()
        assert cluster.incomplete(caught, cluster.other)["status"] == 3
        time.sleep(max(0, start + 4 * LEASE - time.monotonic()))
        later = cluster.post(cluster.own, cluster.other)
        assert len(cluster.incomplete(later, cluster.other)["results"]) == 1
    cluster.complete(caught, cluster.other)
    cluster.complete(later, cluster.own, cluster.other)


@needs_hosts
def test_from_another_host_postgres_admits_only_workers_and_only_over_tls(cluster):
    owner = cluster.farm.database_url.replace("127.0.0.1", hosts.SERVER)
    worker = cluster.worker.environment["VKFARM_DATABASE_URL"].replace("127.0.0.1", hosts.SERVER)
    with cluster.far.entered():
        assert postgres_connection_error(worker) is None
        assert "no encryption" in postgres_connection_error(worker.replace("verify-full", "disable"))
        assert "rejects" in postgres_connection_error(owner)


def test_a_run_waits_for_the_git_remote(cluster):
    away = cluster.history.path.rename(cluster.history.path.with_name("away"))
    try:
        waiting = cluster.report(run := cluster.post(), lambda now: now["error"])
    finally:
        away.rename(cluster.history.path)
    assert (waiting["state"], waiting["status"], "cannot read" in waiting["headline"]) == ("planning", 3, True)
    cluster.complete(run)


def test_a_force_push_changes_no_accepted_run(cluster):
    old = cluster.history.git("rev-parse", "HEAD")
    with cluster.in_mid_job() as before:
        cluster.history.git("reset", "--hard", "main")
        new = cluster.history.commit(edit(), "Pushed over the other")
        after = cluster.post()
    assert [cluster.complete(run)["head"] for run in (before, after, cluster.post(commit=old))] == [old, new, old]


def test_a_lock_file_that_a_killed_git_left_in_the_mirror_holds_no_run_up(cluster):
    cluster.history.commit({"notes": "to be fetched"})
    (stale := cluster.home / f"mirrors/{cluster.repo}.git/refs/heads/change.lock").parent.mkdir(
        parents=True, exist_ok=True
    )
    stale.touch()
    cluster.complete(cluster.post())


def test_a_shader_that_always_crashes_fails_and_leaves_the_device_in_service(cluster):
    pointers = """#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
layout(buffer_reference) buffer Pointer { float x; };
layout(local_size_x"""
    shader = spin()["spin.comp"].replace("layout(local_size_x", pointers)
    cluster.history.git("switch", "--quiet", "--create", "crash", "main")
    cluster.history.commit(
        {"spin.comp": shader.replace("y[i] =", "Pointer nowhere = Pointer(uvec2(16, 0)); nowhere.x = spun; y[i] =")}
    )
    cluster.history.git("switch", "--quiet", "change")
    run = cluster.post(commit="crash")
    [result] = cluster.report(run, lambda now: now["results"])["results"]
    assert result["verdict"] == "failed"
    assert "crashed" in result["detail"]
    assert cluster.jobs(run) == [("done", 1, 0)]
    assert cluster.device(cluster.own)["state"] == "online"


def test_a_device_that_fails_everything_blames_no_kernel_and_returns_when_it_is_mended(cluster):
    away = cluster.driver.rename(cluster.driver.with_name("away.json"))
    try:
        for child in measuring_children(cluster.guest.pid):
            child.kill()
        run = cluster.post(cluster.other)
        assert cluster.incomplete(run, cluster.other)["results"] == []
        shown = cluster.device(cluster.other)
        assert (shown["state"], "could not be opened" in shown["fault"]) == ("out of service", True)
    finally:
        away.rename(cluster.driver)
    cluster.complete(run, cluster.other)
    assert cluster.device(cluster.other)["state"] == "online"


@needs_hosts
def test_a_worker_with_a_full_disk_goes_out_of_service_until_it_has_room(cluster):
    cluster.guest.kill()  # A measuring child that is already running needs no more room.
    starts = cluster.guest.log.read_text().count("serving")
    cluster.guest.launch()
    eventually(lambda: cluster.guest.log.read_text().count("serving") > starts)
    with hosts.filled(cluster.guest_home):
        run = cluster.post(cluster.other)
        assert cluster.incomplete(run, cluster.other)["results"] == []
        assert "No space left" in cluster.device(cluster.other)["fault"]
    cluster.api.patch("/api/devices", json={"device": "guest", "action": "resume"}).raise_for_status()
    cluster.complete(run, cluster.other)


@needs_hosts
def test_a_full_disk_under_postgres_and_the_mirrors_loses_no_accepted_run(cluster):
    cluster.history.commit({"notes": os.urandom(50_000).hex()})
    with ExitStack() as disk:
        with cluster.in_mid_job() as caught:
            disk.enter_context(hosts.filled(cluster.home))
        # Each is refused or accepted. A request this long soon needs a page that Postgres has no room for.
        answers = []
        while not answers or answers[-1].is_success:
            selection = {"devices": [cluster.own.pool.key], "only": [f"*/{CASES[0]}", os.urandom(100_000).hex()]}
            answers.append(cluster.api.post("/api/runs", json={"commit": "change", "selection": selection}))
            assert len(answers) < 5
        assert answers[-1].status_code == 503
        time.sleep(2)
    eventually(lambda: cluster.mend() or True)
    for run in (caught, *(answer.json()["run"] for answer in answers[:-1]), cluster.post()):
        cluster.complete(run)


def test_a_drained_device_finishes_its_job_and_takes_no_other_until_it_is_resumed(cluster):
    with cluster.in_mid_job() as first:
        [shown] = cluster.api.patch("/api/devices", json={"device": cluster.own.key, "action": "drain"}).json()
    assert shown["state"] == "draining"
    cluster.complete(first)
    second = cluster.post()
    assert cluster.incomplete(second, cluster.own)["results"] == []
    assert cluster.device(cluster.own)["state"] == "drained"
    cluster.api.patch("/api/devices", json={"device": cluster.own.key, "action": "resume"})
    cluster.complete(second)


def test_a_revoked_worker_ends_at_once_and_says_why(cluster):
    cluster.api.delete("/api/workers/guest").raise_for_status()
    assert cluster.device(cluster.other)["state"] == "retired"
    assert cluster.guest.wait_ended() == 2
    assert "revoked" in cluster.guest.log.read_text().splitlines()[-1]


def test_a_worker_that_an_upgrade_leaves_behind_ends_and_says_why(cluster):
    cluster.sql("INSERT INTO migrations (number) VALUES (9999)")
    try:
        assert cluster.worker.wait_ended() == 2
    finally:
        cluster.sql("DELETE FROM migrations WHERE number = 9999")
    assert "newer vkfarm than this worker: upgrade it" in cluster.worker.log.read_text().splitlines()[-1]
