"""The SPIR-V modules of one tree are compiled or loaded here, with all that planning asks of them."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache

from vkfarm.errors import BenchmarkError
from vkfarm.git.tree import Tree
from vkfarm.model import limits
from vkfarm.model.record import digest
from vkfarm.shaders.compiler import Compiler
from vkfarm.shaders.includes import Closure, required_file
from vkfarm.shaders.languages import language_of
from vkfarm.shaders.languages.base import BuildSettings, CompilerOutput
from vkfarm.spirv.binary import BuiltIn, Declarations, Decoration, Storage, without_names
from vkfarm.spirv.capabilities import needs
from vkfarm.spirv.reflect import reflect, slot
from vkfarm.spirv.specialisation import Footprint, footprint
from vkfarm.util.units import KIB

_LARGEST_CACHED = 256 * KIB


@dataclass(frozen=True)
class Build:
    """A build says how to get one module. Its paths start at the tree's root."""

    path: str
    ready_made: bool = False
    folders: tuple[str, ...] = ()
    settings: BuildSettings = field(default_factory=BuildSettings)


@contextmanager
def _readable(label: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else "its declarations are malformed"
        raise BenchmarkError(f"{label}: cannot use this module: {cause}") from None


class Module:
    def __init__(self, label: str, code: bytes, named: bytes | None = None, entry: str | None = None) -> None:
        """Read a module. `named` is its build without optimisation; without one, unused declarations may be gone."""
        self.label = label
        self.code = code
        self.digest = digest(code)
        self.complete = named is not None
        self.identity = (label, self.digest, digest(named or b""), entry)
        """Modules with the same identity give the same plans and the same faults."""
        self._footprints: dict[tuple[tuple[int, str], ...], Footprint] = {}
        with _readable(label):
            final = self._declarations = Declarations(code, entry)
            self.entry = final.entry_name()
            source = Declarations(named, entry) if named else final
            self.interface = reflect(source)
            self.needs = needs(final, source)
        self.reads_nominal_subgroup_size = BuiltIn.SUBGROUP_SIZE in final.built_ins and final.version < (1, 6)
        """Before SPIR-V 1.6, gl_SubgroupSize is the device's usual size, however wide the subgroups really are."""
        used = final.used & final.variables.keys()
        self.used_slots = {
            slot(final, variable) for variable in used if Decoration.BINDING in final.decorations[variable]
        }
        self.uses_push_constants = any(final.variables[variable][0] == Storage.PUSH_CONSTANT for variable in used)

    def footprint(self, spec_constants: tuple[tuple[int, str], ...]) -> Footprint:
        if spec_constants not in self._footprints:
            given = {spec_id: bytes.fromhex(value) for spec_id, value in spec_constants}
            with _readable(self.label):
                self._footprints[spec_constants] = footprint(self._declarations, given)
        return self._footprints[spec_constants]


class Modules:
    def __init__(self, tree: Tree, compiler: Compiler) -> None:
        self.sources: dict[Build, frozenset[str]] = {}
        """Each finished build read these paths."""
        self._tree = tree
        self._compiler = compiler
        self._outcomes: dict[Build, Module | str] = {}
        self._closure: Callable[[str, tuple[str, ...]], Closure | str] = cache(self._gather)

    def start(self, build: Build) -> None:
        """Begin compiling in the background."""
        if build not in self._outcomes and not build.ready_made:
            closure = self._closure(build.path, build.folders)
            if isinstance(closure, Closure):
                with suppress(BenchmarkError):  # The fault comes again when the module is asked for.
                    self._start(closure, build)

    def get(self, build: Build) -> Module:
        if build not in self._outcomes:
            self.sources[build] = self.reachable(build)
            try:
                self._outcomes[build] = self._load(build) if build.ready_made else self._compile(build)
            except BenchmarkError as fault:
                self._outcomes[build] = str(fault)
        outcome = self._outcomes[build]
        if isinstance(outcome, str):
            raise BenchmarkError(outcome)
        return outcome

    def reachable(self, build: Build) -> frozenset[str]:
        """Return the paths that a build might read, whatever its defines."""
        if build.ready_made:
            with suppress(BenchmarkError):
                file = required_file(self._tree, build.path)
                return frozenset((file.path, *file.links))
        elif isinstance(closure := self._closure(build.path, build.folders), Closure):
            return closure.paths
        return frozenset()

    def source_digest(self, build: Build) -> str:
        """Return a text that is equal for two trees in which the build reads the same contents."""
        if build.ready_made:
            try:
                return digest(required_file(self._tree, build.path).content)
            except BenchmarkError as fault:
                return str(fault)
        closure = self._closure(build.path, build.folders)
        return closure if isinstance(closure, str) else closure.digest

    def _gather(self, path: str, folders: tuple[str, ...]) -> Closure | str:
        try:
            return language_of(path).gather(self._tree, path, folders)
        except BenchmarkError as fault:
            return str(fault)

    def _start(self, closure: Closure, build: Build) -> Future[CompilerOutput]:
        return self._compiler.start(closure, language_of(build.path).options(closure, build.settings))

    def _load(self, build: Build) -> Module:
        file = required_file(self._tree, build.path)
        return Module(file.path, file.content, entry=build.settings.entry)

    def _compile(self, build: Build) -> Module:
        closure = self._closure(build.path, build.folders)
        if isinstance(closure, str):
            raise BenchmarkError(closure)
        output = self._start(closure, build).result()
        if not output.code:
            raise BenchmarkError(_log(closure, output))
        self.sources[build] = closure.paths_in(output.dependencies)
        read = _read_module_cached if len(output.code) + len(output.named) <= _LARGEST_CACHED else _read_module
        return read(closure.copies[0].label, output.code, output.named, "-g" in build.settings.flags)


def _read_module(label: str, code: bytes, named: bytes, debug: bool) -> Module:
    return Module(label, code if debug else without_names(code), named)


_read_module_cached = lru_cache(maxsize=256)(_read_module)
"""Base, head and successive runs have most of their modules in common."""


def _log(closure: Closure, output: CompilerOutput) -> str:
    """Return the log as printable text of bounded length. Errors come before warnings, so that they are not cut."""
    lines = re.sub(r"[\x00-\x08\x0b-\x1f\x7f]", "", closure.restored(output.log)).strip().splitlines()
    log = "\n".join(sorted(lines, key=lambda line: ": warning: " in line))
    return log if len(log) <= limits.LOG_CHARACTERS else log[: limits.LOG_CHARACTERS - 12] + "\n[cut short]"
