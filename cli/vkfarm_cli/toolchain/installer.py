"""This module installs one program: `python -m vkfarm_cli.toolchain.installer NAME FOLDER CACHE`.

It is a process of its own so that several can run at once, and so that Ctrl-C can end a download.
Progress goes to standard error, and the cause of a failure to standard output.
"""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import rattler
from filelock import FileLock, Timeout

from vkfarm.errors import UnavailableError
from vkfarm.settings import Variables
from vkfarm_cli.toolchain import kompute_build, recorder_build
from vkfarm_cli.toolchain.programs import PROGRAMS, Tool, failure_note, finished_mark


class PackageChannel(Variables):
    conda_channel: str = "conda-forge"
    """This setting names a mirror of conda-forge, as a URL or a folder."""


def install(program: Tool, folder: Path, cache: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{folder}.lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        _say(f"Waiting for another process to install {program.title}")
        lock.acquire()
    with lock:
        if finished_mark(folder).exists() and program.is_at(folder / program.entry):
            return
        if folder.exists():
            shutil.rmtree(folder)
        if program.name == "kp":
            _build_kp(program, folder, cache)
        elif program.registry == "pypi":
            _unpack_wheels(program, folder)
        elif program.name == "recorder":
            _build_recorder(program, folder, cache)
        else:
            asyncio.run(download(program, folder, cache, cache / "packages"))
        if program.name == "validation":
            _point_at_library(folder / program.entry / "VkLayer_khronos_validation.json", folder / "lib")
        if not program.is_at(folder / program.entry):
            raise FileNotFoundError(f"{program.entry} is not in {folder}")
        finished_mark(folder).touch()
        failure_note(folder).unlink(missing_ok=True)
        _say(f"Installed {program.title}")


async def download(program: Tool, prefix: Path, cache: Path, packages: Path) -> None:
    # A folder for each program, since rattler locks it and the installers would take turns.
    records = await rattler.solve(
        [PackageChannel.read().conda_channel],
        program.packages,
        gateway=rattler.Gateway(cache_dir=cache / "repodata" / program.name),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    what = f"the tools that build {program.title}" if program.built_for() else program.title
    _say(f"Downloading {what} (up to {sum(record.size or 0 for record in records) >> 20} MiB)")
    # rattler takes turns at this folder anyway, but never removes what an interrupted download half unpacked.
    with FileLock(f"{packages}.lock"):
        for unfinished in packages.glob(".*/"):
            shutil.rmtree(unfinished)
        await rattler.install(records, prefix, cache_dir=packages, show_progress=False)


def _unpack_wheels(program: Tool, folder: Path) -> None:
    """Unpack the wheels without their Python dependencies, from the index that pip is set up to use."""
    _say(f"Downloading {program.title}")
    options = ["--quiet", "--no-deps", "--no-compile", "--only-binary", ":all:", "--target", str(folder)]
    command = [sys.executable, "-P", "-m", "pip", "install", *options, *program.packages]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        raise UnavailableError(answer.stderr.strip().rpartition("\n")[2])
    (folder / program.entry).chmod(0o755)


def _build_kp(program: Tool, folder: Path, cache: Path) -> None:
    """Build kp, and then delete the compiler, which takes over a gigabyte and is needed only once."""
    kompute_build.check_python()
    with kompute_build.scratch(folder) as scratch:
        asyncio.run(download(program, scratch / "tools", cache, scratch / "packages"))
        _say("Building kp (about a minute, once)")
        kompute_build.build(scratch / "tools", folder / program.entry, Path(f"{folder}.log"))


def _build_recorder(program: Tool, folder: Path, cache: Path) -> None:
    with kompute_build.scratch(folder) as scratch:
        asyncio.run(download(program, scratch / "tools", cache, scratch / "packages"))
        _say("Building the recording layer (some seconds, once)")
        recorder_build.build(scratch / "tools", folder / program.entry, Path(f"{folder}.log"))


def _point_at_library(manifest: Path, libraries: Path) -> None:
    """Write the library's full path into the manifest, since its bare name would need LD_LIBRARY_PATH."""
    content = json.loads(manifest.read_bytes())
    content["layer"]["library_path"] = str(libraries / content["layer"]["library_path"])
    manifest.unlink()  # It is a hard link into the package cache.
    manifest.write_text(json.dumps(content), encoding="utf-8")


def _cause(error: Exception) -> str:
    """Return the two ends of rattler's long chain of causes."""
    first, *rest = " ".join(str(error).split()).split(" Caused by: ")
    return ": ".join([first, *rest[-1:]])


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> None:
    name, folder, cache = sys.argv[1:]
    os.umask(0o022)  # Postgres may run as another user.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = 0
    try:
        install(PROGRAMS[name], Path(folder), Path(cache))
    except KeyboardInterrupt:
        status = 130
    except Exception as error:  # rattler's errors share no narrower class
        print(_cause(error), flush=True)
        status = 1
    os._exit(status)  # rattler's threads may still be at work, and must not meet a half-closed interpreter.


if __name__ == "__main__":
    main()
