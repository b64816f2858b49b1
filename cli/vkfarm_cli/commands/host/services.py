"""`vkfarm coordinator`, `vkfarm worker` and `vkfarm dashboard` run one service each."""

import logging
import os
from typing import Annotated

import typer

from vkfarm.model.run import ExitStatus
from vkfarm.settings import Settings
from vkfarm_cli.commands import options
from vkfarm_cli.commands.admin import workers

app = typer.Typer()
app.add_typer(workers.app, name="worker")

HostOption = Annotated[str, typer.Option(help="The address to listen on.")]
PortOption = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]


@app.command()
def coordinator(host: HostOption = "127.0.0.1", port: PortOption = 8700) -> None:
    """Serve the HTTP API, and plan and queue runs.

    \b
    Example:
      VKFARM_DATABASE_URL=postgresql://... VKFARM_REDIS_URL=redis://... VKFARM_TOKEN=... vkfarm coordinator
    """
    from vkfarm_cli.toolchain.provision import provide
    from vkfarm_coordinator.service import serve

    _start("database_url", "redis_url", "token")
    provide("glslc")
    serve(host, port)


@workers.app.callback(invoke_without_command=True)
def worker(context: typer.Context, device: options.Devices = None) -> None:
    """Take jobs for this machine's GPUs, with one process for each.

    \b
    Examples:
      VKFARM_JOIN=... vkfarm worker       (as `vkfarm worker add NAME` prints it)
      VKFARM_DATABASE_URL=postgresql://... VKFARM_REDIS_URL=redis://... vkfarm worker --device nvidia
    """
    if context.invoked_subcommand:
        return
    from vkfarm.net.join_token import JoinToken
    from vkfarm_cli.stack.workers import run_workers
    from vkfarm_cli.toolchain.provision import provide
    from vkfarm_worker.devices.discovery import select_devices
    from vkfarm_worker.runners.harness.settings import HarnessSettings
    from vkfarm_worker.runners.registry import Runners
    from vkfarm_worker.runners.shader.preloading import preload_children
    from vkfarm_worker.service import serve

    if token := os.environ.pop("VKFARM_JOIN", ""):
        os.environ.update(JoinToken.decode(token).variables(Settings.read().home / "authorities"))
    _start("database_url", "redis_url")
    provide("vulkan", "lavapipe", "kp", *(["recorder"] if HarnessSettings.read().allow_harnesses else []))
    devices = select_devices(device or ())
    if len(devices) > 1:
        ended_cleanly = run_workers([found.key for found in devices])
        raise typer.Exit(ExitStatus.PASSED if ended_cleanly else ExitStatus.INCOMPLETE)
    preload_children()
    with Runners(devices[0]) as runners:
        serve(devices[0], runners)


@app.command()
def dashboard(host: HostOption = "127.0.0.1", port: PortOption = 8501) -> None:
    """Serve the dashboard.

    \b
    Example:
      VKFARM_DATABASE_URL=postgresql://... vkfarm dashboard
    """
    from vkfarm_dashboard.server import serve

    _start("database_url")
    serve(host, port)


def _start(*required: str) -> None:
    """Check that the service has its settings, and turn on logging."""
    settings = Settings.read()
    for name in required:
        settings.required(name)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    for package in ("vkfarm", "vkfarm_coordinator", "vkfarm_worker"):
        logging.getLogger(package).setLevel(logging.INFO)
    # It would repeat, for every connection, the outage that the periodic tasks report once.
    logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
