"""The operator's commands, for runs, devices, pools and the farm's data."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from vkfarm.errors import InputError

app = typer.Typer()
device_app = typer.Typer(no_args_is_help=True, help="List, drain and resume the farm's devices.")
pool_app = typer.Typer(no_args_is_help=True, help="Say which pools a run must hear from.")
app.add_typer(device_app, name="device")
app.add_typer(pool_app, name="pool")

Run = Annotated[int, typer.Argument(metavar="RUN", min=1)]
Device = Annotated[str, typer.Argument(metavar="DEVICE", help="A key, host or worker, or text from devices' names.")]
Pool = Annotated[str, typer.Argument(metavar="POOL", help="A key, or text from one pool's vendor, name or driver.")]
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def seconds(text: str, option: str) -> float:
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip())):
        raise InputError(f"{option} takes a number and one of s, m, h, d and w, such as 12h or 90d, not {text!r}")
    return float(found[1]) * _UNITS[found[2]]


def call(method: str, path: str, body: Any = None) -> Any:
    from vkfarm_cli.remote.client import Client

    return Client.find().call(method, path, body)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    from vkfarm.util.text import printable

    cells = [[" ".join(printable(cell).split()) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


@app.command()
def cancel(run: Run) -> None:
    """Stop what is left of a run. The results that it has are kept.

    \b
    Example:
      vkfarm cancel 7
    """
    call("POST", f"/api/runs/{run}/cancel")
    print(f"Run {run} is cancelled. `vkfarm retry {run}` takes it up again.")


@app.command()
def retry(run: Run) -> None:
    """Take up a run that was cancelled, refused, or given up by a pool.

    \b
    Example:
      vkfarm retry 7
    """
    call("POST", f"/api/runs/{run}/retry")
    print(f"Run {run} is queued again. Follow it with `vkfarm show {run} --wait`.")


@app.command()
def hurry(run: Run) -> None:
    """Move a run ahead of main-branch and background work.

    \b
    Example:
      vkfarm hurry 7
    """
    call("POST", f"/api/runs/{run}/hurry")
    print(f"Run {run} now has the priority of a pull request.")


@app.command()
def prune(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Of runs older than this, such as 90d.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
) -> None:
    """Delete old raw samples. Verdicts, times and intervals stay.

    \b
    Example:
      vkfarm prune --older-than 180d --dry-run
    """
    count = call("POST", "/api/prune", {"seconds": seconds(older_than, "--older-than"), "dry_run": dry_run})["set_ups"]
    print(f"{'Would delete' if dry_run else 'Deleted'} the raw samples of {count:,} set-ups.")


@app.command()
def backup(file: Annotated[Path, typer.Argument(metavar="FILE", dir_okay=False)]) -> None:
    """Copy the farm's database to a file, whether the farm is running or not.

    \b
    Example:
      vkfarm backup farm.dump
    """
    from vkfarm_cli.stack.backups import back_up

    if not file.parent.is_dir():
        raise InputError(f"there is no folder {file.parent}")
    back_up(file)
    print(f"Wrote {file}.")


@app.command()
def restore(file: Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False)]) -> None:
    """Load a backup into a new VKFARM_HOME, or the empty database of VKFARM_DATABASE_URL.

    \b
    Example:
      VKFARM_HOME=~/new-farm vkfarm restore farm.dump
    """
    from vkfarm_cli.stack import backups

    backups.restore(file)
    print(f"Restored {file}. Start the farm to use it.")


@app.command()
def secrets(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", file_okay=False)],
    host: Annotated[str, typer.Option(metavar="NAME", help="The name or address by which others reach the farm.")],
) -> None:
    """Make the passwords and certificates for Compose or systemd.

    \b
    Example:
      vkfarm secrets deploy --host farm.example.com
    """
    from vkfarm_cli.stack.deployment import write_secrets

    write_secrets(folder, host)
    print(f"Wrote {folder / '.env'} and {folder / 'tls'}.")


@device_app.command("list")
def list_devices() -> None:
    """List the devices, with their pools and states.

    \b
    Example:
      vkfarm device list
    """
    _print_devices(call("GET", "/api/devices"))


@device_app.command()
def drain(device: Device) -> None:
    """Let devices finish their jobs and take no more, until they are resumed.

    \b
    Example:
      vkfarm device drain radeon-box
    """
    _print_devices(call("PATCH", "/api/devices", {"device": device, "action": "drain"}))


@device_app.command()
def resume(device: Device) -> None:
    """Put drained or out-of-service devices back to work.

    \b
    Example:
      vkfarm device resume radeon-box
    """
    _print_devices(call("PATCH", "/api/devices", {"device": device, "action": "resume"}))


@pool_app.command()
def require(pool: Pool) -> None:
    """A run is incomplete until this pool has answered.

    \b
    Example:
      vkfarm pool require 'RX 470'
    """
    _print_devices(call("PATCH", "/api/pools", {"pool": pool, "action": "require"}))


@pool_app.command()
def optional(pool: Pool) -> None:
    """A run can pass without this pool, which the headline still names.

    \b
    Example:
      vkfarm pool optional 'RX 470'
    """
    _print_devices(call("PATCH", "/api/pools", {"pool": pool, "action": "optional"}))


@pool_app.command()
def retire(pool: Pool) -> None:
    """Give this pool no more jobs. Its results stay.

    \b
    Example:
      vkfarm pool retire 'RX 470'
    """
    _print_devices(call("PATCH", "/api/pools", {"pool": pool, "action": "retire"}))


def _print_devices(devices: list[dict[str, Any]]) -> None:
    from vkfarm.model import device

    rows = []
    for each in devices:
        pool = device.Pool(**each["pool"])
        need = "required" if each["required"] else "optional"
        state = each["state"] + (f": {each['fault'].splitlines()[0]}" if each["fault"] else "")
        rows.append([each["key"], each["host"], pool.label, pool.driver, f"{pool.key} {need}", state])
    print_table(["device", "host", "name", "driver", "pool", "state"], rows)
