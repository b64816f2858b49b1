"""These tests start children from a fork server, and check what is remembered of devices and which engine is chosen."""

import json
import os
import signal
import subprocess
import tempfile
from contextlib import closing

import pytest

from tests.engines.work import counting
from tests.fixtures.store import device, pool
from vkfarm.model.job import Arm, Measurement
from vkfarm_worker.devices import remembered
from vkfarm_worker.devices.environment import inherited_environment
from vkfarm_worker.devices.probing import Survey
from vkfarm_worker.processes.launching import ForkServer
from vkfarm_worker.runners.shader.parent.engine_choice import is_too_short_for_kp
from vkfarm_worker.runners.shader.preloading import PRELOADED

PROGRAM = """
import os, sys
def main():
    print(os.getpid(), os.environ.get("OWN"), "vulkan" in sys.modules, flush=True)
    order = sys.stdin.readline().strip()
    if order == "crash":
        os.kill(os.getpid(), 11)
    if order == "raise":
        raise ValueError(sys.argv[1])
"""


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    (folder / "program.py").write_text(PROGRAM)
    return inherited_environment() | {"PYTHONPATH": str(folder)}


@pytest.fixture(scope="module")
def server(environment):
    with closing(ForkServer(PRELOADED, environment)) as started:
        yield started


@pytest.mark.parametrize(("order", "status"), [("end", 0), ("raise", 1), ("crash", -signal.SIGSEGV)])
def test_a_fork_has_its_own_environment_no_vulkan_and_a_true_status(server, environment, order, status):
    with tempfile.TemporaryFile() as log:
        child = server.fork("program", ["the cause"], environment | {"OWN": order}, log)
        assert child.stdout.readline().decode().split()[1:] == [order, "False"]
        assert child.poll() is None
        with child.stdin, child.stdout:
            child.stdin.write(f"{order}\n".encode())
        assert child.wait(60) == child.poll() == status
        log.seek(0)
        assert (b"the cause" in log.read()) == (order == "raise")


def test_killing_a_fork_spares_its_sibling_and_all_end_with_the_server(environment):
    with tempfile.TemporaryFile() as log:
        with closing(ForkServer((), environment)) as server:
            first, second = (server.fork("program", [], environment, log) for _ in range(2))
            assert first.stdout.readline() != second.stdout.readline()
            first.kill()
            assert first.wait(60) == -signal.SIGKILL
            with pytest.raises(subprocess.TimeoutExpired):
                second.wait(0.05)
            assert server.can_give(environment | {"VK_DRIVER_FILES": "x"})
            assert not server.can_give(environment | {"LD_LIBRARY_PATH": "/elsewhere"})
        assert second.stdout.read() == b""
        assert not server.can_give(environment)


class Host:
    """This is a made-up host with one driver, which counts its probes."""

    def __init__(self, root):
        self.root, self.probes, self.variables = root, 0, {}
        self.survey = Survey(devices=(device(pool()),))
        self.write("icd.json", json.dumps({"ICD": {"library_path": "./driver.so"}}))

    def write(self, name, text="new"):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def probe(self):
        self.probes += 1
        return self.survey

    def look(self):
        assert remembered.remembered(self.probe, self.variables, [self.root / "icd.json"], self.root) == self.survey
        return self.probes


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "VKFARM_CACHE", str(tmp_path / "cache"))
    return Host(tmp_path)


@pytest.mark.parametrize(
    "name",
    ["icd.json", "driver.so", "etc/ld.so.cache", "dev/dri/renderD129", "sys/bus/pci/devices/0", *remembered.TEXTS],
)
def test_devices_are_remembered_until_a_driver_or_the_hardware_changes(host, name):
    assert host.look() == host.look() == 1
    host.write(name)
    assert host.look() == host.look() == 2
    host.variables = {"LP_NATIVE_VECTOR_WIDTH": "128"}
    assert host.look() == 3
    remembered.forget()
    assert host.look() == 4


@pytest.mark.parametrize("survey", [Survey(faults=("it crashed",)), Survey(devices=(device(pool(software=True)),))])
def test_a_fault_or_a_card_that_no_driver_shows_is_not_remembered(host, survey):
    host.write("dev/nvidia0")
    host.survey = survey
    assert (host.look(), host.look()) == (1, 2)


@pytest.mark.parametrize(
    ("work", "passes", "software", "short"),
    [
        ({"flops": 1e9}, 1, False, False),
        ({"flops": 9e8}, 1, False, True),
        ({"flops": 1e9}, 2, False, True),
        ({"bytes": 1e7}, 1, True, False),
        ({}, 1, True, True),
    ],
)
def test_the_declared_work_of_a_dispatch_says_whether_kp_may_time_it(work, passes, software, short):
    arm = Arm(benchmarks=("k/default/",), plan=counting(*[True] * passes).plan, **work)
    assert is_too_short_for_kp(Measurement(arms=(arm,), threshold=0.01), pool(software=software)) == short
