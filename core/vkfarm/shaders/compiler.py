"""The compiler runs glslc in parallel and within limits, and caches each build by its sources, options and glslc."""

import errno
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

from pydantic import ConfigDict, ValidationError

from vkfarm.errors import InputError, UnavailableError
from vkfarm.model import limits
from vkfarm.model.record import Record, digest
from vkfarm.settings import Settings
from vkfarm.shaders.includes import Closure, copy_name
from vkfarm.util.files import write_atomically
from vkfarm.util.units import in_units

_OPTIMISING = ("-O", "-Os")


class CompilerOutput(Record):
    """This is what glslc made of an include closure. Its texts name the closure's numbered copies."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    code: bytes = b""
    """The code is empty if the build failed."""
    named: bytes = b""
    """This is the build without optimisation, which keeps names and unused declarations."""
    dependencies: str = ""
    log: str = ""


class _Interrupted(Exception):
    """glslc did not finish. The machine may be the cause, so the failure is not cached."""


class _Overrun(_Interrupted):
    """glslc exceeded its limit of time or memory."""


class Compiler:
    """A compiler is a context manager for one thread. By default it uses the glslc and the cache of the settings."""

    def __init__(self, glslc: Path | None = None, cache: Path | None = None) -> None:
        settings = Settings.read()
        self._glslc = glslc or settings.glslc
        self._cache = (cache or settings.cache) / "spirv"
        self._threads = ThreadPoolExecutor(min(os.cpu_count() or 1, 8), "glslc")
        self._started: dict[str, Future[CompilerOutput]] = {}
        self._overruns: dict[str, list[str]] = {}
        """This lists the limits that a closure's builds have exceeded, by the closure's digest."""
        self._finished: set[str] = set()
        """These are the digests of the closures of which some build has finished."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)

    def start(self, closure: Closure, options: tuple[str, ...]) -> Future[CompilerOutput]:
        key = digest(repr((self.identity, closure.digest, options)).encode())
        if key not in self._started:
            if len(self._started) >= limits.BUILDS:
                raise InputError(f"the suite needs more than the limit of {limits.BUILDS} different builds")
            self._started[key] = self._threads.submit(self._cached, key, closure, options)
        return self._started[key]

    @cached_property
    def _program(self) -> Path:
        if self._glslc is None:
            raise UnavailableError("there is no glslc: run `vkfarm setup`, or name one in VKFARM_GLSLC")
        return self._glslc.absolute()

    @cached_property
    def identity(self) -> str:
        try:
            status = self._program.stat()
            return _version(self._program, status.st_size, status.st_mtime_ns)
        except (OSError, subprocess.SubprocessError) as error:
            raise UnavailableError(f"cannot run glslc at {self._program}: {error}") from None

    def _cached(self, key: str, closure: Closure, options: tuple[str, ...]) -> CompilerOutput:
        path = self._cache / key[:2] / f"{key}.json"
        with suppress(OSError, ValidationError):
            output = CompilerOutput.model_validate_json(path.read_bytes())
            self._finished.add(closure.digest)
            return output
        overruns = self._overruns.setdefault(closure.digest, [])
        if len(overruns) >= limits.OVERRUNS and closure.digest not in self._finished:
            return CompilerOutput(log=f"{copy_name(0)}: not built, since in its other builds {overruns[0]}")
        try:
            output = self._build(closure, options)
            self._finished.add(closure.digest)
        except _Interrupted as error:
            if isinstance(error, _Overrun):
                overruns.append(str(error))
            return CompilerOutput(log=f"{copy_name(0)}: {error}")
        except OSError as error:
            raise UnavailableError(f"cannot compile {closure.copies[0].label}: {error}") from None
        with suppress(OSError):  # A cache that cannot be written only costs time.
            _store(path, output)
        return output

    def _build(self, closure: Closure, options: tuple[str, ...]) -> CompilerOutput:
        with tempfile.TemporaryDirectory(prefix="vkfarm-glslc-") as name:
            folder = Path(name)
            for number, copy in enumerate(closure.copies):
                if copy.text is not None:
                    (folder / copy_name(number)).write_bytes(copy.text.encode())
            plain = tuple(option for option in options if option not in _OPTIMISING)
            with ThreadPoolExecutor(1) as executor:
                other = executor.submit(self._run, folder, "final", options) if plain != options else None
                named = self._run(folder, "named", plain)
                final = other.result() if other and named.code else named
            return final.model_copy(update={"named": named.code})

    def _run(self, folder: Path, stem: str, options: tuple[str, ...]) -> CompilerOutput:
        code, read = f"{stem}.spv", f"{stem}.d"
        command = [str(self._program), "-fshader-stage=compute", *options, "-MD", "-MF", read, "-o", code]
        with (folder / f"{stem}.log").open("w+b") as log:
            status = _wait([*command, copy_name(0)], folder, log.fileno())
            log.seek(0)
            text = log.read(4 * limits.LOG_CHARACTERS).decode(errors="replace")
        if status == 0:
            return CompilerOutput(code=(folder / code).read_bytes(), dependencies=(folder / read).read_text())
        if not shutil.disk_usage(folder).free:  # A full disk must not become the shader's verdict.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
        if (status == 1 and not text) or (status < 0 and "bad_alloc" in text):  # Its parser fails silently.
            raise _Overrun(f"glslc needs more than the limit of {in_units(limits.COMPILE_MEMORY)} of memory")
        if status != 1 or not re.search(r"\d+ errors? generated|: error: ", text):
            raise _Interrupted(f"glslc ended with status {status}\n{text}")
        return CompilerOutput(log=text)


def _wait(command: list[str], folder: Path, log: int) -> int:
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
        if sys.platform == "linux":
            import resource

            with suppress(OSError, ValueError):  # It has ended already, or has a lower limit.
                resource.prlimit(process.pid, resource.RLIMIT_CORE, (0, 0))
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4 * limits.SOURCE_BYTES,) * 2)
                resource.prlimit(process.pid, resource.RLIMIT_AS, (limits.COMPILE_MEMORY,) * 2)
                # The CPU limit holds even if this process dies first.
                resource.prlimit(process.pid, resource.RLIMIT_CPU, (int(limits.COMPILE_SECONDS) + 5,) * 2)
                Path(f"/proc/{process.pid}/oom_score_adj").write_text("1000")  # It is killed before the database.
        try:
            return process.wait(limits.COMPILE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            raise _Overrun(f"glslc did not finish within the limit of {limits.COMPILE_SECONDS:g} s") from None


@lru_cache
def _version(glslc: Path, size: int, _modified: int) -> str:
    answer = subprocess.run([glslc, "--version"], capture_output=True, check=True, timeout=60)
    return f"{' '.join(answer.stdout.decode(errors='replace').split())} ({size} bytes)"


def _store(path: Path, output: CompilerOutput) -> None:
    """Write a cache entry, so that other processes see all of it or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, output.model_dump_json())
