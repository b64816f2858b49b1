"""A slot is a place where the manifest binds a buffer, given by a number or by one of the shader's own names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from vkfarm.manifest.schema import BufferTable

_ELEMENT = re.compile(r"(.*)\[(\d+)\]")


class Slot(NamedTuple):
    buffer: str
    binding: int | str
    set: int = 0
    element: int | None = None
    """This is the index in an array of descriptors. Without one, the buffer fills the array."""
    stated: bool = True
    """Whether the manifest states the slot. Otherwise it follows from the order of the buffers."""


def _slot(buffer: str, written: int | str, descriptor_set: int = 0) -> Slot:
    match = _ELEMENT.fullmatch(str(written))
    name, element = (match[1], int(match[2])) if match else (str(written), None)
    return Slot(buffer, int(name) if name.isdecimal() else name, descriptor_set, element)


def kernel_slots(buffers: Iterable[BufferTable]) -> list[Slot]:
    """Return the slots of a kernel's buffers. One without a `binding` follows the last numbered one in its set."""
    slots: list[Slot] = []
    following: dict[int, int] = {}
    descriptor_set = 0
    firsts: dict[str, BufferTable] = {}
    for buffer in buffers:
        if buffer.kind == "host" or firsts.setdefault(buffer.whole, buffer) is not buffer:
            continue
        descriptor_set = descriptor_set if buffer.set is None else buffer.set
        if buffer.binding is None:
            number = following.get(descriptor_set, 0)
            own = [Slot(buffer.whole, number, descriptor_set, stated=buffer.set is not None)]
        else:
            places = buffer.binding if isinstance(buffer.binding, list) else [buffer.binding]
            own = [_slot(buffer.whole, place, descriptor_set) for place in places]
        slots += own
        if own and isinstance(own[0].binding, int):
            following[descriptor_set] = own[0].binding + 1
    return slots


def pass_slots(bindings: Sequence[str] | Mapping[str, str]) -> list[Slot]:
    places = bindings.items() if isinstance(bindings, Mapping) else enumerate(bindings)
    return [_slot(buffer, place) for place, buffer in places]
