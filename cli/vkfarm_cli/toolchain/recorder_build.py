"""This module builds the Vulkan layer that records programs, from the C++ sources that ship with vkfarm."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import vkfarm_worker
from vkfarm.errors import UnavailableError
from vkfarm.model.record import digest
from vkfarm.util.threads import CORES

SOURCES = Path(vkfarm_worker.__path__[0]) / "recording" / "layer"

_COMPILING = ("-std=c++20", "-O1", "-fPIC", "-fvisibility=hidden")
# The layer carries its own C++ runtime, since the program's may be older. It stays loaded when the loader closes it,
# so that a program that makes several instances keeps one connection to the recorder.
_LINKING = ("-shared", "-s", "-static-libstdc++", "-static-libgcc", "-Wl,--exclude-libs,ALL,-z,nodelete")


def sources_digest() -> str:
    return digest(b"".join(path.read_bytes() for path in sorted(SOURCES.iterdir())))


def build(tools: Path, target: Path, log: Path) -> None:
    """Leave the library at `target`. `tools` holds the compiler and Vulkan's headers."""
    compiler, environment = tools / "bin/g++", {**os.environ, "TMPDIR": str(tools)}
    objects = {source: tools / f"{source.stem}.o" for source in sorted(SOURCES.glob("*.cpp"))}
    with log.open("wb") as output:

        def run(*arguments: str | Path) -> None:
            if subprocess.run([compiler, *arguments], env=environment, stderr=output, check=False).returncode:
                raise UnavailableError(f"the build failed; its log is {log}")

        def compile_one(source: Path) -> None:
            run(*_COMPILING, "-I", tools / "include", "-c", source, "-o", objects[source])

        with ThreadPoolExecutor(CORES) as threads:
            list(threads.map(compile_one, objects))
        run(*_LINKING, *objects.values(), "-o", target)
