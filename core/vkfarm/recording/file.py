"""A recording's file: a header, the modules and contents, a compressed JSON index, and a footer that locates it."""

import os
import shutil
import struct
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from vkfarm.errors import InputError
from vkfarm.model.device import Pool
from vkfarm.model.plan import Extent, FileRange
from vkfarm.model.record import digest
from vkfarm.recording.model import MIN_PERIOD, Blob, RecordedPipeline, Recording, StoredPiece
from vkfarm.recording.reflection import Reflection, reflect
from vkfarm.util.files import PRIVATE, atomic_replacement

VERSION = 3
MAX_INDEX_BYTES = 256 << 20
MAX_MODULE_BYTES = 16 << 20
MAX_MODULES_BYTES = 1 << 30
CHUNK_BYTES = 1 << 20

_MAGIC = b"vkfarm recording"
_HEADER = struct.Struct("<16sI")
_FOOTER = struct.Struct("<Q16s")
_SPARE_DISK = 1 << 30
_STORED_ONCE = 32 << 20
"""Contents of up to this many bytes are held in memory until it is known whether the file has them already."""
_ZEROS = bytes(CHUNK_BYTES)


class _UnfinishedError(Exception):
    """This discards the file of a writer that was not finished."""


@dataclass(frozen=True, eq=False)
class RecordingFile:
    path: Path
    recording: Recording

    @classmethod
    def open(cls, path: Path) -> Self:
        """Read and validate the index and the modules. The contents stay on disk."""
        try:
            index, contents_end = _read_index(path)
            recording = Recording.model_validate_json(index)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        if any(piece.offset + piece.stored > contents_end for piece in recording.pieces):
            raise InputError(f"{path} is damaged: it names contents that it does not hold")
        if sum(piece.size for piece in recording.modules.values()) > MAX_MODULES_BYTES:
            raise InputError(f"the modules of {path} pass the limit of {MAX_MODULES_BYTES >> 20} MiB")
        if any(piece.size > MAX_MODULE_BYTES for piece in recording.modules.values()):
            raise InputError(f"{path} holds a module beyond the limit of {MAX_MODULE_BYTES >> 20} MiB")
        file = cls(path.absolute(), recording)
        for name, piece in recording.modules.items():
            if zlib.crc32(file.module(name)) != piece.fingerprint:
                raise InputError(f"{path} is damaged: a module does not match its checksum")
        return file

    def require_pool(self, pool: Pool) -> None:
        own = self.recording.pool
        if own.key != pool.key:
            raise InputError(
                f"{self.path} was recorded on {own.label} ({own.driver}), and cannot be replayed on {pool.label} "
                f"({pool.driver}), since a program chooses its work by the device. Record it again there."
            )

    def module(self, name: str) -> bytes:
        piece = self.recording.modules[name]
        with self.path.open("rb") as file:
            file.seek(piece.offset)
            return file.read(piece.stored)

    def reflection(self, pipeline: RecordedPipeline) -> Reflection:
        return reflect(self.module(pipeline.module), pipeline.entry)

    def extents(self, blob: Blob) -> list[Extent]:
        """Return the blob's contents as they would fill a buffer from its start."""
        extents: list[Extent] = []
        for piece in blob.pieces:
            source = FileRange(path=str(self.path), offset=piece.offset, size=piece.stored)
            extents.append(Extent(at=extents[-1].end if extents else 0, size=piece.size, source=source))
        return extents


