"""A bundle holds a run's sources and their builds, from which a machine outside the farm makes its own plans."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Literal, Self

from pydantic import ConfigDict

from vkfarm.errors import InputError
from vkfarm.exchange import envelope
from vkfarm.git.repository import Commit
from vkfarm.git.tree import File, TooLargeError, Tree
from vkfarm.model.device import Pool
from vkfarm.model.record import Record, digest
from vkfarm.model.run import Selection
from vkfarm.planning.inputs import RunInputs, stored_manifest
from vkfarm.planning.prepare import RunPlan, prepare
from vkfarm.shaders.compiler import Compiler
from vkfarm.shaders.includes import Closure
from vkfarm.shaders.languages.base import CompilerOutput
from vkfarm.sources.suite.work import MissingBuildError


class BundledFile(Record):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    path: str
    content: bytes = b""
    links: tuple[str, ...] = ()
    too_large: bool = False


class Revision(Record):
    """A tree that knows the answers to the reads that planning makes, and no others."""

    commit: Commit
    files: dict[str, BundledFile | None] = {}
    """The files by the path that was asked for, with None where the commit has no such file."""

    def read(self, path: str, limit: int) -> File | None:
        if path not in self.files:
            raise InputError(f"the bundle lacks {path}: it is incomplete, or was made by another release of vkfarm")
        found = self.files[path]
        if found and (found.too_large or len(found.content) > limit):
            raise TooLargeError(found.path, limit)
        return File(found.path, found.content, found.links) if found else None


class RecordingTree:
    """A tree that keeps what is read from it."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.files: dict[str, BundledFile | None] = {}

    def read(self, path: str, limit: int) -> File | None:
        try:
            file = self._tree.read(path, limit)
        except TooLargeError:
            self.files.setdefault(path, BundledFile(path=path, too_large=True))
            raise
        self.files[path] = BundledFile(path=file.path, content=file.content, links=file.links) if file else None
        return file


class Bundle(Record):
    kind: Literal["compare", "bench"]
    repo: str
    run: int
    head: Revision
    base: Revision | None
    suite: str
    manifest: str | None = None
    """The text of a manifest that is kept outside the repository."""
    selection: Selection
    uncovered: tuple[str, ...] = ()
    compiler: str = ""
    builds: dict[str, CompilerOutput] = {}
    """The compiler's outputs, by `build_key`."""

    @classmethod
    def unseal(cls, data: bytes) -> Self:
        return envelope.unseal(data, "vkfarm-bundle", cls)

    def seal(self) -> bytes:
        return envelope.seal("vkfarm-bundle", self.model_dump(mode="json"))

    def prepare(self, pools: Sequence[Pool], compiler: Compiler) -> RunPlan:
        """Plan the bundle's sources for these pools, just as the farm would."""
        inputs = RunInputs(self.base, self.head, self.suite, stored_manifest(self.manifest), changed=[self.suite])
        return prepare(inputs, pools, self.selection, self.kind, compiler=compiler)

    def with_files(self, inputs: RunInputs) -> Self:
        """Return the bundle with every file that planning the run's suite may read, for any device."""
        base, head = RecordingTree(inputs.base) if inputs.base else None, RecordingTree(inputs.head)
        # With no pool, planning builds nothing and reads all that any variant might. With a change, it reads base too.
        recorded = replace(inputs, base=base, head=head, changed=[self.suite], extra_sources=())
        prepare(recorded, [], self.selection, self.kind, compiler=BundledCompiler(self))
        sides = {"head": Revision(commit=self.head.commit, files=head.files)}
        if self.base and base:
            sides["base"] = Revision(commit=self.base.commit, files=base.files)
        return self.model_copy(update=sides)


def build_key(closure: Closure, options: tuple[str, ...]) -> str:
    return digest("\0".join((closure.digest, *options)).encode())


class RecordingCompiler(Compiler):
    """A compiler that also keeps its outputs."""

    def __init__(self, builds: dict[str, Future[CompilerOutput]]) -> None:
        super().__init__()
        self._builds = builds

    def start(self, closure: Closure, options: tuple[str, ...]) -> Future[CompilerOutput]:
        future = self._builds[build_key(closure, options)] = super().start(closure, options)
        return future


class BundledCompiler(Compiler):
    """A compiler that answers with a bundle's builds, in place of glslc."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        self.identity = bundle.compiler
        self.lacked_a_build = False
        self._builds = bundle.builds

    def start(self, closure: Closure, options: tuple[str, ...]) -> Future[CompilerOutput]:
        key = build_key(closure, options)
        future: Future[CompilerOutput] = Future()
        if key in self._builds:
            future.set_result(self._builds[key])
        else:
            self.lacked_a_build = True
            missing = "the bundle has no build for this device, and there was no glslc to make one"
            future.set_exception(MissingBuildError(missing))
        return future
