"""This module lists the programs that vkfarm can download, and says where each one is kept."""

import os
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from vkfarm.model.record import digest
from vkfarm_cli.toolchain import recorder_build

WINDOWS = sys.platform == "win32"
SYSTEM_CACHE = Path("/var/cache/vkfarm")


@dataclass(frozen=True)
class Tool:
    name: str
    title: str
    variable: str
    packages: tuple[str, ...]
    """These packages are the program itself, or the tools that build it."""
    entry: str
    """The variable names this path, which is relative to the program's folder."""
    contains: str = ""
    """Where the variable names a folder, a file in it must match this pattern."""
    registry: Literal["conda-forge", "pypi"] = "conda-forge"
    """The packages come from here. Slang's makers publish slangc inside a wheel."""
    built_for: Callable[[], str] = str
    """A program that is built here is built again when this text changes."""

    def folder(self, cache: Path) -> Path:
        """Return the program's folder. It is named after the pins, so that new pins never meet old files."""
        version = digest(f"{self.packages} {sysconfig.get_platform()} {self.built_for()}".encode())[:8]
        if self.name == "postgres" and is_root() and not open_to_all(cache):
            cache = SYSTEM_CACHE  # Postgres refuses root, and another user cannot enter root's home.
        return cache.absolute() / "programs" / f"{self.name}-{version}"

    def is_at(self, path: Path) -> bool:
        return any(path.glob(self.contains)) if self.contains else path.is_file()


PROGRAMS = {
    program.name: program
    for program in (
        Tool(
            "glslc", "glslc", "VKFARM_GLSLC", ("shaderc=2026.3",), "Library/bin/glslc.exe" if WINDOWS else "bin/glslc"
        ),
        Tool(
            "slangc",
            "slangc",
            "VKFARM_SLANGC",
            ("slangtorch==1.3.22",),
            f"slangtorch/bin/slangc{'.exe' * WINDOWS}",
            registry="pypi",
        ),
        Tool(
            "vulkan", "the Vulkan loader", "VKFARM_VULKAN_LOADER", ("libvulkan-loader=1.4.357",), "lib/libvulkan.so.1"
        ),
        Tool(
            "lavapipe",
            "lavapipe",
            "VKFARM_LAVAPIPE",
            ("mesa-lavapipe=26.2.3",),
            f"share/vulkan/icd.d/lvp_icd.{sysconfig.get_platform().rpartition('-')[2]}.json",
        ),
        Tool(
            "kp",
            "kp",
            "VKFARM_KP",
            ("gxx=13", "cmake=4", "make=4", "fmt=10", "pybind11=2.13", "libvulkan-headers=1.3", "libvulkan-loader=1.3"),
            "module",
            contains="kp*",
            built_for=lambda: sysconfig.get_config_var("SOABI"),
        ),
        Tool(
            "recorder",
            "the recording layer",
            "VKFARM_RECORDER",
            ("gxx=13", "libvulkan-headers=1.4.341"),
            "libvkfarm_recorder.so",
            built_for=recorder_build.sources_digest,
        ),
        Tool("postgres", "Postgres", "VKFARM_POSTGRES_BIN", ("postgresql=18.6",), "bin", contains="initdb"),
        Tool("redis", "Redis", "VKFARM_REDIS_SERVER", ("redis-server=8.8.0",), "bin/redis-server"),
        Tool(
            "validation",
            "the validation layer",
            "VK_ADD_LAYER_PATH",
            ("vulkan-validation-layers=1.4.313",),
            "share/vulkan/explicit_layer.d",
            contains="*.json",
        ),
    )
}


def finished_mark(folder: Path) -> Path:
    """Return the file that is written last, so that a folder without it is an interrupted install."""
    return folder / ".finished"


def failure_note(folder: Path) -> Path:
    """Return the file that holds the cause of the last failed install."""
    return Path(f"{folder}.failed")


def is_root() -> bool:
    return not WINDOWS and os.geteuid() == 0


def open_to_all(path: Path) -> bool:
    """Return whether any user may enter every existing folder on the way to `path`."""
    path = path.resolve()
    return all(folder.stat().st_mode & 0o001 for folder in (path, *path.parents) if folder.exists())
