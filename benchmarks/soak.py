"""Post runs under random faults: none may be lost, doubled or stuck.

    python -m benchmarks.soak [--runs 200] [--seed 1]

It uses the fault tests' farm: real processes, real measuring on two lavapipe devices, and a second worker that has
joined over TLS. As root that worker is on a host of its own, and is once cut off for a whole minute. The seed fixes
the faults and the runs, though not the instant at which a fault meets a job. The exit status is 1 on any miss.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.fixtures.devices import measuring_children, software_devices
from tests.fleet import hosts
from tests.fleet.cluster import CASES, LEASE, Cluster, edit
from vkfarm.net.broker import MEASURE_TASK, celery_app, queue_name
from vkfarm_cli.toolchain.provision import provide

RUNS_FOR_A_FAULT = 5
STUCK_SECONDS = 300
"""Runs count as stuck after this many seconds without progress on a repaired farm."""


@contextmanager
def worker_killed(cluster, rng):
    rng.choice([cluster.worker, cluster.guest]).kill()
    yield


@contextmanager
def worker_frozen_past_its_lease(cluster, rng):
    os.kill(pid := cluster.worker.pid, signal.SIGSTOP)
    yield
    time.sleep(LEASE + 2)
    os.kill(pid, signal.SIGCONT)


@contextmanager
def measuring_child_killed(cluster, rng):
    with suppress(psutil.Error):
        for child in measuring_children(cluster.worker.pid) | measuring_children(cluster.guest.pid):
            child.kill()
    yield


@contextmanager
def coordinator_killed(cluster, rng):
    cluster.farm.processes["coordinator"].kill()
    yield


@contextmanager
def postgres_killed(cluster, rng):
    cluster.farm.processes["postgres"].kill()
    yield


@contextmanager
def redis_restarted_empty(cluster, rng):
    cluster.farm.processes["redis"].kill()
    yield


@contextmanager
def messages_repeated(cluster, rng):
    with celery_app(cluster.farm.redis_url) as celery:
        for job, pool in cluster.sql("SELECT id, pool FROM jobs ORDER BY id DESC LIMIT 20"):
            celery.send_task(MEASURE_TASK, [job], queue=queue_name(pool))
    yield


@contextmanager
def git_remote_down(cluster, rng):
    away = cluster.history.path.rename(cluster.history.path.with_name("away"))
    yield
    away.rename(cluster.history.path)


@contextmanager
def force_push(cluster, rng):
    cluster.history.git("reset", "--hard", "main")
    cluster.history.commit(edit(rng.randrange(1, 1000)), f"Edit {rng.random()}")
    yield


@contextmanager
def worker_cut_off(cluster, rng):
    with hosts.cut_off(cluster.server):
        yield
        time.sleep(LEASE + 2)


@contextmanager
def worker_cut_off_for_a_minute(cluster, rng):
    with hosts.cut_off(cluster.server):
        yield
        time.sleep(60)


@contextmanager
def disk_full(cluster, rng):
    with hosts.filled(cluster.home):
        yield


EVERYWHERE = [worker_killed, worker_frozen_past_its_lease, measuring_child_killed, coordinator_killed, postgres_killed]
EVERYWHERE += [redis_restarted_empty, messages_repeated, git_remote_down, force_push]


class Soak:
    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.cluster, self.rng = cluster, random.Random(seed)
        self.accepted: dict[int, list[tuple[str, str]]] = {}
        self.refused = 0
        self.faults: Counter[str] = Counter()

    def run(self, total: int) -> None:
        kinds = EVERYWHERE + [worker_cut_off, disk_full] * self.cluster.isolated
        faults = [kinds[turn % len(kinds)] for turn in range(total // RUNS_FOR_A_FAULT - self.cluster.isolated)]
        faults += [worker_cut_off_for_a_minute] * self.cluster.isolated
        self.rng.shuffle(faults)
        for turn, fault in enumerate(faults, start=1):
            while len(self.accepted) < turn * total // len(faults) - 1:
                self.post()
            time.sleep(self.rng.uniform(0, 2))
            self.faults[fault.__name__.replace("_", " ")] += 1
            with fault(self.cluster, self.rng):
                self.post()
                time.sleep(self.rng.uniform(0.5, 2))
            self.mend()
            print(f"{len(self.accepted)} runs, after: {fault.__name__}", file=sys.stderr)
            if not self.settle(RUNS_FOR_A_FAULT):
                return
        while len(self.accepted) < total:
            self.post()

    def post(self) -> None:
        devices = self.rng.choice([[self.cluster.own], [self.cluster.other], [self.cluster.own, self.cluster.other]])
        cases = CASES[: self.rng.randint(1, len(CASES))]
        try:
            run = self.cluster.post(*devices, cases=cases)
        except httpx.HTTPError:
            self.refused += 1
            time.sleep(0.5)
        else:
            assert run not in self.accepted
            self.accepted[run] = [(device.pool.name, f"spin/default/{case}") for device in devices for case in cases]

    def mend(self) -> None:
        self.cluster.mend()
        self.cluster.guest.start()

    def open_runs(self) -> list[int]:
        query = """SELECT id FROM runs WHERE stage IN ('planning', 'waiting')
                   UNION SELECT run FROM jobs WHERE state IN ('queued', 'running')"""
        return [run for (run,) in self.cluster.sql(query)]

    def settle(self, left: int) -> bool:
        fewest, since = sys.maxsize, time.monotonic()
        while (now := len(self.open_runs())) > left:
            if now < fewest:
                fewest, since = now, time.monotonic()
            elif time.monotonic() - since > STUCK_SECONDS:
                return False
            time.sleep(0.5)
        return True

    def outcomes(self) -> Counter[str]:
        self.settle(0)
        stuck = self.open_runs()
        return Counter("stuck" if run in stuck else self.outcome(run) for run in self.accepted)

    def outcome(self, run: int) -> str:
        found = self.cluster.api.get(f"/api/runs/{run}").json()
        answers = Counter((result["device"]["name"], result["benchmark"]) for result in found.get("results", ()))
        wanted = Counter(self.accepted[run])
        if answers - wanted:
            return "doubled"
        if not all(result["head_us"] for result in found.get("results", ())):
            return "blamed on the kernel"
        if answers == wanted:
            return "complete"
        named = "did not answer" in found.get("headline", "") and all(
            name in found["headline"].partition("not measured")[2] for name, _ in wanted - answers
        )
        return "incomplete, naming the pool" if named and found["status"] else "lost"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    provide("glslc", "vulkan", "lavapipe", "kp")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        os.environ["VKFARM_LOCKS"] = f"{folder}/locks"
        devices = [device for device in software_devices() if "LP_NATIVE_VECTOR_WIDTH" in device.environment]
        cluster = Cluster(stack, Path(folder), *devices)
        stack.enter_context(cluster.on_server())
        soak = Soak(cluster, options.seed)
        soak.run(options.runs)
        outcomes = soak.outcomes()
        [(total, again)] = cluster.sql("SELECT count(*), count(*) FILTER (WHERE attempt > 1) FROM jobs")
    misses = ("lost", "doubled", "stuck", "blamed on the kernel")
    print("| runs | count |\n| --- | --- |")
    print(f"| accepted | {len(soak.accepted)} |")
    for name in ("complete", "incomplete, naming the pool", *misses):
        print(f"| {name} | {outcomes[name]} |")
    print(f"\n{again} of {total} jobs took more than one attempt, and {soak.refused} posts got an error.")
    print(f"{soak.faults.total()} faults:", ", ".join(f"{name} ({count})" for name, count in soak.faults.most_common()))
    return int(any(outcomes[name] for name in misses))


if __name__ == "__main__":
    sys.exit(main())
