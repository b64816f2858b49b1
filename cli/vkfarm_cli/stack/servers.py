"""Postgres and Redis each keep their data and password in one folder, and listen on loopback unless shared."""

import ipaddress
import os
import pwd
import shutil
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import quote

import psycopg
from redis import RedisError

from vkfarm.errors import InputError
from vkfarm.net.broker import redis_client
from vkfarm.settings import Settings
from vkfarm_cli.stack.certificates import Certificates, issue
from vkfarm_cli.stack.ports import LOOPBACK, persistent_port
from vkfarm_cli.stack.secret_files import persistent_secret, write_private
from vkfarm_cli.stack.service import Service, claim_log
from vkfarm_cli.toolchain.programs import is_root, open_to_all
from vkfarm_cli.toolchain.provision import provide

OWNER_ROLE = "vkfarm"
MAX_CONNECTIONS = 200
# From elsewhere, only workers' roles may sign in, and only over TLS.
_SHARED_RULES = f"""host all all 127.0.0.1/32 scram-sha-256
host all {OWNER_ROLE},postgres_reader all reject
hostssl all all all scram-sha-256
"""


@dataclass(frozen=True)
class Sharing:
    """The servers are opened to other machines on these addresses, with these certificates."""

    addresses: tuple[str, ...]
    files: Certificates

    @classmethod
    def for_host(cls, host: str, folder: Path) -> Self:
        """Listen on `host` if it is an address of this machine, and on every address if it is any other name."""
        files = issue(folder, [host, LOOPBACK])
        try:
            family = socket.AF_INET6 if ipaddress.ip_address(host).version == 6 else socket.AF_INET
            socket.create_server((host, 0), family=family).close()
        except (ValueError, OSError):
            return cls(("0.0.0.0",), files)
        return cls(tuple(dict.fromkeys((LOOPBACK, host))), files)


@dataclass(frozen=True)
class Server:
    url: str = field(repr=False)
    service: Service
    """The URL stays valid when this service is stopped, killed or started again."""


@contextmanager
def postgres_server(
    folder: Path, log: Path | None = None, sharing: Sharing | None = None, connections: int = MAX_CONNECTIONS
) -> Iterator[Server]:
    provide("postgres")
    programs = Path(Settings.read().required("postgres_bin"))
    folder, log = _prepare(folder, log or folder / "postgres.log")
    user = _postgres_user(programs)
    password, port = persistent_secret(folder / "password"), persistent_port(folder / "port")
    if not (folder / "data").exists():
        _create_cluster(programs, folder, password, log, user)
    options = {
        "listen_addresses": LOOPBACK,
        "port": port,
        "unix_socket_directories": "",
        "max_connections": connections,
    }
    url = postgres_url(folder)
    with _accessible_to(folder / "data", user) as (data, descriptors):
        if sharing:
            _share_postgres(folder / "data", sharing.files, user)
            options |= {"listen_addresses": ",".join(sharing.addresses), "ssl": "on", "hba_file": f"{data}/shared.conf"}
            url += f"?sslmode=verify-full&sslrootcert={quote(str(sharing.files.authority))}"
        command = [str(programs / "postgres"), "-D", data, *(f"--{name}={value}" for name, value in options.items())]
        with Service(
            "postgres",
            command,
            log,
            lambda: not postgres_connection_error(url),
            _postgres_environment(),
            stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave.
            grace=30.0,
            user=user,
            descriptors=descriptors,
        ) as service:
            yield Server(url, service)


def postgres_url(folder: Path) -> str:
    """Return the owner's URL for the server that runs on this folder."""
    port = int((folder / "port").read_text(encoding="ascii"))
    return f"postgresql://{OWNER_ROLE}:{persistent_secret(folder / 'password')}@{LOOPBACK}:{port}/postgres"


def _share_postgres(data: Path, files: Certificates, user: tuple[int, int] | None) -> None:
    """Copy the certificate and key into the data folder, since Postgres accepts only a key that it owns."""
    texts = {"server.crt": files.certificate.read_text(), "server.key": files.key.read_text()}
    for name, text in (texts | {"shared.conf": _SHARED_RULES}).items():
        write_private(data / name, text)
        if user:
            os.chown(data / name, *user)


