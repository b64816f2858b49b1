"""Restores the release's backup as an operator would, and serves it with today's commands."""

import gzip
import json
import os
import socket
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import psycopg
import redis

from tests.fixtures.farm import api, eventually, vkfarm

DATA = Path(__file__).parent / "data"
RUNS = json.loads((DATA / "runs.json").read_text())


def released(name):
    """Return the JSON of one of the release's compressed files."""
    return json.loads(gzip.decompress((DATA / name).read_bytes()))


@dataclass
class RestoredFarm:
    url: str
    token: str
    folder: Path
    variables: dict
    figures: dict = field(default_factory=dict)
    """What the farm gave before any test changed it."""

    def sql(self, query, *values):
        with psycopg.connect(self.variables["VKFARM_DATABASE_URL"]) as connection:
            cursor = connection.execute(query, values or None)
            return [row[0] for row in cursor] if cursor.description else None

    @contextmanager
    def service(self, *arguments, **variables):
        """Run a service, and yield a function that fails with its log if it has ended."""
        log = self.folder / f"{arguments[0]}.log"
        command = [sys.executable, "-m", "vkfarm_cli", *arguments]
        environment = os.environ | self.variables | variables
        with log.open("w") as output, subprocess.Popen(command, env=environment, stdout=output, stderr=output) as child:

            def alive():
                assert child.poll() is None, log.read_text()
                return True

            try:
                yield alive
            finally:
                child.terminate()


@contextmanager
def restored_farm(postgres_url, redis_url, folder):
    name = f"release_{uuid.uuid4().hex}"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    variables = {
        "VKFARM_HOME": str(folder / "home"),
        "VKFARM_DATABASE_URL": f"{postgres_url.rpartition('/')[0]}/{name}",
        "VKFARM_REDIS_URL": f"{redis_url.rpartition('/')[0]}/9",
        "VKFARM_TOKEN": uuid.uuid4().hex,
        "VKFARM_CREEP_HOURS": "0",
    }
    farm = RestoredFarm(f"http://127.0.0.1:{port}", variables["VKFARM_TOKEN"], folder, variables)
    with psycopg.connect(postgres_url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        try:
            outcome = vkfarm("restore", DATA / "farm.backup", **variables)
            assert outcome.status == 0, outcome
            _clone_repositories(farm)
            with farm.service("coordinator", "--port", str(port)) as alive:
                eventually(lambda: alive() and _healthy(farm))
                farm.figures = _figures(farm)
                yield farm
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")
            with redis.Redis.from_url(variables["VKFARM_REDIS_URL"]) as broker:
                broker.flushdb()


def _clone_repositories(farm):
    for bundle in DATA.glob("*.gitbundle"):
        clone = farm.folder / bundle.stem
        subprocess.run(["git", "clone", "--quiet", "--mirror", bundle, clone], check=True)
        farm.sql("UPDATE repos SET url = %s WHERE name = %s", str(clone), bundle.stem)


def _healthy(farm):
    with suppress(httpx.TransportError):
        return httpx.get(f"{farm.url}/healthz", trust_env=False).is_success


def _figures(farm):
    with api(farm) as client:

        def get(path):
            return client.get(path).raise_for_status().json()

        numbers = [str(number) for number in range(1, max(RUNS.values()) + 1)]
        exports = {number: client.get(f"/api/runs/{number}/file") for number in numbers}
        return {
            "runs": {number: get(f"/api/runs/{number}") for number in numbers},
            "exports": {number: answer.json()["content"] for number, answer in exports.items() if answer.is_success},
            "repos": {repo["name"]: repo | {"url": Path(repo["url"]).name} for repo in get("/api/repos")},
            "harnesses": get("/api/harnesses?repo=program")["file"],
            "acceptances": farm.sql("SELECT to_jsonb(a) - 'created_at' FROM acceptances a ORDER BY repo"),
            "regressions": farm.sql("SELECT to_jsonb(r) FROM regressions r ORDER BY result"),
        }
