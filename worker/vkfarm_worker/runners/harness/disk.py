"""This module measures and removes builds' folders with the system's tools, which cope with any depth and link."""

import subprocess
from pathlib import Path

from vkfarm.errors import UnavailableError


def size(folder: Path) -> int:
    counted = subprocess.run(["du", "-skx", "--", folder], capture_output=True, check=False).stdout.split()
    return int(counted[0]) * 1024 if counted else 0


def reclaim(folder: Path) -> None:
    """Undo any permissions that would hide files or pass on the worker's rights. The build must have ended."""
    subprocess.run(["chmod", "-R", "u+rwX,ug-s", "--", folder], capture_output=True, check=False)


def remove(folder: Path) -> None:
    if folder.exists():
        reclaim(folder)
        if subprocess.run(["rm", "-rf", "--", folder], capture_output=True, check=False).returncode:
            raise UnavailableError(f"cannot remove the old build {folder}")
