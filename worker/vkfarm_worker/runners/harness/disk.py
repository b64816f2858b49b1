"""Folders that a build has written. The system's tools cope with any depth, and follow no link."""

import subprocess
from pathlib import Path

from vkfarm.errors import UnavailableError


def size(folder: Path) -> int:
    counted = subprocess.run(["du", "-skx", "--", folder], capture_output=True, check=False).stdout.split()
    return int(counted[0]) * 1024 if counted else 0


def reclaim(folder: Path) -> None:
    """Undo any permissions that would hide part of it, or lend the worker's rights. Only once its build has ended."""
    subprocess.run(["chmod", "-R", "u+rwX,ug-s", "--", folder], capture_output=True, check=False)


def remove(folder: Path) -> None:
    if folder.exists():
        reclaim(folder)
        if subprocess.run(["rm", "-rf", "--", folder], capture_output=True, check=False).returncode:
            raise UnavailableError(f"cannot remove the old build {folder}")