@contextmanager
def redis_server(folder: Path, log: Path | None = None, sharing: Sharing | None = None) -> Iterator[Server]:
    provide("redis")
    folder, log = _prepare(folder, log or folder / "redis.log")
    password, port = persistent_secret(folder / "password"), persistent_port(folder / "port")
    lines = [
        f"bind {' '.join(sharing.addresses) if sharing else LOOPBACK}",
        f"port {0 if sharing else port}",
        f"requirepass {password}",
        "maxmemory-policy noeviction",
        'save ""',  # Nothing is kept on disk: the coordinator puts back messages and users.
    ]
    write_private(folder / "redis.conf", "\n".join(lines) + "\n")
    command = [Settings.read().required("redis_server"), str(folder / "redis.conf"), "--dir", str(folder)]
    url = f"redis://:{password}@{LOOPBACK}:{port}/0"
    if sharing:
        command += ["--tls-port", str(port), "--tls-auth-clients", "no"]
        command += ["--tls-cert-file", str(sharing.files.certificate), "--tls-key-file", str(sharing.files.key)]
        url = f"rediss{url.removeprefix('redis')}?ssl_ca_certs={quote(str(sharing.files.authority))}"
    with Service(
        "redis", command, log, lambda: not redis_connection_error(url), {**os.environ, "LC_ALL": "C"}
    ) as service:
        yield Server(url, service)


def postgres_connection_error(url: str) -> str | None:
    """Return why the server cannot be used, or None if it can."""
    try:
        psycopg.connect(url, connect_timeout=5).close()
    except psycopg.OperationalError as error:
        return str(error).splitlines()[0]
    except psycopg.ProgrammingError:  # Its text may quote the password.
        return "the URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
    return None


def redis_connection_error(url: str) -> str | None:
    """Return why the server cannot be used, or None if it can."""
    try:
        with redis_client(url) as client:
            client.ping()
    except RedisError as error:
        return str(error)
    except InputError:
        return "the URL is not of the form redis://:PASSWORD@HOST:PORT/0"
    return None


def _prepare(folder: Path, log: Path) -> tuple[Path, Path]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    claim_log(log).close()  # A server whose owner was killed may still hold the port.
    return folder.absolute(), log.absolute()


def _postgres_user(programs: Path) -> tuple[int, int] | None:
    """Return the user and group to run Postgres as, if this process is root, which Postgres refuses."""
    if not is_root():
        return None
    if not open_to_all(programs):
        raise InputError(f"VKFARM_POSTGRES_BIN: Postgres runs as the user nobody, who cannot enter {programs}")
    nobody = pwd.getpwnam("nobody")
    return nobody.pw_uid, nobody.pw_gid


def _postgres_environment() -> dict[str, str]:
    """Return an environment with none of the caller's PG* variables, locale or secrets."""
    return {"LC_ALL": "C", "TZ": "UTC"} | {
        name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ
    }


@contextmanager
def _accessible_to(folder: Path, user: tuple[int, int] | None) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield a path by which `user` reaches the folder, and the descriptors to pass on with it.

    An open descriptor leads straight to the folder, so the folders above it, such as /root, stay closed to that user.
    """
    if user is None:
        yield str(folder), ()
        return
    if folder.stat().st_uid != user[0]:
        for path in (*folder.rglob("*"), folder):
            os.chown(path, *user, follow_symlinks=False)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}", (descriptor,)
    finally:
        os.close(descriptor)


def _create_cluster(programs: Path, folder: Path, password: str, log: Path, user: tuple[int, int] | None) -> None:
    """Run initdb in a draft folder, so that an interrupted first start leaves nothing that looks like data."""
    draft = folder / "draft"
    if draft.exists():
        shutil.rmtree(draft)
    draft.mkdir(mode=0o700)
    write_private(draft / "password", password)
    with _accessible_to(draft, user) as (path, descriptors):
        command = [
            str(programs / "initdb"),
            f"--pgdata={path}/data",
            f"--username={OWNER_ROLE}",
            f"--pwfile={path}/password",
        ]
        command += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        initdb = Service(
            "initdb", command, log, lambda: True, _postgres_environment(), user=user, descriptors=descriptors
        )
        with initdb:
            if initdb.wait_ended():
                raise initdb.failure("failed")
    (draft / "data").rename(folder / "data")
    shutil.rmtree(draft)
