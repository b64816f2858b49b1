"""This module builds kp, Kompute's Python module, which PyPI has only as source."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vkfarm.errors import UnavailableError

REQUIREMENT = "kp==0.9.0"

# Left to itself, the build clones three repositories.
OPTIONS = {
    "KOMPUTE_OPT_USE_BUILT_IN_VULKAN_HEADER": "OFF",
    "KOMPUTE_OPT_USE_BUILT_IN_FMT": "OFF",
    "KOMPUTE_OPT_USE_BUILT_IN_PYBIND11": "OFF",
    "KOMPUTE_OPT_INSTALL": "OFF",
    "KOMPUTE_OPT_DISABLE_VULKAN_VERSION_CHECK": "ON",
}

# kp's setup.py does not tell CMake which Python it runs under. The module carries its own C++ runtime, since NumPy
# has usually loaded the system's, which may be older than the compiler's.
# A unity build reads the huge vulkan.hpp once for each target, not for every file.
TOOLCHAIN = """\
set(PYTHON_EXECUTABLE [==[{python}]==] CACHE FILEPATH "")
set(CMAKE_MODULE_LINKER_FLAGS "-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL" CACHE STRING "")
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG" CACHE STRING "")
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF CACHE BOOL "")
set(CMAKE_UNITY_BUILD ON CACHE BOOL "")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0 CACHE STRING "")
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON CACHE BOOL "")
set(CMAKE_INSTALL_RPATH "$ORIGIN" CACHE STRING "")
"""


def check_python() -> None:
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise UnavailableError("this Python has no headers (on Debian and Ubuntu, install python3-dev)")


@contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder for the compiler, which cannot work from a path with spaces.

    A link leads to it, so that the next build can remove what an interrupted one left outside the cache.
    """
    link = Path(f"{folder}.scratch")
    if link.is_symlink():
        shutil.rmtree(link.readlink(), ignore_errors=True)
        link.unlink()
    folder.mkdir()
    with tempfile.TemporaryDirectory(prefix="vkfarm-kp-", dir=None if " " in str(folder) else folder) as path:
        link.symlink_to(path)
        yield Path(path)
    link.unlink()


def build(tools: Path, target: Path, log: Path, python: str = sys.executable) -> None:
    """Leave the module in `target`, with the libraries that it links to."""
    toolchain = tools / "kp.cmake"
    toolchain.write_text(TOOLCHAIN.format(python=python))
    environment = {
        **os.environ,
        **OPTIONS,
        "PATH": f"{tools / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        "CC": str(tools / "bin/gcc"),
        "CXX": str(tools / "bin/g++"),
        "CXXFLAGS": "-idirafter /usr/include",  # Debian's pyconfig.h includes a file from there.
        "CMAKE_PREFIX_PATH": str(tools),
        "CMAKE_TOOLCHAIN_FILE": str(toolchain),
        "TMPDIR": str(tools),
    }
    # pip's cache could answer with a build that links to other libraries. kp's own pin of NumPy 1 is needless.
    command = [
        python,
        "-m",
        "pip",
        "install",
        "-v",
        "--no-deps",
        "--no-cache-dir",
        "--use-pep517",
        "--target",
        str(target),
    ]
    with log.open("wb") as output:
        done = subprocess.run([*command, REQUIREMENT], env=environment, stdout=output, stderr=output, check=False)
        if done.returncode == 0:
            shutil.copy(tools / "lib/libfmt.so.10", target)
            shutil.copy(tools / "lib/libvulkan.so.1", target)
            done = subprocess.run([python, "-c", "import numpy, kp"], cwd=target, stderr=output, check=False)
    if done.returncode:
        raise UnavailableError(f"the build failed; its log is {log}")
