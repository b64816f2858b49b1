"""A compiler's program is found here, and run within limits of time, memory and output."""

import errno
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from vkfarm.errors import UnavailableError
from vkfarm.model import limits
from vkfarm.settings import Settings
from vkfarm.util.units import in_units

_installers: list[Callable[[str], None]] = []


class BuildInterruptedError(Exception):
    """A compiler did not finish. The machine may be the cause, so the failure is not cached."""


class BuildOverrunError(BuildInterruptedError):
    """A compiler exceeded its limit of time or memory."""


def install_with(installer: Callable[[str], None]) -> None:
    """Name the function that fetches a missing compiler by its name, and exports its setting."""
    _installers[:] = [installer]


@dataclass(frozen=True)
class CompilerProgram:
    name: str
    """The program's setting has this name too."""
    version_option: str

    @cached_property
    def path(self) -> Path:
        if _installers and getattr(Settings.read(), self.name) is None:
            _installers[0](self.name)
        path: Path | None = getattr(Settings.read(), self.name)
        if path is None:
            raise UnavailableError(
                f"there is no {self.name}: run `vkfarm setup {self.name}`, or name one in VKFARM_{self.name.upper()}"
            )
        return path.absolute()

    @cached_property
    def identity(self) -> str:
        try:
            status = self.path.stat()
            return _version(self.path, self.version_option, status.st_size, status.st_mtime_ns)
        except (OSError, subprocess.SubprocessError) as error:
            raise UnavailableError(f"cannot run {self.name} at {self.path}: {error}") from None

    def run(self, arguments: list[str], log: Path, most: int = 4 * limits.LOG_CHARACTERS) -> tuple[int, str]:
        """Run the program in the log's folder. Return its status, and at most `most` bytes of what it printed."""
        with log.open("w+b") as output:
            status = self._wait(arguments, log.parent, output.fileno())
            output.seek(0)
            text = output.read(most).decode(errors="replace")
        if status and not shutil.disk_usage(log.parent).free:  # A full disk must not become the shader's verdict.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(log.parent))
        if (status == 1 and not text) or (status and "bad_alloc" in text):  # glslc's parser fails silently.
            raise BuildOverrunError(
                f"{self.name} needs more than the limit of {in_units(limits.COMPILE_MEMORY)} of memory"
            )
        return status, text

    def _wait(self, arguments: list[str], folder: Path, log: int) -> int:
        command = [str(self.path), *arguments]
        with subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
            _limit(process.pid)
            waiter = threading.Thread(target=process.wait, daemon=True)  # With a timeout, `wait` polls every 50 ms.
            waiter.start()
            waiter.join(limits.COMPILE_SECONDS)
            if waiter.is_alive():
                process.kill()
                raise BuildOverrunError(f"{self.name} did not finish within the limit of {limits.COMPILE_SECONDS:g} s")
            return process.returncode


def _limit(pid: int) -> None:
    if sys.platform == "linux":
        import resource

        with suppress(OSError, ValueError):  # It has ended already, or has a lower limit.
            resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (4 * limits.SOURCE_BYTES,) * 2)
            resource.prlimit(pid, resource.RLIMIT_AS, (limits.COMPILE_MEMORY,) * 2)
            # The CPU limit holds even if this process dies first.
            resource.prlimit(pid, resource.RLIMIT_CPU, (int(limits.COMPILE_SECONDS) + 5,) * 2)
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")  # It is killed before the database.


@lru_cache
def _version(program: Path, option: str, size: int, _modified: int) -> str:
    answer = subprocess.run([program, option], capture_output=True, check=True, timeout=60)
    return f"{' '.join((answer.stdout or answer.stderr).decode(errors='replace').split())} ({size} bytes)"
