"""These tests take the device lock from real processes."""

import stat
import subprocess
import sys
import threading
import time

import psutil
import pytest

from tests.fixtures.devices import is_alive
from vkfarm.errors import UnavailableError
from vkfarm_worker.devices.locks import busy_lock, device_lock

HOLDER = """
import sys
from tests.measuring import kernels as k
from vkfarm.model.device import Device
from vkfarm_worker.devices.locks import device_lock
from vkfarm_worker.runners.shader.parent.measurer import Measurer

device = Device.model_validate_json(sys.argv[1])
with device_lock(device), Measurer(device) as measurer:
    job = k.job(k.ranking(first=k.plan()), k.ranking(endless=k.plan(k.ENDLESS)))
    for result in measurer.measure(job, k.MODULES):
        print(result.verdict, flush=True)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VKFARM_LOCKS", str(tmp_path / "locks"))
    return tmp_path / "locks"


def taking(device):
    taken = threading.Event()

    def take():
        with device_lock(device):
            taken.set()

    threading.Thread(target=take, daemon=True).start()
    return taken


def test_a_killed_holder_takes_its_child_along_and_frees_the_device(lavapipe, lavapipe_narrow, pytestconfig):
    command = [sys.executable, "-c", HOLDER, lavapipe.model_dump_json()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=pytestconfig.rootpath) as holder:
        try:
            assert holder.stdout.readline() == "new\n"
            [child] = psutil.Process(holder.pid).children()
            taken = taking(lavapipe_narrow)
            assert taking(lavapipe.model_copy(update={"slot": "0000:01:00.0"})).wait(60)
            assert not taken.wait(0.5)
        finally:
            holder.kill()
    assert taken.wait(60)
    deadline = time.monotonic() + 30
    while is_alive(child) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_alive(child)


def test_the_device_is_not_free_while_a_child_works_on_it(lavapipe):
    with busy_lock(lavapipe):
        taken = taking(lavapipe)
        assert not taken.wait(0.3)
    assert taken.wait(60)


def test_other_users_may_lock_too(lavapipe, folder):
    with device_lock(lavapipe):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o777
        assert stat.S_IMODE((folder / "software.lock").stat().st_mode) == 0o666


def test_an_unusable_folder_is_named(lavapipe, folder):
    folder.write_text("a file")
    with pytest.raises(UnavailableError, match="VKFARM_LOCKS"), device_lock(lavapipe):
        pass
