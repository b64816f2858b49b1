import signal
import subprocess
import sys

import psutil
import pytest

from vkfarm.errors import UnavailableError
from vkfarm_cli.stack.farm import LocalFarm
from vkfarm_cli.stack.service import Service, claim_log

# It ignores the stop signal, and leaves an orphan in another session.
STUBBORN = ["sh", "-c", "trap '' TERM; (setsid sleep 600 &); echo ready; exec sleep 600"]

OWNER = f"""
import pathlib, sys, time
from vkfarm_cli.stack.service import Service
log = pathlib.Path(sys.argv[1])
with Service("stubborn", {STUBBORN!r}, log, lambda: "ready" in log.read_text(), grace=0.2):
    print(flush=True)
    time.sleep(600)
"""


def test_nothing_outlives_a_killed_owner(tmp_path):
    with subprocess.Popen([sys.executable, "-c", OWNER, tmp_path / "log"], stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        _guard, *started = psutil.Process(owner.pid).children(recursive=True)
        owner.send_signal(signal.SIGKILL)
    claim_log(tmp_path / "log").close()
    assert len(started) == 2
    assert not any(process.is_running() for process in started)


def test_a_death_at_the_start_shows_the_end_of_this_starts_log(tmp_path):
    (tmp_path / "log").write_text("an earlier start\n")
    with pytest.raises(UnavailableError, match="ended while starting") as caught:
        Service("doomed", ["sh", "-c", "echo no such table >&2; exit 1"], tmp_path / "log", lambda: False).start()
    assert str(caught.value).splitlines()[1:] == ["  no such table"]


def test_a_program_that_is_not_there_is_named(tmp_path):
    with pytest.raises(UnavailableError, match=r"No such file.*absent"):
        Service("absent", [str(tmp_path / "absent")], tmp_path / "log", lambda: False).start()


def test_a_service_that_keeps_ending_is_restarted_and_then_given_up(tmp_path):
    service = Service("flaky", ["echo", "a start"], tmp_path / "log", lambda: True)
    farm = LocalFarm("", "", None, "", "", (), {"flaky": service})
    with service, pytest.raises(UnavailableError, match="flaky ended 4 times"):
        farm.watch()
    assert (tmp_path / "log").read_text() == "a start\n" * 4
