"""These tests run `vkfarm up` as a user does."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx
import psutil
import psycopg

from vkfarm_cli.remote.address import ADDRESS_FILE, local_address

UP = [sys.executable, "-m", "vkfarm_cli", "up", "--port", "0", "--dashboard-port", "0", "--device", "128 bits"]


def variables(home, **more):
    return os.environ | {"VKFARM_HOME": str(home), "VKFARM_SWIFTSHADER": ""} | more


@contextmanager
def up(home):
    """Yield `up` and all the processes under it, once the farm is ready."""
    with subprocess.Popen(
        UP,
        env=variables(home),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits SIG_IGN.
    ) as process:
        try:
            said = ""
            while "Ctrl-C stops it" not in said:
                line = process.stdout.readline()
                assert line, said
                said += line
            yield process, psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()


def alive(processes):
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process.cmdline())
    return living


def named(processes, command):
    running = (process for process in processes if process.is_running())
    return next(process for process in running if process.cmdline()[3:5] == ["vkfarm_cli", command])


def database(processes):
    return psycopg.connect(named(processes, "coordinator").environ()["VKFARM_DATABASE_URL"])


def refusal(home, *arguments, **more):
    done = subprocess.run([*UP, *arguments], env=variables(home, **more), capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stderr


def test_a_farm_survives_sigkill_with_its_data_and_ctrl_c_leaves_nothing(tmp_path):
    home = tmp_path / "a home"
    with up(home) as (process, first):
        address = local_address(home)
        headers = {"Authorization": f"Bearer {address.token}"}
        [device] = httpx.get(f"{address.url}/api/devices", headers=headers, trust_env=False, timeout=60).json()
        assert device["online"]
        assert httpx.get(address.dashboard_url, trust_env=False, timeout=60).is_success
        assert (home / ADDRESS_FILE).stat().st_mode & 0o777 == 0o600
        assert address.token not in named(first, "worker").environ().values()
        sockets = [opened for child in first if child.is_running() for opened in child.net_connections()]
        assert {opened.laddr.ip for opened in sockets if opened.status == "LISTEN"} == {"127.0.0.1"}
        with database(first) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 7 AS number")
        status, said = refusal(home)
        assert (status, f"already running on {home}, at {address.url}" in said) == (2, True)
        process.kill()
    assert local_address(home) is None

    with up(home) as (process, second):
        assert alive(first) == []
        assert local_address(home).token == address.token
        with database(second) as connection:
            assert connection.execute("SELECT number FROM kept").fetchall() == [(7,)]
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(120) == 0
        assert alive(second) == []
        assert "Traceback" not in process.stdout.read()
    assert not (home / ADDRESS_FILE).exists()


def test_sigterm_while_it_starts_leaves_nothing(tmp_path, database_url):
    with subprocess.Popen(UP, env=variables(tmp_path, VKFARM_DATABASE_URL=database_url)) as process:
        while not (tmp_path / "logs/dashboard.log").exists():
            assert process.poll() is None
            time.sleep(0.05)
        started = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        assert process.wait(120) == 0
    assert len(started) >= 3
    assert alive(started) == []
    assert not (tmp_path / "postgres").exists()


def test_a_taken_port_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, said = refusal(tmp_path, "--dashboard-port", str(port))
    assert status == 2
    assert f"Port {port} is in use. Choose another with --dashboard-port" in said
