"""This module moves a container's parts into its bytes, and gives the outputs as the check compares them."""

from collections.abc import Callable

import numpy as np

from vkfarm.arrays import codecs
from vkfarm.arrays.eager import row_order
from vkfarm.arrays.lazy import Array
from vkfarm.model.encodings import ENCODINGS
from vkfarm.model.fields import BufferField
from vkfarm.model.plan import Buffer, Plan, numpy_type
from vkfarm.spirv.binary import scalar_size
from vkfarm_worker.engines.interface import Arrays


def packed(container: Buffer, stored: Callable[[str], Array]) -> Array:
    """Return a container's contents, with zeros as padding. `stored` gives a part's contents as they lie in memory."""
    memory = np.zeros(container.size, np.uint8)
    for part in container.parts:
        target = bytes_of(part, memory)
        target[...] = np.ascontiguousarray(stored(part.name)).reshape(-1).view(np.uint8).reshape(target.shape)
    return memory.view(numpy_type(container.dtype)).reshape(container.shape)


def taken_apart(plan: Plan, outputs: Arrays) -> Arrays:
    """Return the plan's outputs with each container's parts in its place."""
    buffers = {buffer.name: buffer for buffer in plan.outputs}
    found = {name: outputs[name] for name in buffers if name in outputs}
    for container in plan.buffers:
        parts = [part for part in container.parts if part.name in buffers]
        found |= {part.name: _unpacked(buffers[part.name], part, outputs[container.name]) for part in parts}
    return found


def compared(plan: Plan, outputs: Arrays) -> Arrays:
    """Return the plan's outputs with containers taken apart, and with rows sorted where their order does not count."""
    buffers, found = {buffer.name: buffer for buffer in plan.outputs}, dict(taken_apart(plan, outputs))
    groups = [[name] for name in buffers if name in outputs]
    groups += ([part.name for part in container.parts if part.name in buffers] for container in plan.buffers)
    for group in groups:
        if rows := {name: found[name].reshape(buffers[name].shape) for name in group if buffers[name].unordered}:
            order = row_order(list(rows.values()))
            found |= {name: array[order] for name, array in rows.items()}
    return found


def _unpacked(buffer: Buffer, part: BufferField, contents: Array) -> Array:
    raw = np.ascontiguousarray(bytes_of(part, contents.reshape(-1).view(np.uint8)))
    values = codecs.decode(raw, buffer.encoding) if buffer.encoding else raw.view(numpy_type(buffer.dtype))
    return values.reshape(buffer.shape)


def bytes_of(part: BufferField, memory: Array) -> Array:
    """Return a view of a part within its container's bytes, with an element's bytes along the last axis."""
    size = ENCODINGS[part.scalar].size if part.scalar in ENCODINGS else scalar_size(part.scalar)
    return np.ndarray((*part.shape, size), np.uint8, memory, part.offset, (*part.strides, 1))
