"""`vkfarm coordinator`, `vkfarm worker` and `vkfarm dashboard`: the farm's services, one at a time."""

import logging
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from datetime import datetime
from typing import Annotated
from urllib.parse import quote

import typer

from vkfarm.settings import Settings
from vkfarm_cli.commands import options
from vkfarm_cli.commands.fleet import call, print_table, seconds

app = typer.Typer()
worker_app = typer.Typer()
app.add_typer(worker_app, name="worker")

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]


@app.command()
def coordinator(host: Host = "127.0.0.1", port: Port = 8700) -> None:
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


@worker_app.callback(invoke_without_command=True)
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
    from vkfarm_cli.toolchain.provision import provide
    from vkfarm_worker.devices.discovery import select_devices
    from vkfarm_worker.runners.shader.parent.measurer import Measurer
    from vkfarm_worker.service import serve

    if ticket := os.environ.pop("VKFARM_JOIN", ""):
        os.environ.update(JoinToken.decode(ticket).variables(Settings.read().home / "authorities"))
    _start("database_url", "redis_url")
    provide("vulkan", "lavapipe", "kp")
    devices = select_devices(device or ())
    if len(devices) > 1:
        raise typer.Exit(_serve_each([each.key for each in devices]))
    with Measurer(devices[0]) as measurer:
        serve(devices[0], measurer.measure)


@worker_app.command("add")
def add_worker(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    expires: Annotated[
        str | None, typer.Option(metavar="AGE", help="For a guest: the credentials last this long, such as 12h or 7d.")
    ] = None,
) -> None:
    """Make credentials for a GPU machine, and print the command to run there.

    \b
    Example:
      vkfarm worker add radeon-box --expires 7d
    """
    lifetime = None if expires is None else seconds(expires, "--expires")
    invitation = call("POST", "/api/workers", {"name": name, "seconds": lifetime})
    typer.echo(f"Run this on {name}. It holds a password, and is shown only once.", err=True)
    print(invitation["command"])
    if invitation["warning"]:
        typer.echo(invitation["warning"], err=True)


@worker_app.command("revoke")
def revoke_worker(name: Annotated[str, typer.Argument(metavar="NAME")]) -> None:
    """Cut a worker off at once. Its results stay.

    \b
    Example:
      vkfarm worker revoke radeon-box
    """
    call("DELETE", f"/api/workers/{quote(name, safe='')}")
    print(f"Revoked {name}.")


@worker_app.command("list")
def list_workers() -> None:
    """List the workers' credentials.

    \b
    Example:
      vkfarm worker list
    """

    def when(time: str | None) -> str:
        return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M}" if time else "never"

    rows = [
        [each["name"], each["state"], str(each["devices"]), when(each["last_seen"]), when(each["expires_at"])]
        for each in call("GET", "/api/workers")
    ]
    print_table(["worker", "state", "devices", "last seen", "expires"], rows)


def _serve_each(keys: list[str]) -> int:
    """When one of the workers ends, so do the others, and whatever started this command can start it again."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        for key in keys:
            process = stack.enter_context(
                subprocess.Popen([sys.executable, "-P", "-m", "vkfarm_cli", "worker", "--device", key])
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
