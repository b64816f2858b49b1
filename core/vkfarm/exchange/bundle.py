"""A run's sources and their builds, from which a machine outside the farm makes the plans for its own devices."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, Self

from pydantic import ConfigDict

from vkfarm.errors import InputError
from vkfarm.exchange import envelope
from vkfarm.git.repository import Commit
from vkfarm.git.tree import File, TooLargeError, Tree
from vkfarm.model.device import Pool
from vkfarm.model.record import Record, digest
from vkfarm.model.run import Selection
from vkfarm.planning.prepare import RunPlan, prepare
from vkfarm.shaders.compiler import Compiler, CompilerOutput
from vkfarm.shaders.includes import Closure

NOT_BUILT = "the bundle has no build for this device"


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
    """By the path that was asked for. None where the commit has no such file."""

    def read(self, path: str, limit: int) -> File | None:
        if path not in self.files:
            raise InputError(f"the bundle lacks {path}: it is incomplete, or was made by another release of vkfarm")
        found = self.files[path]
        if found and (found.too_large or len(found.content) > limit):
            raise TooLargeError(found.path, limit)
        return File(found.path, found.content, found.links) if found else None


class Copier:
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
    """The text of one that is kept outside the repository."""
    selection: Selection
    uncovered: tuple[str, ...] = ()
    compiler: str = ""
    builds: dict[str, CompilerOutput] = {}
    """By `build_key`."""

    @classmethod
    def unseal(cls, data: bytes) -> Self:
        return envelope.unseal(data, "vkfarm-bundle", cls)

    def seal(self) -> bytes:
        return envelope.seal("vkfarm-bundle", self.model_dump(mode="json"))

    def prepare(
        self, pools: Sequence[Pool], compiler: Compiler, trees: tuple[Tree | None, Tree] | None = None
    ) -> RunPlan:
        """The farm's own planning, on the bundle's sources or on the `trees` of base and head."""
        base, head = trees or (self.base, self.head)
        with ExitStack() as stack:
            outside = None
            if self.manifest is not None:
                outside = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "vkfarm.toml"
                outside.write_bytes(self.manifest.encode())
            return prepare(
                base,
                head,
                pools,
                self.selection,
                kind=self.kind,
                suite=self.suite,
                outside=outside,
                changed=[self.suite],  # With any change, base's sources are read too.
                compiler=compiler,
            )


def build_key(closure: Closure, options: tuple[str, ...]) -> str:
    return digest("\0".join((closure.digest, *options)).encode())


class Collector(Compiler):
    """A compiler that also keeps its outputs."""

    def __init__(self, builds: dict[str, Future[CompilerOutput]]) -> None:
        super().__init__()
        self._builds = builds

    def start(self, closure: Closure, options: tuple[str, ...]) -> Future[CompilerOutput]:
        future = self._builds[build_key(closure, options)] = super().start(closure, options)
        return future


class Replayer(Compiler):
    """Stands in for glslc with a bundle's builds."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        self.identity = bundle.compiler
        self.lacked_a_build = False
        self._builds = bundle.builds

    def start(self, closure: Closure, options: tuple[str, ...]) -> Future[CompilerOutput]:
        key = build_key(closure, options)
        self.lacked_a_build |= key not in self._builds
        future: Future[CompilerOutput] = Future()
        future.set_result(self._builds.get(key) or CompilerOutput(log=NOT_BUILT))
        return future
