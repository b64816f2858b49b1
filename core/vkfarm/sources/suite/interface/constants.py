"""The manifest's constants are encoded as the bytes that a shader expects."""

import struct
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from vkfarm.errors import BenchmarkError
from vkfarm.manifest.expressions import Scope
from vkfarm.manifest.schema import Constant, Constants, Typed
from vkfarm.model.plan import Buffer, Location, Scalar
from vkfarm.spirv.binary import scalar_size
from vkfarm.spirv.reflect import Block, Member, SpecConstant
from vkfarm.util.text import shortened, suggestion

_FLOATS = {"f16": "<e", "f32": "<f", "f64": "<d"}
OTHERS = "*"
"""This key gives the value of every member that the table does not name."""
_WORDS = ("i32", "u32", "bool")


@dataclass(frozen=True)
class _ConstantEntry:
    expression: Scalar
    marked: str | None
    by_position: bool


@dataclass(frozen=True)
class EncodedBlock:
    content: bytes = b""
    addresses: tuple[tuple[int, Location], ...] = ()
    """The engine writes these buffers' addresses at these offsets."""


def _entries(constant: Constant, by_position: bool, marked: str | None = None) -> Iterator[_ConstantEntry]:
    if isinstance(constant, Typed):
        yield from _entries(
            [*constant.value] if isinstance(constant.value, list) else constant.value, by_position, constant.type
        )
    elif isinstance(constant, list):
        for item in constant:
            yield from _entries(item, by_position, marked)
    else:
        yield _ConstantEntry(constant, marked, by_position)


def _encoded(entry: _ConstantEntry, name: str, scalar: str, scope: Scope, key: str) -> bytes:
    """Return the entry's value as the bytes of the member `name`, whose type is `scalar`."""
    untyped = entry.by_position and not entry.marked
    given = "i32" if untyped else entry.marked or scalar
    if given != scalar and not (given in _WORDS and scalar in _WORDS and (untyped or "bool" in (given, scalar))):
        said = f'a 32-bit integer; write {{ value = "...", type = "{scalar}" }}' if untyped else given
        raise BenchmarkError(f"{key}: '{name}' is {scalar} in the shader, but the manifest gives {said}")
    value = scope.number(entry.expression, key)
    try:
        if scalar in _FLOATS:
            return struct.pack(_FLOATS[scalar], value)
        if value != int(value):
            raise BenchmarkError(f"{key}: '{name}' is {scalar}, but {shortened(str(entry.expression))!r} gives {value}")
        if scalar.startswith(("bf", "f8")) or (scalar == "bool" and value not in (0, 1)):
            raise OverflowError
        return int(value).to_bytes(scalar_size(scalar), "little", signed=value < 0 if untyped else scalar[0] == "i")
    except OverflowError:
        raise BenchmarkError(f"{key}: {value} is out of range for '{name}', which is {scalar}") from None


def _by_position(block: Block, constants: list[Constant], key: str) -> list[tuple[Member, _ConstantEntry]]:
    entries = list(_entries(constants, by_position=True))
    if len(entries) != len(block.members):
        counts = f"{key}: the manifest gives {len(entries)} and the shader takes {len(block.members)}"
        if missing := block.members[len(entries) :]:
            raise BenchmarkError(f"{counts}; there is no value for {_listed([member.name for member in missing])}")
        extra = _listed([str(entry.expression) for entry in entries[len(block.members) :]])
        raise BenchmarkError(f"{counts}; there is no member for {extra}")
    return list(zip(block.members, entries, strict=True))


def _by_name(
    block: Block, constants: dict[str, Constant], key: str, buffers: Collection[str]
) -> list[tuple[Member, _ConstantEntry]]:
    """Match members with constants by name. Extra names are ignored, so that one table can serve several shaders."""
    given: dict[str, tuple[Member, _ConstantEntry]] = {}
    for name, constant in constants.items():
        if members := block.by_name.get(name):
            entries = list(_entries(constant, by_position=False))
            if constant in list(buffers) and [member.scalar for member in members] == ["u32", "u32"]:
                entries.append(_ConstantEntry(0, None, by_position=False))  # A uvec2 can hold an address.
                members = [replace(members[0], scalar="u64"), members[1]]
            if len(entries) != len(members):
                raise BenchmarkError(
                    f"{key}: '{name}' has {len(members)} components, but the manifest gives {len(entries)}"
                )
            given |= {member.name: (member, entry) for member, entry in zip(members, entries, strict=True)}
    if rest := list(_entries(constants.get(OTHERS, []), by_position=False)):
        given = {member.name: (member, rest[0]) for member in block.members} | given
    if missing := [member.name for member in block.members if member.name not in given]:
        unused = [name for name in constants if name not in block.by_name]
        hint = f"; the manifest gives {_listed(unused)}, which the shader lacks" if unused else ""
        raise BenchmarkError(f"{key}: there is no value for {_listed(missing)}{hint}")
    return list(given.values())


def _listed(names: list[str]) -> str:
    return ", ".join(repr(shortened(name)) for name in names[:8]) + (", ..." if names[8:] else "")


def encode_block(
    block: Block, constants: Constants, scope: Scope, key: str, buffers: Mapping[str, Buffer]
) -> EncodedBlock:
    """Return a whole block of push constants or of a uniform buffer. Every member needs a value.

    A buffer's name stands for its address, unless a scalar has that name too.
    """
    names = [name for name in buffers if name not in scope]
    if isinstance(constants, list):
        pairs = _by_position(block, constants, key)
    else:
        pairs = _by_name(block, constants, key, names)
    content, addresses = bytearray(block.size), []
    for member, entry in pairs:
        if entry.expression in names:
            buffer = buffers[str(entry.expression)]
            if member.scalar != "u64" or buffer.kind != "storage":
                raise BenchmarkError(f"{key}: '{member.name}' cannot hold the address of '{entry.expression}'")
            addresses.append((member.offset, Location(buffer=buffer.name)))
        else:
            encoded = _encoded(entry, member.name, member.scalar, scope, key)
            content[member.offset : member.offset + len(encoded)] = encoded
    return EncodedBlock(bytes(content), tuple(addresses))


def spec_values(
    declared: dict[int, SpecConstant], constants: Constants, scope: Scope, key: str
) -> tuple[tuple[tuple[int, str], ...], dict[str, str]]:
    """Return every declared constant's bytes, and for each name or id given, why it is unknown (empty if known)."""
    values = {spec_id: constant.default for spec_id, constant in declared.items()}
    ids = {name: spec_id for spec_id, constant in declared.items() for name in (str(spec_id), *constant.names)}
    by_position = isinstance(constants, list)
    unknown: dict[str, str] = {}
    for label, constant in enumerate(constants) if isinstance(constants, list) else constants.items():
        name = str(label)
        unknown[name] = ""
        if name in ids:
            own = declared[ids[name]]
            entries = list(_entries(constant, by_position))
            if len(entries) != 1:
                raise BenchmarkError(f"{key}: '{name}' takes one value, but the manifest gives {len(entries)}")
            values[ids[name]] = _encoded(entries[0], (*own.names, f"constant_id {name}")[0], own.scalar, scope, key)
        elif not by_position:
            unknown[name] = f"{key}: the shader has no constant {shortened(name)!r}{suggestion(name, ids)}"
        elif int(label) > max(declared, default=-1):  # A list has to fill the gaps between ids with something.
            unknown[name] = f"{key}: the shader has no constant_id {name}"
    return tuple((spec_id, value.hex()) for spec_id, value in values.items()), unknown
