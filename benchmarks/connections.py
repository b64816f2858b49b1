"""Let more simulated devices work at once than Postgres has connections.

    python -m benchmarks.connections [--devices 1000] [--connections 200] [--idle 10] [--results 10] [--seconds 8]

A real coordinator runs on Redis and on Postgres with TLS. Each device is a thread with a role of its own, a worker's
own `DeviceService` and the default intervals; it reads its pool's queue without Celery. All start at the same moment,
stay idle for a while, and are then sent a job each, again at one moment. Meanwhile the API is called, and the
dashboard's role and the owner open new connections, each once a second.

The exit status is 1 if a result is missing, a job was claimed twice, a device went offline, or a call was refused.
"""

import argparse
import base64
import json
import logging
import os
import resource
import secrets
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median

import httpx
import psutil

from benchmarks.fleet_devices import FORKS, SimulatedRunner, cpu_seconds, forked, simulated
from tests.fixtures.farm import eventually
from vkfarm.errors import VkfarmError
from vkfarm.model.job import Arm, Measurement, ShaderJob
from vkfarm.model.plan import Pass, Plan
from vkfarm.model.record import digest
from vkfarm.model.repo import Repo
from vkfarm.model.run import Priority, Request
from vkfarm.net.broker import queue_name, redis_client
from vkfarm.net.join_token import with_credentials
from vkfarm.net.permits import PermitQueue
from vkfarm.store import jobs, repos, runs, schema
from vkfarm.store.database import Database, connect
from vkfarm.store.fleet import workers
from vkfarm.store.fleet.worker_database import WorkerDatabase
from vkfarm_cli.stack import servers
from vkfarm_cli.stack.ports import LOOPBACK, free_port
from vkfarm_cli.stack.service import Service
from vkfarm_worker.service import DeviceService

DEVICES_IN_A_PROCESS = 50
PASSWORD = secrets.token_hex(24)
MODULE = bytes(4000)
LONGEST_PHASE = 300
STATE = """SELECT (SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend') AS connections,
                  (SELECT count(*) FROM devices WHERE online_until > now()) AS online,
                  (SELECT count(*) FROM devices WHERE online_until <= now()) AS offline,
                  count(*) FILTER (WHERE state = 'running') AS running,
                  count(*) FILTER (WHERE state = 'done') AS done,
                  count(*) FILTER (WHERE attempt > 1 OR failures > 0) AS repeated
           FROM jobs"""


def serve_devices(share, seconds: float, start) -> None:
    """Serve these devices, each with its URLs, from the moment at which all processes reach the barrier `start`."""
    logging.disable(logging.INFO)
    os.environ["VKFARM_LOCKS"] = tempfile.mkdtemp(dir=os.environ["VKFARM_HOME"])  # The hosts share no lock.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    def serve(device, database_url, redis_url):
        database = WorkerDatabase(database_url, PermitQueue(redis_url).permit)
        service = DeviceService(database, redis_url, device, SimulatedRunner(seconds))
        service.join()
        queue = redis_client(redis_url, timeout=3 * LONGEST_PHASE)
        while True:
            _, message = queue.brpop([queue_name(device.pool.key)])
            ((job,), *_) = json.loads(base64.b64decode(json.loads(message)["body"]))
            service.take(job)

    start.wait()
    threads = ThreadPoolExecutor(len(share))
    for served in [threads.submit(serve, *device) for device in share]:
        served.add_done_callback(lambda ended: logging.error("a device ended: %r", ended.exception()))
    threads.shutdown()


def post_jobs(database: Database, pool: str, count: int, results: int) -> None:
    plan = Plan(buffers=(), passes=(Pass(spirv=digest(MODULE), bindings=(), groups=(1, 1, 1)),))

    def job(number):
        arms = (Arm(benchmarks=(f"k{number}/default/N={case}",), plan=plan) for case in range(results))
        return ShaderJob(measurements=tuple(Measurement(arms=(arm,), threshold=0.01) for arm in arms))

    with database.transaction() as connection:
        repos.add(connection, Repo(name="simulated", url="/simulated", main_branch="main"))
        run = runs.create(connection, Request(repo="simulated", commit="change"))
        runs.mark_planned(connection, run, [], [])
        runs.expect(connection, run, pool, count * results)
        jobs.add_modules(connection, {digest(MODULE): MODULE})
        jobs.add(connection, run, pool, Priority.INTERACTIVE, map(job, range(count)))


@contextmanager
def coordinator(folder: Path, database_url: str, redis_url: str):
    """Run a coordinator, and yield its service and a client of its API."""
    port = free_port(0, "--port")
    variables = {"VKFARM_DATABASE_URL": database_url, "VKFARM_REDIS_URL": redis_url, "VKFARM_TOKEN": PASSWORD}
    command = [sys.executable, "-m", "vkfarm_cli", "coordinator", "--port", str(port)]
    headers = {"Authorization": f"Bearer {PASSWORD}"}
    with httpx.Client(base_url=f"http://{LOOPBACK}:{port}", headers=headers, timeout=30, trust_env=False) as api:

        def is_ready():
            with suppress(httpx.TransportError):
                return api.get("/healthz").is_success

        with Service("coordinator", command, folder / "coordinator.log", is_ready, os.environ | variables) as service:
            yield service, api


