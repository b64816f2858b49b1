"""The files in `deploy/` are checked by their own tools, and their commands are run without containers."""

import configparser
import json
import os
import re
import shlex
import shutil
import ssl
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import psycopg
import pytest
from kombu.exceptions import OperationalError

from tests.fixtures.compose import compose_program
from tests.fixtures.farm import eventually
from tests.fixtures.history import spin
from tests.fleet import hosts
from tests.fleet.work import command
from vkfarm.net.broker import celery_app
from vkfarm.net.join_token import JoinToken
from vkfarm_cli.stack import servers
from vkfarm_cli.stack.service import Service
from vkfarm_cli.toolchain.programs import PROGRAMS
from vkfarm_cli.toolchain.provision import provide

DEPLOY = Path(__file__).parents[2] / "deploy"
VKFARM = [sys.executable, "-m", "vkfarm_cli"]
HOST = "127.0.0.7"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    copy = tmp_path_factory.mktemp("checkout") / "deploy"
    shutil.copytree(DEPLOY, copy, ignore=shutil.ignore_patterns("*.env", "tls"))
    command("secrets", copy, "--host", HOST)
    return copy


def compose(file, *options, **variables):
    arguments = [compose_program(), "-f", file, *options, "config", "--format", "json"]
    return json.loads(subprocess.check_output(arguments, env={"PATH": os.environ["PATH"], **variables}))


def unit_command(name):
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(DEPLOY / "systemd" / f"vkfarm-{name}.service")
    return shlex.split(unit["Service"]["ExecStart"])[1:]


def test_secrets_are_private_and_kept_when_the_host_changes(tmp_path):
    command("secrets", tmp_path, "--host", "one.example")
    before = [(tmp_path / name).read_text() for name in (".env", "tls/ca.pem")]
    command("secrets", tmp_path, "--host", "two.example")
    assert [(tmp_path / name).read_text().replace("two.", "one.") for name in (".env", "tls/ca.pem")] == before
    assert [(tmp_path / name).stat().st_mode & 0o077 for name in (".env", "tls", "tls/ca.key")] == [0, 0, 0]


def test_no_port_is_published_round_the_host_s_firewall(folder):
    services = compose(folder / "compose.yaml")["services"].values()
    assert {(service.get("network_mode"), "ports" in service) for service in services} == {("host", False)}


