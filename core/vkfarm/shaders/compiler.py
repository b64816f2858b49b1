"""The compiler runs builds in parallel, and caches each by its sources, its options and its language's program."""

import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from vkfarm.errors import InputError, UnavailableError
from vkfarm.model import limits
from vkfarm.model.record import digest
from vkfarm.settings import Settings
from vkfarm.shaders.includes import Closure, copy_name
from vkfarm.shaders.languages import language_of
from vkfarm.shaders.languages.base import CompilerOutput, Language
from vkfarm.shaders.programs import BuildInterruptedError, BuildOverrunError, CompilerProgram
from vkfarm.util.files import write_atomically
from vkfarm.util.threads import CORES


class Compiler:
    """A compiler is a context manager for one thread. It uses the programs and the cache of the settings."""

    def __init__(self) -> None:
        self._cache = Settings.read().cache / "spirv"
        self._threads = ThreadPoolExecutor(min(CORES, 8), "compiler")
        self._programs: dict[str, CompilerProgram] = {}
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
        program = self._program(language_of(closure.first_copy))
        key = digest(repr((program.identity, closure.digest, options)).encode())
        if key not in self._started:
            if len(self._started) >= limits.BUILDS:
                raise InputError(f"the suite needs more than the limit of {limits.BUILDS} different builds")
            self._started[key] = self._threads.submit(self._cached, key, closure, options)
        return self._started[key]

    @cached_property
    def identity(self) -> str:
        """Return the versions of the programs that have been used, or else GLSL's."""
        programs = list(self._programs.values()) or [self._program(language_of(""))]
        return "; ".join(program.identity for program in programs)

    def _program(self, language: Language) -> CompilerProgram:
        return self._programs.setdefault(language.program, CompilerProgram(language.program, language.version_option))

    def _cached(self, key: str, closure: Closure, options: tuple[str, ...]) -> CompilerOutput:
        path = self._cache / key[:2] / f"{key}.json"
        with suppress(OSError, ValidationError):
            output = CompilerOutput.model_validate_json(path.read_bytes())
            self._finished.add(closure.digest)
            return output
        overruns = self._overruns.setdefault(closure.digest, [])
        if len(overruns) >= limits.OVERRUNS and closure.digest not in self._finished:
            return CompilerOutput(log=f"{closure.first_copy}: not built, since in its other builds {overruns[0]}")
        try:
            output = self._build(closure, options)
            self._finished.add(closure.digest)
        except BuildInterruptedError as error:
            if isinstance(error, BuildOverrunError):
                overruns.append(str(error))
            return CompilerOutput(log=f"{closure.first_copy}: {error}")
        except OSError as error:
            raise UnavailableError(f"cannot compile {closure.copies[0].label}: {error}") from None
        with suppress(OSError):  # A cache that cannot be written only costs time.
            _store(path, output)
        return output

    def _build(self, closure: Closure, options: tuple[str, ...]) -> CompilerOutput:
        language = language_of(closure.first_copy)
        with tempfile.TemporaryDirectory(prefix="vkfarm-build-") as name:
            for number, copy in enumerate(closure.copies):
                if copy.text is not None:
                    Path(name, copy_name(number, closure.suffix)).write_bytes(copy.text.encode())
            return language.build(self._program(language), Path(name), options)


def _store(path: Path, output: CompilerOutput) -> None:
    """Write a cache entry, so that other processes see all of it or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, output.model_dump_json())
