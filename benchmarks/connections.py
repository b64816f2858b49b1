"""Let more simulated devices work at once than Postgres has connections.

    python -m benchmarks.connections [--devices 1000] [--lease 30] [--spread 60]

Each device is a thread with a worker's own database handle, heartbeat and attempts, and eight share one role. Each
takes one job, which is handed to it without Celery, and holds it until all devices hold theirs and a lease has passed.
The exit status is 1 if a result is missing or a lease ran out.
"""

import argparse
import logging
import os
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import psutil

from benchmarks.fleet_devices import FORKS, forked, simulated
from vkfarm.model.job import Arm, Measurement, ShaderJob
from vkfarm.model.plan import Plan
from vkfarm.model.repo import Repo
from vkfarm.model.result import Result, Verdict
from vkfarm.model.run import Request
from vkfarm.net.join_token import with_credentials
from vkfarm.store import jobs, repos, runs, schema
from vkfarm.store.database import Database
from vkfarm.store.fleet import inventory, workers
from vkfarm.store.fleet.worker_database import WorkerDatabase
from vkfarm_cli.stack import servers
from vkfarm_worker.attempt import Attempts
from vkfarm_worker.heartbeat import Heartbeat
from vkfarm_worker.runners.base import Runner

PROCESSES = 4
ON_A_HOST = 8
STATE = """SELECT (SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend') AS connections,
                  (SELECT count(*) FROM results) AS results,
                  count(*) FILTER (WHERE state = 'running') AS running,
                  count(*) FILTER (WHERE state = 'running' AND lease_until < now()) AS expired
           FROM jobs"""


class WaitingRunner(Runner):
    def __init__(self, finish, spread: float) -> None:
        self._finish, self._spread = finish, spread

    def farm_job_kinds(self):
        return ("shader",)

    def run(self, job, context):
        self._finish.wait()
        time.sleep(random.uniform(0, self._spread))
        yield Result(benchmark=job.benchmarks[0], verdict=Verdict.SAME, base_us=1.0, head_us=1.0)


def serve_devices(share, lease: timedelta, spread: float, finish) -> None:
    """Serve these devices, which start and finish at random moments within `spread` seconds."""
    logging.disable(logging.INFO)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    def serve(device, url, job):
        time.sleep(random.uniform(0, spread))
        with WorkerDatabase(url) as database:
            with database.statements() as connection:
                inventory.register(connection, device, lease)
            attempts = Attempts(database, device, WaitingRunner(finish, spread), lease)
            heartbeat = Heartbeat(database, device, attempts, lease)
            heartbeat.start()
            attempts.take(job)
            heartbeat.stop()

    with ThreadPoolExecutor(len(share)) as threads:
        list(threads.map(serve, *zip(*share, strict=True)))


def prepare(database: Database, url: str, count: int) -> list[tuple]:
    """Return each device with its credentials and its job."""
    devices = [device.model_copy(update={"job_kinds": ("shader",)}) for device in simulated("fleet", count)]
    with database.transaction() as connection:
        schema.migrate(connection)
        repos.add(connection, Repo(name="simulated", url="/simulated", main_branch="main"))
        roles = [workers.add(connection, f"host-{number}", "password") for number in range(0, count, ON_A_HOST)]
        inventory.register(connection, devices[0].model_copy(update={"slot": "founder"}), timedelta())
        run, pool = runs.create(connection, Request(repo="simulated", commit="change")), devices[0].pool.key
        runs.mark_planned(connection, run, [], [])
        runs.expect(connection, run, pool, count)
        arms = (Arm(benchmarks=(f"k/default/N={number}",), plan=Plan(buffers=(), passes=())) for number in range(count))
        work = (ShaderJob(measurements=(Measurement(arms=(arm,), threshold=0.01),)) for arm in arms)
        jobs.add(connection, run, pool, 0, work)
        ids = [row["id"] for row in connection.execute("SELECT id FROM jobs")]
    urls = (with_credentials(url, roles[number // ON_A_HOST], "password") for number in range(count))
    return list(zip(devices, urls, ids, strict=True))


def measure(database: Database, fleet: list[tuple], lease: timedelta, spread: float) -> dict[str, int]:
    """Return the highest value that each column of `STATE` reached."""
    finish, peaks, start, all_running = FORKS.Event(), {}, time.monotonic(), None
    shares = [(fleet[number::PROCESSES], lease, spread, finish) for number in range(PROCESSES)]
    with forked(serve_devices, shares) as processes:
        while True:
            is_over = not any(process.is_alive() for process in processes)
            with database.statements() as connection:
                state = connection.execute(STATE).fetchone()
            peaks = {name: max(value, peaks.get(name, 0)) for name, value in state.items()}
            if is_over:
                return peaks
            if all_running is None and state["running"] == len(fleet):
                all_running = time.monotonic()
            if time.monotonic() > (all_running or start + 2 * spread) + lease.total_seconds():
                finish.set()
            time.sleep(0.5)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--devices", type=int, default=1000)
    parser.add_argument("--lease", type=float, default=30, help="the workers' VKFARM_LEASE")
    parser.add_argument("--spread", type=float, default=60, help="the seconds over which devices start, and finish")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as name,
        servers.postgres_server(Path(name, "postgres")) as postgres,
        servers.redis_server(Path(name, "redis")) as redis,
        Database(postgres.url) as database,
    ):
        os.environ |= {"VKFARM_LOCKS": f"{name}/locks", "VKFARM_HOME": name, "VKFARM_REDIS_URL": redis.url}
        fleet, start = prepare(database, postgres.url, options.devices), time.monotonic()
        server = psutil.Process(postgres.service.pid)
        peaks = measure(database, fleet, timedelta(seconds=options.lease), options.spread)
        seconds = time.monotonic() - start
        used = sum(sum(process.cpu_times()[:4]) for process in (server, *server.children(recursive=True)))
        with database.statements() as connection:
            limit = connection.execute("SHOW max_connections").fetchone()["max_connections"]
            sessions = connection.execute("SELECT sum(sessions) FROM pg_stat_database").fetchone()["sum"]
    print(f"{peaks['running']:,} devices at work at once, {peaks['results']:,} results, {peaks['expired']} leases lost")
    print(f"at most {peaks['connections']} of {limit} connections in use, and {sessions:,} opened in {seconds:.0f} s")
    print(f"Postgres used {used / seconds:.2f} cores, or {used / int(sessions) * 1e3:.1f} ms for each connection")
    return int(peaks["expired"] > 0 or not peaks["running"] == peaks["results"] == options.devices)


if __name__ == "__main__":
    sys.exit(main())
