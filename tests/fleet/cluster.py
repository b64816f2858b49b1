"""The fault tests share this farm, and these ways of catching it in the middle of a job."""

import json
import os
import shutil
import sys
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import psycopg

from tests.fixtures.farm import add_repo, api, eventually, vkfarm
from tests.fixtures.history import SPIN_MANIFEST, History, spin
from tests.fleet import hosts
from vkfarm_cli.stack.farm import local_farm
from vkfarm_cli.stack.service import Service
from vkfarm_cli.toolchain.provision import provide

LEASE = 4
CASES = ("N=64", "N=128")
MANIFEST = "software_threshold = 0.9\n" + SPIN_MANIFEST.replace("{ N = 2048 }", "{ N = 64 }, { N = 128 }")
TIMED = {"same", "slower", "faster", "undecided"}
GUEST = """
import select, tempfile, time
time.sleep = lambda seconds: select.select([], [], [], seconds)  # Python's own fails under libfaketime 0.9.10.
tempfile.gettempdir()  # Settled now, so that it does not move to /tmp when its own disk is full.
from vkfarm_cli.main import main
main()
"""


class Cluster:
    """This farm has one worker of its own, and a guest that has joined with another driver for the same cores.

    Where it may, it puts the two on hosts of their own, each with a small disk, and sets the guest's clock wrong.
    """

    def __init__(self, stack: ExitStack, folder, own, other):
        provide("postgres", "redis")
        self.own, self.other, self.isolated = own, other, hosts.may_isolate()
        self.home, self.guest_home = folder / "farm", folder / "guest"
        if self.isolated:
            self.server, self.far = stack.enter_context(hosts.host()), stack.enter_context(hosts.host())
            hosts.connect(self.server, self.far)
            stack.enter_context(hosts.small_disk(self.home, 160))
            stack.enter_context(hosts.small_disk(self.guest_home, 2))
        self.variables = {"VKFARM_LEASE": str(LEASE)}
        with self.on_server():
            share = hosts.SERVER if self.isolated else "127.0.0.1"
            self.farm = stack.enter_context(local_farm(self.home, 0, 0, [own.key], False, self.variables, share))
            self.api = stack.enter_context(api(self.farm))
            self.worker = self.farm.processes[f"worker-{own.key}"]
            self._join(stack, folder)
            self.history = History(folder / "kernels")
            self.history.commit({**spin(), "vkfarm.toml": MANIFEST})
            self.history.git("switch", "--quiet", "--create", "change")
            self.history.commit(edit())
            self.repo = add_repo(self.farm, self.history)

    def _join(self, stack, folder):
        added = vkfarm("worker", "add", "guest", farm=self.farm)
        assignment, *command = added.out.split()
        assert command == ["vkfarm", "worker"], added
        self.driver = folder / "driver.json"
        manifest = json.loads((source := Path(os.environ["VKFARM_LAVAPIPE"])).read_text())
        if "/" in (library := manifest["ICD"]["library_path"]):
            manifest["ICD"]["library_path"] = str(source.parent / library)
        self.driver.write_text(json.dumps(manifest))
        self.guest_home.mkdir(exist_ok=True)
        variables = os.environ | self.variables | dict([assignment.split("=", 1)])
        variables |= dict.fromkeys(("VKFARM_HOME", "TMPDIR"), str(self.guest_home))
        variables |= {"VKFARM_LAVAPIPE": str(self.driver), "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
        self.wrong_clock = bool(shutil.which("faketime"))
        command = ["faketime", "-m", "-f", "-3d"] if self.wrong_clock else []
        command += [sys.executable, "-c", GUEST, "worker", "--device", self.other.key]
        command = ["nsenter", f"--net=/proc/{self.far.pid}/ns/net", *command] if self.isolated else command
        self.guest = Service("guest", command, folder / "guest.log", lambda: self.online(self.other), variables)
        stack.enter_context(self.guest)

    def on_server(self):
        return self.server.entered() if self.isolated else nullcontext()

    def mend(self):
        """Start whatever has ended, as `vkfarm up` does."""
        for service in self.farm.processes.values():
            service.start()
        eventually(lambda: self.online(self.own))

    def sql(self, query, *values):
        with psycopg.connect(self.farm.database_url) as connection:
            cursor = connection.execute(query, values or None)
            return cursor.fetchall() if cursor.description else None

    def device(self, device):
        answer = self.api.get("/api/devices")
        return (
            next((status for status in answer.json() if status["key"] == device.key), {}) if answer.is_success else {}
        )

    def online(self, device):
        return self.device(device).get("online")

    def post(self, *devices, commit="change", client=None, cases=CASES[:1]):
        selection = {
            "devices": [one.pool.key for one in devices or [self.own]],
            "only": [f"*/{case}" for case in cases],
        }
        answer = (client or self.api).post(
            "/api/runs", json={"repo": self.repo, "commit": commit, "selection": selection}
        )
        return answer.raise_for_status().json()["run"]

    def report(self, run, until):
        def reached():
            answer = self.api.get(f"/api/runs/{run}")
            return answer.is_success and until(answer.json()) and answer.json()

        return eventually(reached)

    def jobs(self, run):
        return self.sql("SELECT state, attempt, failures FROM jobs WHERE run = %s ORDER BY id", run)

    def sent(self, run):
        return eventually(lambda: self.sql("SELECT id FROM jobs WHERE run = %s AND sent_at IS NOT NULL", run))[0][0]

    def complete(self, run, *devices, verdicts=TIMED):
        """Wait for the run, and check that it has each result exactly once."""
        found = self.report(run, lambda now: now["pools"] and all(part["state"] == "done" for part in now["pools"]))
        [(only,)] = self.sql("SELECT request #> '{selection,only}' FROM runs WHERE id = %s", run)
        cases = [case for case in CASES if f"*/{case}" in only]
        names = [one.pool.name for one in devices or [self.own]]
        assert sorted((result["device"]["name"], result["benchmark"]) for result in found["results"]) == sorted(
            (name, f"spin/default/{case}") for name in names for case in cases
        )
        assert {result["verdict"] for result in found["results"]} <= verdicts
        assert all(result["head_us"] for result in found["results"] if result["verdict"] in TIMED), found
        assert {state for state, _, _ in self.jobs(run)} == {"done"}
        return found

    def incomplete(self, run, device):
        found = self.report(run, lambda now: now["state"] == "done")
        assert f"{device.pool.label} did not answer" in found["headline"]
        assert found["status"] in (1, 3)  # 1 only if the other pool found the change slower.
        return found

    @contextmanager
    def in_mid_job(self, *devices):
        """Yield a run whose worker is held at the first of its results."""
        blocker = psycopg.connect(self.farm.database_url)
        try:
            blocker.execute("LOCK TABLE samples")
            run = self.post(*devices, cases=CASES)
            waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'samples'::regclass"
            eventually(lambda: self.sql(waiting + " AND mode = 'RowExclusiveLock'"))
            yield run
        finally:
            blocker.close()


def edit(number=1):
    """Return an edit that gives another plan at the same cost, so that the verdict comes quickly."""
    return {"spin.comp": spin()["spin.comp"].replace("100.0", f"{100 + number}.0")}
