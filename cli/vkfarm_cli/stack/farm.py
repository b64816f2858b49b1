"""A local farm runs the servers, the coordinator, a worker for each device and the dashboard."""

import os
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import httpx
from filelock import FileLock, Timeout

from vkfarm.errors import InputError, UnavailableError
from vkfarm.model.device import Device
from vkfarm_cli.remote.address import ADDRESS_FILE, LOCK_FILE, FarmAddress, local_address
from vkfarm_cli.stack import servers
from vkfarm_cli.stack.ports import LOOPBACK, free_port
from vkfarm_cli.stack.roles import provide_roles
from vkfarm_cli.stack.secret_files import persistent_secret, write_private
from vkfarm_cli.stack.service import Service, claim_log
from vkfarm_cli.toolchain.provision import provide
from vkfarm_worker.devices.discovery import select_devices

PORT = 8700
DASHBOARD_PORT = 8501
RESTARTS = 3
"""A service is restarted this many times in `RESTART_WINDOW` seconds before it is given up."""
RESTART_WINDOW = 600.0
_COORDINATOR_ONLY = ("VKFARM_TOKEN", "VKFARM_GITHUB_", "VKFARM_READER_PASSWORD")


@dataclass(frozen=True)
class LocalFarm:
    url: str
    token: str = field(repr=False)
    dashboard_url: str | None
    database_url: str = field(repr=False)
    redis_url: str = field(repr=False)
    devices: tuple[Device, ...]
    processes: dict[str, Service]
    """The keys are postgres, redis, coordinator, dashboard, and worker-KEY for each device."""

    def watch(self) -> None:
        """Restart any service that ends, until an interrupt. Raise when one keeps ending."""
        deaths: dict[str, list[float]] = defaultdict(list)
        while True:
            for name, service in self.processes.items():
                if service.running:
                    continue
                now = time.monotonic()
                deaths[name] = [*(then for then in deaths[name] if now - then < RESTART_WINDOW), now]
                if len(deaths[name]) > RESTARTS:
                    raise service.failure(f"ended {len(deaths[name])} times, so the farm stops")
                print(f"{name} ended; starting it again. Its log is {service.log}", file=sys.stderr, flush=True)
                service.launch()
            time.sleep(0.5)


@contextmanager
def local_farm(
    home: Path,
    port: int = PORT,
    dashboard_port: int = DASHBOARD_PORT,
    devices: Sequence[str] = (),
    dashboard: bool = True,
    environment: Mapping[str, str] | None = None,
    share: str | None = None,
) -> Iterator[LocalFarm]:
    """Run a farm whose data is under `home`. `environment` adds to the variables of vkfarm's own services.

    With `share`, workers on other machines reach Postgres and Redis under that name, over TLS.
    """
    home = home.absolute()
    with ExitStack() as stack:
        stack.enter_context(_signals_interrupt())
        stack.enter_context(lock_home(home))
        port, dashboard_port = _ports(port, dashboard_port if dashboard else 0)
        environment = {**(environment or {}), **({"VKFARM_PUBLIC_HOST": share} if share else {})}
        sharing = servers.Sharing.for_host(share, home / "tls") if share else None
        farm = _start_servers(stack, home, port, dashboard_port if dashboard else None, devices, environment, sharing)
        _start_services(stack, farm, home, environment)
        address = FarmAddress(url=farm.url, token=farm.token, dashboard_url=farm.dashboard_url)
        write_private(home / ADDRESS_FILE, address.model_dump_json())
        stack.callback((home / ADDRESS_FILE).unlink, missing_ok=True)
        yield farm


@contextmanager
def _signals_interrupt() -> Iterator[None]:
    """Make SIGTERM and SIGHUP act as Ctrl-C does, unless they are ignored, as under nohup."""
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield


@contextmanager
def lock_home(home: Path) -> Iterator[None]:
    """Hold the lock that keeps a second farm from using this home."""
    lock = FileLock(home / LOCK_FILE, mode=0o600)
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire(timeout=1)
    except Timeout:
        where = f", at {address.url}" if (address := local_address(home)) else ""
        raise InputError(f"A farm is already running on {home}{where}. Stop it, or set another VKFARM_HOME.") from None
    except OSError as error:
        raise InputError(f"Cannot keep the farm's data in {home}: {error.strerror}. Set VKFARM_HOME.") from None
    try:
        (home / ADDRESS_FILE).unlink(missing_ok=True)
        for log in home.glob("logs/*.log"):
            claim_log(log).close()  # The services of a killed farm may still be stopping.
        yield
    finally:
        lock.release()


def _ports(port: int, dashboard_port: int) -> tuple[int, int]:
    if port == dashboard_port != 0:
        raise InputError(f"--port and --dashboard-port are both {port}")
    while (first := free_port(port, "--port")) == (second := free_port(dashboard_port, "--dashboard-port")):
        pass
    return first, second


