"""This module converts between a buffer's array and the bytes that a device holds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkfarm.model.plan import Buffer, Extent, FileRange, numpy_type
from vkfarm_worker.engines.interface import Arrays, EngineError

Bytes = NDArray[np.uint8]


def whole_words(size: int) -> int:
    """Round a size up to whole 32-bit words, to which both engines pad buffers and push constants with zeros."""
    return -(-size // 4) * 4


def padded(content: bytes) -> bytes:
    return content.ljust(whole_words(len(content)), b"\0")


def read_range(source: FileRange) -> Bytes:
    """Map a range of a file, which is read only as it is used."""
    try:
        return np.memmap(source.path, np.uint8, "r", source.offset, source.size)
    except (OSError, ValueError) as error:
        raise EngineError(f"cannot read contents from {source.path}: {error}") from None


def read_extent(extent: Extent) -> Bytes:
    content = read_range(extent.source)
    return content if content.size == extent.size else np.resize(content, extent.size)


def as_bytes(buffer: Buffer, contents: Arrays) -> Bytes:
    if buffer.stored is not None:
        assembled = np.zeros(buffer.size, np.uint8)
        for extent in buffer.stored:
            assembled[extent.at : extent.end] = read_extent(extent)
        return assembled
    if buffer.name not in contents:
        raise EngineError(f"buffer {buffer.name} has no contents")
    flat = np.ascontiguousarray(contents[buffer.name]).reshape(-1).view(np.uint8)
    if flat.size != buffer.size:
        raise EngineError(f"buffer {buffer.name} takes {buffer.size} bytes, and its contents have {flat.size}")
    return flat


def as_array(buffer: Buffer, flat: Bytes) -> NDArray[Any]:
    return flat[: buffer.size].view(numpy_type(buffer.dtype)).reshape(buffer.shape)