def test_each_vendor_s_worker_gets_its_device_and_the_images_name_real_programs(folder):
    services = compose(folder / "compose.worker.yaml", "--profile", "*", VKFARM_JOIN="x")["services"]
    nvidia = services["nvidia"]
    capabilities = set(nvidia["environment"]["NVIDIA_DRIVER_CAPABILITIES"].split(","))
    assert (nvidia["runtime"], nvidia["environment"]["NVIDIA_VISIBLE_DEVICES"]) == ("nvidia", "all")
    assert capabilities == {"compute", "graphics", "utility"}
    for vendor in ("amd", "intel"):
        assert [device["source"] for device in services[vendor]["devices"]] == ["/dev/dri"]
    assert all(service["command"] == ["worker", "--device", vendor] for vendor, service in services.items())
    image = (DEPLOY / "Dockerfile").read_text()
    assert set(" ".join(re.findall(r"RUN vkfarm setup (.*)", image)).split()) <= PROGRAMS.keys()
    assert [json.loads(command) for command in re.findall(r"CMD (.*)", image)] == list(
        map(unit_command, ("coordinator", "worker"))
    )


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_finds_no_fault_in_the_units(tmp_path):
    for unit in (DEPLOY / "systemd").glob("*.service"):
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/vkfarm/bin/vkfarm", sys.executable))
    done = subprocess.run(["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "vkfarm" in line]) == (0, [])


@pytest.mark.skipif(not hosts.may_isolate(), reason="this user may not make namespaces")
def test_the_compose_file_s_own_commands_make_a_farm_on_tls(folder, history, lavapipe_narrow, tmp_path):
    """One host stands in for the containers, with their ports and files."""
    provide("postgres", "redis")
    project = compose(folder / "compose.yaml")
    services, programs = project["services"], Path(os.environ["VKFARM_POSTGRES_BIN"])
    trusting = ssl.create_default_context(cafile=folder / "tls/ca.pem")
    secret = services["coordinator"]["environment"]
    with ExitStack() as stack:
        host = stack.enter_context(hosts.host("--mount"))
        stack.enter_context(host.entered())
        inside = ["nsenter", f"--mount=/proc/{host.pid}/ns/mnt"]
        furnish(host, inside, project)

        def start(name, arguments, answers, variables=None):
            given = os.environ | services.get(name, {}).get("environment", {}) | {"VKFARM_HOME": str(tmp_path / name)}
            service = Service(name, [*inside, *arguments], tmp_path / f"{name}.log", answers, given | (variables or {}))
            stack.callback(service.kill)
            service.launch()
            return service

        # What the Postgres image does on its first start.
        unprivileged = ["setpriv", "--reuid=nobody", "--clear-groups"]
        initdb = [programs / "initdb", "-D/run/data", "-Uvkfarm", "--pwfile=/run/password", "--no-sync", "-EUTF8"]
        host.run(*inside, *unprivileged, *initdb, "--auth=trust", "--locale=C")
        owner = f"postgresql://vkfarm:{services['postgres']['environment']['POSTGRES_PASSWORD']}@{HOST}/postgres"
        server, *options = services["postgres"]["command"]
        arguments = [*unprivileged, str(programs / server), "-D/run/data", "-k/run/data", *options]
        start("postgres", arguments, lambda: not servers.postgres_connection_error(owner)).wait_ready()
        with psycopg.connect(owner, autocommit=True) as connection:
            connection.execute("CREATE DATABASE vkfarm")
        start("redis", [os.environ["VKFARM_REDIS_SERVER"], *services["redis"]["command"][1:]], bool, {"LC_ALL": "C"})

        api = httpx.Client(base_url=f"https://{HOST}:8700", verify=trusting, timeout=60, trust_env=False)
        dashboard = httpx.Client(base_url=f"https://{HOST}:8501", verify=trusting, timeout=60, trust_env=False)
        for name, client in (("coordinator", api), ("dashboard", dashboard)):
            assert services[name]["command"] == unit_command(name)
            start(name, VKFARM + unit_command(name), lambda client=client: answers(client)).wait_ready()
        assert api.get("/api/devices").status_code == dashboard.get("/").status_code == 401
        password = services["dashboard"]["environment"]["VKFARM_DASHBOARD_PASSWORD"]
        assert dashboard.get("/", auth=("", password)).is_success
        api.headers["Authorization"] = f"Bearer {secret['VKFARM_TOKEN']}"

        added = subprocess.run(
            [*inside, *VKFARM, "worker", "add", "gpu"], env=os.environ | secret, capture_output=True, text=True
        )
        assert (added.returncode, len(added.stderr.splitlines())) == (0, 1), added.stderr
        join = added.stdout.split()[0].removeprefix("VKFARM_JOIN=")
        start(
            "worker", [*VKFARM, *unit_command("worker"), "--device", lavapipe_narrow.key], bool, {"VKFARM_JOIN": join}
        )
        history.commit(spin())
        api.post("/api/repos", json={"name": "r", "url": str(history.path)}).raise_for_status()
        api.post("/api/runs", json={"commit": "main"}).raise_for_status()
        assert [result["verdict"] for result in eventually(lambda: api.get("/api/runs/1").json()["results"])] == ["new"]

        reader = services["dashboard"]["environment"]["VKFARM_DATABASE_URL"]
        with psycopg.connect(reader, sslrootcert=folder / "tls/ca.pem") as connection:
            assert connection.execute("SELECT count(*) FROM results").fetchone() == (1,)
        assert "no encryption" in servers.postgres_connection_error(f"{owner}?sslmode=disable")
        join_token = JoinToken.decode(join)
        assert servers.redis_connection_error(join_token.redis.url.replace("rediss:", "redis:"))
        with pytest.raises(OperationalError, match="certificate verify failed"):  # Without the pinned authority.
            celery_app(join_token.redis.url).connection().ensure_connection(max_retries=0)


def furnish(host, inside, project):
    host.run(*inside, "mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
    root = Path(f"/proc/{host.pid}/root")
    for name in ("secrets", "data"):
        (root / "run" / name).mkdir()
    shutil.chown(root / "run/data", "nobody")
    for service in project["services"].values():
        for secret in service["secrets"]:
            shutil.copy(project["secrets"][secret["source"]]["file"], root / "run/secrets" / secret["source"])
        for config in service.get("configs", ()):
            (root / config["target"][1:]).write_text(project["configs"][config["source"]]["content"])
    postgres = project["services"]["postgres"]
    (root / "run/password").write_text(postgres["environment"]["POSTGRES_PASSWORD"])
    host.run(*inside, "sh", "-c", postgres["entrypoint"][2].partition("&&")[0].replace("-o postgres", "-o nobody"))


def answers(client):
    try:
        return bool(client.get("/healthz"))
    except httpx.TransportError:
        return False
