"""Measure what the farm adds to the measuring, and what one coordinator can carry.

    python -m benchmarks.fleet [start] [unchanged] [overhead] [pools] [--quick]

Every row goes through a real farm, as `vkfarm up` starts it, with Postgres syncing to the disk of TMPDIR. `--quick`
only tries the rows out. The exit status is 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from statistics import median

from benchmarks.fleet_devices import cpu_seconds, forked, serve_simulated, simulated
from benchmarks.planning import KERNEL, SHADER
from tests.fixtures.farm import add_repo, api, eventually
from tests.fixtures.history import History, spin
from vkfarm.store.database import Database
from vkfarm.store.fleet import inventory
from vkfarm_cli.stack.farm import local_farm
from vkfarm_cli.toolchain.provision import provide

ROWS = ("start", "unchanged", "overhead", "pools")
KERNELS, CASES = 40, 25
WAIT = 0.5
"""A simulated device takes this many seconds for a comparison."""
GPUS = 1000


class FarmBenchmark:
    """The method of each row yields a label, a figure, a target, and whether the target is met."""

    def __init__(self, farm, database: Database, folder: Path, quick: bool) -> None:
        self.farm, self.database, self.api, self.quick = farm, database, api(farm), quick
        self.repeats, self.real = 1 if quick else 5, farm.devices[0].pool.key
        self.sizes = [simulated(f"pool of {n}", n) for n in (1, 4, 6 if quick else 40)]
        self.variables = {
            name: farm.processes[f"worker-{farm.devices[0].key}"].environment[name]
            for name in ("VKFARM_DATABASE_URL", "VKFARM_REDIS_URL", "VKFARM_HOME")
        }
        self.capacity: list[str] = []
        # The pools join now, since one that joins later gets a first run of its own.
        with database.transaction() as connection:
            for device in (member for pool in self.sizes for member in pool):
                inventory.register(connection, device, timedelta())
        self.small, self.large = History(folder / "small"), History(folder / "large")
        self.small.commit(spin())
        cases = ", ".join(f"{{ M = {size}, N = 64, K = 64 }}" for size in range(1, CASES + 1))
        manifest = "".join(KERNEL % {"number": number, "cases": cases} for number in range(KERNELS))
        self.large.commit({"vkfarm.toml": manifest} | {f"shaders/gemm{n}.comp": SHADER % n for n in range(KERNELS)})
        self.repos = {}
        for history in (self.small, self.large):
            self.repos[history] = add_repo(farm, history)
            history.git("switch", "--quiet", "--create", "change")

    def sql(self, query, *values):
        with self.database.statements() as connection:
            return next(iter(connection.execute(query, values).fetchone().values()))

    def run(self, history: History, pool: str, pause: float = 0.05, **selection) -> tuple[float, float, dict]:
        """Post a run. Return when it was posted, the seconds until its report had been read, and that report."""
        commit = history.git("rev-parse", "HEAD")
        body = {"repo": self.repos[history], "commit": commit, "selection": {"devices": [pool], **selection}}
        posted = time.time()
        run = self.api.post("/api/runs", json=body).raise_for_status().json()["run"]
        while self.api.get(f"/api/runs/{run}/report?results=false").json()["state"] in ("planning", "running"):
            time.sleep(pause)
        report = self.api.get(f"/api/runs/{run}").json()
        assert {report["state"], *(part["state"] for part in report["pools"])} == {"done"}, report["headline"]
        return posted, time.time() - posted, report

    def edit(self) -> None:
        """Commit a shader that no cache has seen."""
        self.small.commit({"spin.comp": spin("3")["spin.comp"].replace("100.0", f"{time.time_ns() % 10**7 + 100}.0")})

    def start(self):
        delays = []
        for _ in range(self.repeats + 1):
            self.edit()
            posted, _, report = self.run(self.small, self.real, pause=0.5)
            delays.append(
                self.sql("SELECT min(started_at) FROM jobs WHERE run = %s", report["run"]).timestamp() - posted
            )
        delay = median(delays[1:])
        yield "from POST to the first job starting, one changed shader", f"{delay:.2f} s", "under 1 s", delay < 1

    def unchanged(self):
        self.run(self.large, self.real)  # A pool checks each benchmark when it first meets it.
        times = []
        for turn in range(self.repeats + 1):
            self.large.commit({"README.md": str(turn)})
            _, seconds, report = self.run(self.large, self.real)
            assert [result["verdict"] for result in report["results"]] == ["unchanged"] * KERNELS * CASES
            assert not self.sql("SELECT count(*) FROM jobs WHERE run = %s", report["run"])
            times.append(seconds)
        seconds = median(times[1:])
        yield "report on 1,000 unchanged benchmarks, with no job", f"{seconds:.2f} s", "under 2 s", seconds < 2

    def overhead(self):
        variables = os.environ | {"VKFARM_URL": self.farm.url, "VKFARM_TOKEN": self.farm.token}

        def timed(*arguments) -> float:
            self.edit()
            command, start = (
                [sys.executable, "-m", "vkfarm_cli", *arguments, "--device", self.real],
                time.perf_counter(),
            )
            done = subprocess.run(command, cwd=self.small.path, env=variables, capture_output=True, text=True)
            assert done.returncode in (0, 1, 3) and "spin" in done.stdout, done
            return time.perf_counter() - start

        on_farm = ("run", "change", "--repo", self.repos[self.small], "--wait")
        pairs = [(timed(*on_farm), timed("compare", "main", "change")) for _ in range(min(3, self.repeats))]
        farm, local = (median(side) for side in zip(*pairs, strict=True))
        most = 1.1 * local + 2
        yield (
            "`run --wait` against `compare`",
            f"{farm:.1f} s against {local:.1f} s",
            f"at most {most:.1f} s",
            farm <= most,
        )

    def pools(self):
        """Each device has the same share, so a pool that scales takes as long as one device."""
        with self.simulating(self.sizes[0], 0):
            self.run(self.large, self.sizes[0][0].pool.key, all=True)  # This fills the build cache.
        times = []
        for devices in self.sizes:
            with self.simulating(devices, WAIT / 5 if self.quick else WAIT):
                before, kernels = self.usage(), [f"gemm{number}" for number in range(len(devices))]
                _, seconds, report = self.run(self.large, devices[0].pool.key, pause=0.1, all=True, only=kernels)
                assert len(report["results"]) == len(devices) * CASES
                used = {name: (value - before[name]) / len(report["results"]) for name, value in self.usage().items()}
            times.append(seconds)
            if len(devices) > 1:
                share = times[0] / seconds
                label = f"a pool of {len(devices)} simulated devices, from POST to report"
                yield label, f"{share:.2f} of linear", "at least 0.85", share >= 0.85
        self.estimate_capacity(used)

    @contextmanager
    def simulating(self, devices, seconds: float):
        online = "SELECT count(*) FROM devices WHERE pool = %s AND online_until > now()"
        with forked(serve_simulated, [(device, self.variables, seconds) for device in devices]):
            eventually(lambda: self.sql(online, devices[0].pool.key) == len(devices))
            yield

    def usage(self) -> dict[str, float]:
        """Return the CPU seconds of each service with all its children, and the database's bytes."""
        found = {"bytes": self.sql("SELECT pg_database_size(current_database())")}
        return found | {
            name: cpu_seconds(self.farm.processes[name].pid) for name in ("coordinator", "postgres", "redis")
        }

    def estimate_capacity(self, used: dict[str, float]) -> None:
        self.capacity = [f"| resource | measured | {GPUS:,} GPUs, each giving a result a second | GPUs at the limit |"]
        self.capacity.append("| --- | --- | --- | --- |")
        rows = []
        for name, title in (("coordinator", "coordinator"), ("postgres", "Postgres"), ("redis", "Redis")):
            cost = max(used[name], 1e-5)
            rows.append(
                (
                    f"{title} CPU",
                    f"{cost * 1e3:.2f} ms a result",
                    f"{cost * GPUS:.1f} cores",
                    f"{1 / cost:,.0f} on one core",
                )
            )
        rows.append(
            (
                "disk",
                f"{used['bytes'] / 1e3:.1f} kB a result",
                f"{used['bytes'] * GPUS * 86400 / 1e9:,.0f} GB a day",
                "",
            )
        )
        self.capacity += [f"| {' | '.join(row)} |" for row in rows]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    provide("glslc", "vulkan", "lavapipe", "kp")
    with tempfile.TemporaryDirectory() as name:
        os.environ |= {"VKFARM_LOCKS": f"{name}/locks", "VKFARM_HOME": f"{name}/home", "PYTHONWARNINGS": "ignore"}
        with (
            local_farm(Path(name, "home"), 0, 0, ["256 bits"], dashboard=False) as farm,
            Database(farm.database_url) as database,
        ):
            bench, missed = FarmBenchmark(farm, database, Path(name), options.quick), False
            print("| measure | result | target | |\n| --- | --- | --- | --- |")
            for row in options.rows or ROWS:
                for label, figure, target, met in getattr(bench, row)():
                    print(f"| {label} | {figure} | {target} | {target and ('met' if met else 'MISSED')} |", flush=True)
                    missed |= not met
    print("", *bench.capacity, sep="\n")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
