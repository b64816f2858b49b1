"""This module finds or installs the programs that a command needs, and names them in the environment."""

import os
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from vkfarm.errors import InputError, UnavailableError
from vkfarm.settings import Settings
from vkfarm.shaders.programs import install_with
from vkfarm_cli.toolchain.programs import PROGRAMS, WINDOWS, Tool, failure_note, finished_mark

LINUX_ONLY = ("vulkan", "lavapipe", "kp", "recorder", "validation")
"""On Windows the GPU's driver brings the loader, and the others are done without."""
RETRY_AFTER = 3600
"""An optional program's failed download is not retried for this many seconds. kp waits for `vkfarm setup`."""
SYSTEM_SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
SYSTEM_DRIVERS = Path("/usr/share/vulkan/icd.d")


@dataclass(frozen=True)
class ProgramLocation:
    """This record says where a program is, if anywhere."""

    program: Tool
    source: Literal["setting", "cache", "system", "missing"]
    path: Path | None = None
    failure: str = ""
    """This text says why the last install failed."""


def provide(*names: str, retry: bool = False) -> None:
    """Install those of the named programs that are not there yet, all at once, and export their variables.

    A program that a command can do without (kp, lavapipe, or a loader where the system has one) does not raise when
    its install fails. The failure is said once and remembered; `retry` forgets it.
    """
    cache = Settings.read().cache
    wanted = [name for name in dict.fromkeys(names) if not (WINDOWS and name in LINUX_ONLY)]
    absent = [found.program for found in map(locate, wanted) if found.source in ("system", "missing")]
    _install([program for program in absent if retry or not _failed_lately(program, cache)], cache)
    export(*wanted)
    install_with(provide)  # The compilers of other languages than GLSL are fetched when a suite first needs them.


def export(*names: str) -> None:
    """Export the variables of those programs that are there, and install nothing."""
    for found in [locate(name) for name in names]:
        if found.path is not None:
            os.environ[found.program.variable] = str(found.path)
    if "lavapipe" in names:
        if named := os.environ.get("VKFARM_SWIFTSHADER"):
            if not Path(named).is_file():
                raise InputError(f"VKFARM_SWIFTSHADER names {named}, which does not exist")
        elif SYSTEM_SWIFTSHADER.is_file():
            os.environ["VKFARM_SWIFTSHADER"] = str(SYSTEM_SWIFTSHADER)


def locate(name: str) -> ProgramLocation:
    """Look a program up without changing anything. Raise if its setting names nothing usable."""
    program = PROGRAMS[name]
    named = os.environ.get(program.variable)
    if named and program.variable.startswith("VKFARM_"):
        return ProgramLocation(program, "setting", _named(program, named))
    folder = program.folder(Settings.read().cache)
    if finished_mark(folder).exists() and program.is_at(folder / program.entry):
        return ProgramLocation(program, "cache", folder / program.entry)
    note = failure_note(folder)
    failure = note.read_text(encoding="utf-8") if note.exists() else ""
    path = _on_system(program)
    return ProgramLocation(program, "system" if path else "missing", path, failure)


def _named(program: Tool, text: str) -> Path:
    path = Path(text).expanduser()
    if program.name in ("glslc", "slangc", "redis"):
        if command := shutil.which(path):
            return Path(command).absolute()
        problem = "is not a program that can be run" if path.exists() else "does not exist"
    elif program.is_at(path):
        return path.absolute()
    elif not path.exists():
        problem = "does not exist"
    else:
        problem = f"is not a folder with {program.contains.rstrip('*')} in it" if program.contains else "is not a file"
    raise InputError(
        f"{program.variable} names {text}, which {problem}. Correct it, or unset it to have it downloaded."
    )


def _on_system(program: Tool) -> Path | None:
    """Return the system's own loader or lavapipe, which stands in where the pinned one cannot be had."""
    if program.name == "lavapipe":
        drivers = (SYSTEM_DRIVERS / name for name in (f"lvp_icd.{platform.machine()}.json", "lvp_icd.json"))
        return next((path for path in drivers if path.is_file()), None)
    if program.name == "vulkan":
        folders = (f"/usr/lib/{platform.machine()}-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/lib")
        loaders = (Path(folder, "libvulkan.so.1") for folder in folders)
        return next((path for path in loaders if path.is_file()), None)
    return None


def _failed_lately(program: Tool, cache: Path) -> bool:
    note = failure_note(program.folder(cache))
    return note.exists() and (program.name == "kp" or time.time() - note.stat().st_mtime < RETRY_AFTER)


def _install(programs: Iterable[Tool], cache: Path) -> None:
    with ExitStack() as stack:
        running = []
        for program in programs:
            command = [
                sys.executable,
                "-P",
                "-m",
                "vkfarm_cli.toolchain.installer",
                program.name,
                program.folder(cache),
                cache.absolute(),
            ]
            process = subprocess.Popen(
                list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
            )
            stack.enter_context(process)
            stack.callback(_end, process)
            running.append((program, process))
        for program, process in sorted(running, key=lambda pair: pair[0].name == "kp"):
            cause = process.communicate()[0].strip()
            if process.returncode == 130:
                raise KeyboardInterrupt
            if process.returncode:
                _failed(program, cache, cause or f"the installer ended with status {process.returncode}")


def _end(process: subprocess.Popen[str]) -> None:
    if process.poll() is None:
        import psutil

        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        process.kill()


def _failed(program: Tool, cache: Path, cause: str) -> None:
    """Raise, or go on without the program and remember why."""
    problem = f"Could not install {program.title}: {cause.rstrip('.')}."
    if standin := _on_system(program):
        instead = f"Using {standin}."
    elif program.name in ("kp", "lavapipe", "recorder"):
        instead = "Using the vulkan engine." if program.name == "kp" else "Going on without it."
    else:
        raise UnavailableError(f"{problem} Try again, or name an installed one in {program.variable}.")
    print(f"{problem} {instead} `vkfarm setup` tries again.", file=sys.stderr)
    with suppress(OSError):  # A cache that cannot be written to may be the very cause.
        failure_note(program.folder(cache)).write_text(cause, encoding="utf-8")
