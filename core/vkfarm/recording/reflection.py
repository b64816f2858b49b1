"""What recording needs to know of a module: the bindings that it uses, and the layout and names of its constants."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from vkfarm.spirv.binary import Declarations, Decoration, Op, Storage, instructions, scalar_size

FLOAT_TYPES = {"f16": "<f2", "f32": "<f4", "f64": "<f8"}
"""This gives NumPy's name for each scalar whose values can be compared as numbers."""
_NON_WRITABLE = 24
_PHYSICAL_ADDRESSES = 5347
_CONVERT_U_TO_PTR = 120
_MAX_PUSH_BYTES = 4096
_SEQUENCES = (Op.TYPE_VECTOR, Op.TYPE_MATRIX, Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY)


class PushScalar(NamedTuple):
    """One scalar of the push constants."""

    name: str
    offset: int
    scalar: str


class BoundVariable(NamedTuple):
    writable: bool
    scalar: str
    """The type of the first scalar in it."""
    is_mixed: bool = False
    """Whether it also holds scalars of another type."""


@dataclass(frozen=True)
class Reflection:
    bindings: dict[tuple[int, int], BoundVariable] = field(default_factory=dict)
    """They go by set and binding."""
    push_members: tuple[PushScalar, ...] = ()
    constants: dict[int, PushScalar] = field(default_factory=dict)
    uses_addresses: bool = False
    readable: bool = False

    @property
    def push_size(self) -> int:
        return max((member.offset + scalar_size(member.scalar) for member in self.push_members), default=0)

    @property
    def address_offsets(self) -> list[int]:
        """Return the places in the push constants that may hold a buffer's address."""
        return [member.offset for member in self.push_members if self.uses_addresses and member.scalar == "u64"]

    def without_padding(self, push: bytes) -> bytearray:
        """Return the push constants with zeros wherever the module declares nothing."""
        kept = bytearray(self.push_size)
        for member in self.push_members:
            part = push[member.offset : member.offset + scalar_size(member.scalar)]
            kept[member.offset : member.offset + len(part)] = part
        return kept


@lru_cache(maxsize=256)
def reflect(code: bytes, entry: str) -> Reflection:
    """Read a module. One that is malformed gives a reflection that is not `readable`."""
    try:
        return _reflect(Declarations(code, entry), code)
    except (ValueError, LookupError, RecursionError):
        return Reflection()


def _reflect(module: Declarations, code: bytes) -> Reflection:
    bindings: dict[tuple[int, int], BoundVariable] = {}
    push: list[PushScalar] = []
    for variable, (storage, type_id) in module.variables.items():
        decorations = module.decorations[variable]
        if variable not in module.used:
            continue
        if storage == Storage.PUSH_CONSTANT:
            push += islice(_members(module, type_id, "", 0), _MAX_PUSH_BYTES)
        elif Decoration.BINDING in decorations:
            place = decorations.get(Decoration.DESCRIPTOR_SET, 0), decorations[Decoration.BINDING]
            scalars = _scalars(module, type_id) or [""]
            found = BoundVariable(_is_writable(module, variable, type_id), scalars[0], len(scalars) > 1)
            alias = bindings.get(place, found)  # Several variables may alias one binding.
            is_mixed = found.is_mixed or alias.is_mixed or found.scalar != alias.scalar
            bindings[place] = max(alias, found)._replace(is_mixed=is_mixed)
    constants = {
        module.decorations[name][Decoration.SPEC_ID]: PushScalar(module.names.get(name, ""), 0, module.scalar(type_id))
        for name, (_, type_id, _) in module.constants.items()
        if Decoration.SPEC_ID in module.decorations[name]
    }
    members = tuple(member for member in push if member.offset < _MAX_PUSH_BYTES)
    return Reflection(bindings, members, constants, _uses_addresses(module, code), readable=True)


def _uses_addresses(module: Declarations, code: bytes) -> bool:
    """Return whether the module takes pointers from its data.

    The capability does not say so: a cooperative matrix's decoding function has it too, and gets its pointer from a
    binding.
    """
    if _PHYSICAL_ADDRESSES not in module.capabilities:
        return False
    pointers = {name for name, (op, _) in module.types.items() if op == Op.TYPE_POINTER}
    holders = (Op.TYPE_STRUCT, Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY)
    held = any(op in holders and pointers.intersection(parts) for op, parts in module.types.values())
    return held or any(op == _CONVERT_U_TO_PTR for op, _ in instructions(code))


def _is_writable(module: Declarations, variable: int, type_id: int) -> bool:
    op, members = module.types[type_id]
    decorated = [(type_id, index) for index in range(len(members))] if op == Op.TYPE_STRUCT else [variable]
    if _NON_WRITABLE in module.decorations[variable]:
        return False
    return not all(_NON_WRITABLE in module.decorations[name] for name in decorated)


def _scalars(module: Declarations, type_id: int) -> list[str]:
    """Return the distinct types of the scalars in a type, in the order of their places."""
    found, seen, waiting = [], set(), [type_id]
    while waiting:
        if (next_id := waiting.pop()) not in seen:
            seen.add(next_id)
            op, operands = module.types.get(next_id, (0, ()))
            if scalar := "u64" if op == Op.TYPE_POINTER else module.scalar(next_id):
                found.append(scalar)
            elif op in (Op.TYPE_STRUCT, *_SEQUENCES):
                waiting += reversed(operands) if op == Op.TYPE_STRUCT else operands[:1]
    return list(dict.fromkeys(found))


def _members(
    module: Declarations, type_id: int, name: str, offset: int, column_stride: int = 0
) -> Iterator[PushScalar]:
    op, operands = module.types.get(type_id, (0, ()))
    if scalar := module.scalar(type_id):
        yield PushScalar(name, offset, scalar)
    elif op == Op.TYPE_POINTER:
        yield PushScalar(name, offset, "u64")
    elif op == Op.TYPE_STRUCT:
        for index, member in enumerate(operands):
            decorations = module.decorations[type_id, index]
            path = ".".join(filter(None, [name, module.names.get((type_id, index), "")]))
            start = offset + decorations.get(Decoration.OFFSET, 0)
            yield from _members(module, member, path, start, decorations.get(Decoration.MATRIX_STRIDE, 0))
    elif op in _SEQUENCES:
        count, stride = 1, module.decorations[type_id].get(Decoration.ARRAY_STRIDE, column_stride)
        if op == Op.TYPE_VECTOR:
            count, stride = operands[1], scalar_size(module.scalar(operands[0]))
        elif op == Op.TYPE_MATRIX:
            count = operands[1]
        elif op == Op.TYPE_ARRAY:
            count = module.constants[operands[1]][2][0]
        for index in range(min(count, _MAX_PUSH_BYTES)):
            yield from _members(
                module, operands[0], name and f"{name}[{index}]", offset + index * stride, column_stride
            )
