"""The farm's devices, workers and repositories are listed as plain text, a row to a line."""

from datetime import datetime
from typing import Any

from vkfarm.model.device import Pool
from vkfarm.util.text import printable


def print_devices(devices: list[dict[str, Any]]) -> None:
    rows = []
    for device in devices:
        pool = Pool(**device["pool"])
        need = "required" if device["required"] else "optional"
        state = device["state"] + (f": {device['fault'].splitlines()[0]}" if device["fault"] else "")
        rows.append([device["key"], device["host"], pool.label, pool.driver, f"{pool.key} {need}", state])
    _print_columns(["device", "host", "name", "driver", "pool", "state"], rows)


def print_workers(workers: list[dict[str, Any]]) -> None:
    rows = []
    for worker in workers:
        times = _local_time(worker["last_seen"]), _local_time(worker["expires_at"])
        rows.append([worker["name"], worker["state"], str(worker["devices"]), *times])
    _print_columns(["worker", "state", "devices", "last seen", "expires"], rows)


def print_repos(repos: list[dict[str, Any]]) -> None:
    for repo in repos:
        options = [f"--github {repo['github']}"] * bool(repo["github"]) + ["--poll"] * repo["poll"]
        options += [f"--trust {account}" for account in repo["trusted"]]
        print(repo["name"], repo["url"], repo["main_branch"], *options, sep="\t")


def _local_time(time: str | None) -> str:
    return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M}" if time else "never"


def _print_columns(header: list[str], rows: list[list[str]]) -> None:
    cells = [[" ".join(printable(cell).split()) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
