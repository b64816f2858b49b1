"""`vkfarm coordinator`, `vkfarm worker` and `vkfarm dashboard`: the farm's services, one at a time."""

import logging
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from typing import Annotated

import typer

from vkfarm.settings import Settings
from vkfarm_cli import options

app = typer.Typer()

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]


@app.command()
def coordinator(host: Host = "127.0.0.1", port: Port = 8700) -> None:
    """Serve the HTTP API, and plan and queue runs.

    \b
    Example:
      VKFARM_DATABASE_URL=postgresql://... VKFARM_REDIS_URL=redis://... VKFARM_TOKEN=... vkfarm coordinator
    """
    from vkfarm_cli.toolchain import provide
    from vkfarm_coordinator.service import serve

    _start("database_url", "redis_url", "token")
    provide("glslc")
    serve(host, port)


@app.command()
def worker(device: options.Devices = None) -> None:
    """Take jobs for this machine's GPUs, with one process for each.

    \b
    Example:
      VKFARM_DATABASE_URL=postgresql://... VKFARM_REDIS_URL=redis://... vkfarm worker --device nvidia
    """
    from vkfarm_cli.toolchain import provide
    from vkfarm_worker.discovery import select_devices
    from vkfarm_worker.measuring import Measurer
    from vkfarm_worker.service import serve

    _start("database_url", "redis_url")
    provide("vulkan", "lavapipe", "kp")
    devices = select_devices(device or ())
    if len(devices) > 1:
        raise typer.Exit(_serve_each([each.key for each in devices]))
    with Measurer(devices[0]) as measurer:
        serve(devices[0], measurer.measure)


def _serve_each(keys: list[str]) -> int:
    """When one of the workers ends, so do the others, and whatever started this command can start it again."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        for key in keys:
            process = stack.enter_context(
                subprocess.Popen([sys.executable, "-m", "vkfarm_cli", "worker", "--device", key])
            )
            stack.callback(process.terminate)
        try:
            return 0 if os.wait()[1] == 0 else 3
        except KeyboardInterrupt:
            return 0


@app.command()
def dashboard(host: Host = "127.0.0.1", port: Port = 8501) -> None:
    """Serve the dashboard.

    \b
    Example:
      VKFARM_DATABASE_URL=postgresql://... vkfarm dashboard
    """
    from vkfarm_dashboard.server import serve

    _start("database_url")
    serve(host, port)


def _start(*required: str) -> None:
    settings = Settings.read()
    for name in required:
        settings.required(name)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    for package in ("vkfarm", "vkfarm_coordinator", "vkfarm_worker"):
        logging.getLogger(package).setLevel(logging.INFO)
    # It would repeat, for every connection, the outage that the duties report once.
    logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