def _read_index(path: Path) -> tuple[bytes, int]:
    """Return the index, and the offset at which the contents end."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file")
    with path.open("rb") as file:
        size, header = path.stat().st_size, file.read(_HEADER.size)
        if not size:
            raise InputError(f"{path} is empty")
        if not _MAGIC.startswith(header[: len(_MAGIC)]):
            raise InputError(f"{path} is not a recording; `vkfarm record` makes one")
        if size < _HEADER.size + _FOOTER.size:
            raise InputError(f"{path} is cut short")
        if (version := _HEADER.unpack(header)[1]) != VERSION:
            raise InputError(f"{path} has version {version} of the format, and this vkfarm reads version {VERSION}")
        file.seek(size - _FOOTER.size)
        start, magic = _FOOTER.unpack(file.read())
        if magic != _MAGIC or not _HEADER.size <= start <= size - _FOOTER.size:
            raise InputError(f"{path} is cut short")
        file.seek(start)
        stream = zlib.decompressobj()
        try:
            index = stream.decompress(file.read(min(size - _FOOTER.size - start, MAX_INDEX_BYTES)), MAX_INDEX_BYTES)
        except zlib.error as error:
            raise InputError(f"{path} is damaged: {error}") from None
    if max(len(index), size - _FOOTER.size - start) >= MAX_INDEX_BYTES:
        raise InputError(f"{path} is too large: its index passes the limit of {MAX_INDEX_BYTES >> 20} MiB")
    if not stream.eof:
        raise InputError(f"{path} is cut short")
    return index, start


class RecordingWriter:
    """Fills the open file that `write_recording` provides. Threads may share one."""

    def __init__(self, path: Path, descriptor: int, limit: int) -> None:
        self._path, self._descriptor = path, descriptor
        self._limit = min(limit, free_room(path))
        self._lock = threading.Lock()
        self.size = os.write(descriptor, _HEADER.pack(_MAGIC, VERSION))
        self.is_finished = False
        self._offsets: dict[str, int] = {}

    @property
    def room(self) -> int:
        return self._limit - self.size

    def append(self, size: int, stored: int, chunks: Iterable[bytes]) -> StoredPiece:
        """Store the first `stored` of `size` bytes. Chunks of zeros become holes, which take no disk.

        Equal contents get one place, by which the rows that do equal work on them are known.
        """
        name = ""
        if stored <= _STORED_ONCE:
            name = digest(b"".join(chunks := list(chunks)))
        with self._lock:
            start = offset = self._offsets.setdefault(name, self.size) if name else self.size
            is_new = start == self.size
            self.size += stored * is_new
        fingerprint = 0
        for chunk in chunks:
            if offset == start:
                fingerprint = zlib.crc32(chunk[:MIN_PERIOD])
            if is_new and chunk != _ZEROS:
                self._write(chunk, offset)
            offset += len(chunk)
        return StoredPiece(offset=start, size=size, stored=stored, fingerprint=fingerprint)

    def append_module(self, code: bytes) -> StoredPiece:
        return self.append(len(code), len(code), [code]).model_copy(update={"fingerprint": zlib.crc32(code)})

    def finish(self, recording: Recording) -> RecordingFile:
        index = recording.model_dump_json(exclude_defaults=True).encode()
        if len(index) >= MAX_INDEX_BYTES:
            raise InputError(f"the recording is too large: its index passes the limit of {MAX_INDEX_BYTES >> 20} MiB")
        with _writing(self._path):
            self._write(zlib.compress(index, 1) + _FOOTER.pack(self.size, _MAGIC), self.size)
        self.is_finished = True
        return RecordingFile(self._path.absolute(), recording)

    def _write(self, content: bytes, offset: int) -> None:
        rest = memoryview(content)
        while rest:
            written = os.pwrite(self._descriptor, rest, offset)
            rest, offset = rest[written:], offset + written


def free_room(path: Path) -> int:
    """Return how many bytes a recording at this path could take, and still leave some of the disk free."""
    return shutil.disk_usage(path.parent).free - _SPARE_DISK


@contextmanager
def write_recording(path: Path, limit: int, *, durable: bool = True) -> Iterator[RecordingWriter]:
    """Yield a writer. Its file takes the name only if the block finishes it, and replaces only a recording."""
    with suppress(_UnfinishedError), ExitStack() as stack:
        with _writing(path):
            _require_replaceable(path)
            temporary = stack.enter_context(atomic_replacement(path, PRIVATE, durable=durable))
            file = stack.enter_context(temporary.open("r+b"))
            writer = RecordingWriter(path, file.fileno(), limit)
        yield writer
        if not writer.is_finished:
            raise _UnfinishedError
        with _writing(path):
            stack.close()


def _require_replaceable(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_file():
        raise InputError(f"cannot write {path}: it is not a file")
    with path.open("rb") as file:
        if not _MAGIC.startswith(file.read(len(_MAGIC))):
            raise InputError(f"{path} exists and is not a recording, so it is kept. Name another file to write.")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
