"""A snapshot gives a digest of the files that trigger a harness, and an archive of all a revision's files."""

import gzip
import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

from vkfarm.errors import InputError, UnavailableError
from vkfarm.git.process import stream_git
from vkfarm.git.repository import Repository
from vkfarm.model.record import digest
from vkfarm.util.globs import path_filter
from vkfarm.util.units import MIB, in_units

ARCHIVE_BYTES = 256 * MIB
SOURCE_BYTES = 1024 * MIB
SOURCE_FILES = 200_000
_LINK, _SUBMODULE, _PROGRAM = b"120000", b"160000", b"100755"
_DATE = 946_684_800
"""Every file gets the same date, so that equal trees give equal archives."""


class SnapshotTooLargeError(InputError):
    def __init__(self, limit: str) -> None:
        super().__init__(f"the source is over the limit of {limit}; keep models and the like in a data folder")


class TreeEntry(NamedTuple):
    path: str
    mode: bytes
    object: bytes
    size: int


@dataclass(frozen=True)
class Snapshot:
    repository: Repository
    tree: str
    trusted: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)
    """git needs these environment variables in order to find the tree."""

    @cached_property
    def entries(self) -> list[TreeEntry]:
        with self._git("ls-tree", "-r", "-l", "-z", "--full-tree", self.tree) as output:
            return [_entry(line) for line in output.read().split(b"\0") if line]

    @property
    def submodules(self) -> list[str]:
        return [entry.path for entry in self.entries if entry.mode == _SUBMODULE]

    def matching(self, globs: Sequence[str]) -> list[TreeEntry]:
        matches = path_filter(globs)
        return [entry for entry in self.entries if matches(entry.path)]

    def digest(self, globs: Sequence[str]) -> str:
        return digest(ascii([tuple(entry) for entry in self.matching(globs)]).encode())

    @cached_property
    def archive(self) -> bytes:
        """Return a .tar.gz. `git archive` would leave out and rewrite what the commit's attributes tell it to."""
        files = [entry for entry in self.entries if entry.mode != _SUBMODULE]
        _check_size([entry.size for entry in files])
        packed = io.BytesIO()
        with (
            self._git("cat-file", "--batch", stdin=b"".join(entry.object + b"\n" for entry in files)) as objects,
            gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1, mtime=0) as compressed,
            tarfile.open(fileobj=compressed, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as tar,
        ):
            for entry in files:
                if objects.readline().split() != [entry.object, b"blob", b"%d" % entry.size]:
                    raise UnavailableError(f"git cannot read {entry.path!r} in {self.repository.path}")
                _pack(tar, entry, objects)
                objects.read(1)
                if packed.tell() > ARCHIVE_BYTES:
                    raise SnapshotTooLargeError(f"{in_units(ARCHIVE_BYTES)} compressed")
        return packed.getvalue()

    def _git(self, *arguments: str, stdin: bytes = b"") -> AbstractContextManager[IO[bytes]]:
        return stream_git(self.repository.path, *arguments, stdin=stdin, environment=self.variables)


def _entry(line: bytes) -> TreeEntry:
    """Parse a line of `git ls-tree -l`. A submodule has no size."""
    described, _, path = line.partition(b"\t")
    mode, _, name, size = described.split()
    return TreeEntry(path.decode(errors="surrogateescape"), mode, name, int(size) if size.isdigit() else 0)


def _check_size(sizes: Sequence[int]) -> None:
    if len(sizes) > SOURCE_FILES:
        raise SnapshotTooLargeError(f"{SOURCE_FILES:,} files")
    if sum(sizes) > SOURCE_BYTES:
        raise SnapshotTooLargeError(in_units(SOURCE_BYTES))


def _pack(tar: tarfile.TarFile, entry: TreeEntry, content: IO[bytes]) -> None:
    member = tarfile.TarInfo(entry.path)
    member.mtime, member.mode = _DATE, 0o755 if entry.mode == _PROGRAM else 0o644
    if entry.mode == _LINK:
        member.type, member.linkname = tarfile.SYMTYPE, content.read(entry.size).decode(errors="surrogateescape")
        tar.addfile(member)
    else:
        member.size = entry.size
        tar.addfile(member, content)


@contextmanager
def working_tree(repository: Repository) -> Iterator[Snapshot]:
    """Yield what `git add --all` would commit. The checkout's own index and objects stay as they are."""
    untracked = repository.git("ls-files", "--others", "--exclude-standard", "-z").split("\0")
    _check_size([path.lstat().st_size for name in untracked if (path := repository.path / name).is_file()])
    index, objects = (repository.path / repository.git("rev-parse", "--git-path", n) for n in ("index", "objects"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "info").mkdir()
        (folder / "info" / "alternates").write_bytes(os.fsencode(objects.absolute()) + b"\n")
        if index.exists():
            shutil.copy2(index, folder / "index")
        variables = {"GIT_INDEX_FILE": str(folder / "index"), "GIT_OBJECT_DIRECTORY": name}
        repository.git("add", "--all", environment=variables)
        yield Snapshot(repository, repository.git("write-tree", environment=variables), variables=variables)