def _start_servers(
    stack: ExitStack,
    home: Path,
    port: int,
    dashboard_port: int | None,
    device_filters: Sequence[str],
    environment: Mapping[str, str],
    sharing: servers.Sharing | None,
) -> LocalFarm:
    variables = {**os.environ, **environment}
    urls = {"postgres": variables.get("VKFARM_DATABASE_URL", ""), "redis": variables.get("VKFARM_REDIS_URL", "")}
    if sharing and any(urls.values()):
        raise InputError("--share opens the farm's own servers: unset VKFARM_DATABASE_URL and VKFARM_REDIS_URL for it")
    if urls["postgres"] and (problem := servers.postgres_connection_error(urls["postgres"])):
        raise UnavailableError(f"VKFARM_DATABASE_URL: {problem}")
    if urls["redis"] and (problem := servers.redis_connection_error(urls["redis"])):
        raise UnavailableError(f"VKFARM_REDIS_URL: {problem}")
    provide("glslc", "vulkan", "lavapipe", "kp", *(name for name, url in urls.items() if not url))
    devices = tuple(select_devices(device_filters))
    processes = {}
    for name, start in (("postgres", servers.postgres_server), ("redis", servers.redis_server)):
        if not urls[name]:
            server = stack.enter_context(start(home / name, home / "logs" / f"{name}.log", sharing))
            urls[name], processes[name] = server.url, server.service
    return LocalFarm(
        url=f"http://{LOOPBACK}:{port}",
        token=variables.get("VKFARM_TOKEN", "").strip() or persistent_secret(home / "token"),
        dashboard_url=f"http://{LOOPBACK}:{dashboard_port}" if dashboard_port else None,
        database_url=urls["postgres"],
        redis_url=urls["redis"],
        devices=devices,
        processes=processes,
    )


def _start_services(stack: ExitStack, farm: LocalFarm, home: Path, environment: Mapping[str, str]) -> None:
    client = stack.enter_context(httpx.Client(timeout=5, trust_env=False))
    variables = {
        "VKFARM_DASHBOARD_URL": farm.dashboard_url or "",  # A setting may name a public address for links.
        **os.environ,
        **environment,
        "VKFARM_HOME": str(home),
        "VKFARM_DATABASE_URL": farm.database_url,
        "VKFARM_REDIS_URL": farm.redis_url,
        "VKFARM_URL": farm.url,
        "VKFARM_TOKEN": farm.token,
        "PYTHONUNBUFFERED": "1",
        **dict.fromkeys(("VKFARM_JOIN", "VKFARM_TLS_CERT", "VKFARM_TLS_KEY"), ""),  # They are about other farms.
    }
    roles = provide_roles(home, farm.database_url, farm.redis_url)
    services: list[Service] = []

    def launch(name: str, arguments: list[str], is_ready: Callable[[], bool], its_variables: Mapping[str, str]) -> None:
        command = [sys.executable, "-P", "-m", "vkfarm_cli", *arguments]
        farm.processes[name] = service = Service(name, command, home / "logs" / f"{name}.log", is_ready, its_variables)
        services.append(service)
        service.launch()

    def without(*withheld: str) -> dict[str, str]:
        return {key: value for key, value in variables.items() if not key.startswith((*_COORDINATOR_ONLY, *withheld))}

    stack.callback(_stop_together, services)
    healthy = partial(_ok, client, f"{farm.url}/healthz")
    launch("coordinator", ["coordinator", "--port", farm.url.rpartition(":")[2]], healthy, variables)
    if farm.dashboard_url:
        healthy = partial(_ok, client, f"{farm.dashboard_url}/_stcore/health")
        arguments = ["dashboard", "--port", farm.dashboard_url.rpartition(":")[2]]
        launch("dashboard", arguments, healthy, without() | roles.dashboard)
    for device in farm.devices:
        its_variables = without("VKFARM_DASHBOARD_PASSWORD") | roles.worker
        launch(
            f"worker-{device.key}",
            ["worker", "--device", device.key],
            partial(_connected, client, farm, device),
            its_variables,
        )
    for service in services:
        service.wait_ready()


def _stop_together(services: list[Service]) -> None:
    for service in services:
        service.ask_to_stop()
    for service in services:
        service.wait_ended()


def _ok(client: httpx.Client, url: str) -> bool:
    try:
        return client.get(url).is_success
    except httpx.TransportError:
        return False


def _connected(client: httpx.Client, farm: LocalFarm, device: Device) -> bool:
    try:
        response = client.get(f"{farm.url}/api/devices", headers={"Authorization": f"Bearer {farm.token}"})
    except httpx.TransportError:
        return False
    return response.is_success and any(entry["key"] == device.key and entry["connected"] for entry in response.json())