class Observer:
    """This watches the farm's state, and calls it as its users do."""

    def __init__(self, database: Database, services: dict[str, int], calls) -> None:
        self.database, self.services, self.calls = database, services, calls
        self.peaks, self.waits, self.refusals = defaultdict(int), defaultdict(list), []

    def phase(self, title: str, is_over) -> None:
        """Watch until `is_over` holds for the state and the seconds gone, and print what each service used."""
        start, before = time.monotonic(), self.usage()
        while not is_over(self.look(), seconds := time.monotonic() - start) and seconds < LONGEST_PHASE:
            time.sleep(1)
        used = {name: (value - before[name]) / seconds for name, value in self.usage().items()}
        cores = ", ".join(f"{name} {used[name]:.2f}" for name in self.services)
        print(f"{title}: {seconds:.0f} s, {used['sessions']:.0f} new connections a second; cores: {cores}", flush=True)

    def look(self) -> dict[str, int]:
        for name, call in self.calls.items():
            start = time.monotonic()
            try:
                call()
            except (VkfarmError, httpx.HTTPError) as error:
                self.refusals.append(f"{name}: {error}")
            self.waits[name].append(time.monotonic() - start)
        with self.database.statements() as connection:
            state = connection.execute(STATE).fetchone()
        for name, value in state.items():
            self.peaks[name] = max(value, self.peaks[name])
        return state

    def usage(self) -> dict[str, float]:
        with self.database.statements() as connection:
            used = connection.execute("SELECT sum(sessions)::float AS sessions FROM pg_stat_database").fetchone()
        return used | {name: cpu_seconds(pid) for name, pid in self.services.items()}


def measure(stack: ExitStack, folder: Path, options) -> bool:
    """Run the fleet, print the figures, and return whether all went well."""
    sharing, count = servers.Sharing.for_host(LOOPBACK, folder / "tls"), options.devices
    postgres = stack.enter_context(servers.postgres_server(folder / "postgres", None, sharing, options.connections))
    redis = stack.enter_context(servers.redis_server(folder / "redis"))
    database = stack.enter_context(Database(postgres.url, connections=1))
    with database.transaction() as connection:
        schema.migrate(connection)
        roles = [workers.add(connection, f"host-{number}", PASSWORD) for number in range(count)]
        reader_url = with_credentials(postgres.url, workers.ensure_reader(connection, PASSWORD), PASSWORD)
    service, api = stack.enter_context(coordinator(folder, postgres.url, redis.url))
    eventually(lambda: len(redis_client(redis.url).acl_users()) > count)

    fleet = [
        (device, with_credentials(postgres.url, role, PASSWORD), with_credentials(redis.url, role, PASSWORD))
        for device, role in zip(simulated("fleet", count), roles, strict=True)
    ]
    shares = [fleet[first : first + DEVICES_IN_A_PROCESS] for first in range(0, count, DEVICES_IN_A_PROCESS)]
    start = FORKS.Barrier(len(shares) + 1)
    processes = stack.enter_context(forked(serve_devices, [(share, options.seconds, start) for share in shares]))
    services = {"Postgres": postgres.service.pid, "coordinator": service.pid, "Redis": redis.service.pid}
    calls = {
        "the API": lambda: api.get("/metrics").raise_for_status(),
        "the dashboard's role": lambda: connect(reader_url).close(),
        "the owner": lambda: connect(postgres.url).close(),
    }
    observer = Observer(database, services | {"devices": psutil.Process(processes[0].pid).ppid()}, calls)
    start.wait()
    observer.phase("joining", lambda state, _: state["online"] == count)
    observer.phase("idle", lambda _, seconds: seconds >= options.idle)
    post_jobs(database, fleet[0][0].pool.key, count, options.results)
    observer.phase("working", lambda state, _: state["done"] == count)

    with database.statements() as connection:
        results = connection.execute("SELECT count(*) FROM results").fetchone()["count"]
    peaks = observer.peaks
    print(f"{peaks['online']:,} devices online, {peaks['running']:,} at work at once, {peaks['offline']} went offline")
    print(f"{peaks['done']:,} jobs done, {peaks['repeated']} repeated, {results:,} results")
    print(f"at most {peaks['connections']} of {options.connections} connections in use")
    for name, waits in observer.waits.items():
        print(f"{name} waited {median(waits):.2f} s in the median, and {max(waits):.2f} s at most")
    print(f"{len(observer.refusals)} calls refused", *observer.refusals, sep="\n")
    is_complete = peaks["online"] == peaks["done"] == count and results == count * options.results
    return is_complete and not (peaks["offline"] or peaks["repeated"] or observer.refusals)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--devices", type=int, default=1000)
    parser.add_argument("--connections", type=int, default=servers.MAX_CONNECTIONS, help="max_connections")
    parser.add_argument("--idle", type=float, default=10, help="the seconds between joining and working")
    parser.add_argument("--results", type=int, default=10, help="the results of a job")
    parser.add_argument("--seconds", type=float, default=8, help="the time that a result takes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        os.environ["VKFARM_HOME"] = name
        return int(not measure(stack, Path(name), options))


if __name__ == "__main__":
    sys.exit(main())
