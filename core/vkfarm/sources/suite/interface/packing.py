"""Buffers whose memory is not a plain array are laid out here, as the shader declares them.

Such a buffer stays in the plan as a host buffer, which expressions and the check see. The shader gets a container
that holds it, or several of them, as its parts.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from vkfarm.errors import BenchmarkError
from vkfarm.manifest.validate import array_names
from vkfarm.model.encodings import ENCODINGS
from vkfarm.model.fields import BufferField
from vkfarm.model.plan import Buffer
from vkfarm.sources.suite.interface.element_types import check_type
from vkfarm.spirv.binary import scalar_size
from vkfarm.spirv.reflect import ShaderResource
from vkfarm.util.text import listed, suggestion


@dataclass(frozen=True)
class Packed:
    buffers: tuple[Buffer, ...]
    """The last of them is the one that the shader gets."""
    references: dict[str, str] = field(default_factory=dict)
    """These replace references that were written for another shape."""


def pack_array(buffer: Buffer, resources: Sequence[ShaderResource], references: Mapping[str, str]) -> Packed:
    """Return what stands in the plan for a buffer that the manifest describes as one array."""
    if buffer.kind != "storage":
        return Packed((buffer,))
    layouts = {resource.fields for resource in resources}
    fields = layouts.pop() if len(layouts) == 1 else ()
    stride = _array_stride(buffer, fields)
    if stride and len(fields) == 1 and _is_padded(fields[0]) and scalar_size(fields[0].scalar) == _item_size(buffer):
        return _padded(buffer, fields[0], references.get(buffer.name))
    if buffer.encoding:
        return Packed(_contained(f"{buffer.name} (bytes)", [(buffer, _dense(buffer))]))
    is_noise = buffer.role == "input" and buffer.dtype in ("u8", "i8") and not (buffer.has_contents or buffer.zeroed)
    if is_noise and stride and not buffer.size % stride and any("f" in own.scalar for own in fields):
        # Random bytes would make NaNs of the floats.
        parts = [_unnamed_part(buffer.name, own, buffer.size // stride) for own in fields]
        *members, container = _contained(buffer.name, parts)
        return Packed((*members, container.model_copy(update={"dtype": buffer.dtype, "shape": buffer.shape})))
    return Packed((buffer,))


def pack_struct(name: str, members: Mapping[str, Buffer], resources: Sequence[ShaderResource]) -> Packed:
    """Return what stands in the plan for a struct whose members the manifest gives, by their names in the shader."""
    if not resources:
        raise BenchmarkError(f"buffers.{name}: no shader declares it, so its members have no places")
    resource = max(resources, key=lambda other: len(members.keys() & {own.name for own in other.fields}))
    fields = {own.name: own for own in resource.fields}
    if unknown := [member for member in members if member not in fields]:
        hint = suggestion(unknown[0], fields) or f"; it has {listed(list(fields), 8) or 'none'}"
        raise BenchmarkError(f"buffers.{name}.{unknown[0]}: the shader has no such member{hint}")
    if missing := [f"{name}.{member}" for member in fields if member not in members]:
        raise BenchmarkError(f"buffers: the shader's '{resource.name}' also needs {listed(missing)}")
    parts = [(buffer, _placed(buffer, fields[member])) for member, buffer in members.items()]
    if (
        len({place.shape[0] for (_, place), member in zip(parts, members, strict=True) if 0 in fields[member].shape})
        > 1
    ):
        raise BenchmarkError(f"buffers.{name}: its members give it different numbers of elements")
    return Packed(_contained(name, parts))


def sorted_references(buffers: Sequence[Buffer], references: Mapping[str, str]) -> dict[str, str]:
    """Return the references of those outputs, of one array or struct, that are compared in sorted order."""
    unordered = [buffer for buffer in buffers if buffer.unordered]
    if len({buffer.shape[0] for buffer in unordered}) > 1:
        raise BenchmarkError(f"buffers.{unordered[0].name}: unordered members must have as many rows as each other")
    rows = {
        buffer.name: f"reshape({references[buffer.name]}, {list(buffer.shape)})"
        for buffer in unordered
        if buffer.name in references
    }
    if rows and len(rows) < len(unordered):
        raise BenchmarkError(f"reference: {listed([buffer.name for buffer in unordered])} move together; give each one")
    keys = [f"{'float' if buffer.dtype[0] == 'f' else 'int'}({rows[buffer.name]})" for buffer in unordered if rows]
    return {name: f"sort_rows({text}, {', '.join(keys)})" for name, text in rows.items()}


def _array_stride(buffer: Buffer, fields: Sequence[BufferField]) -> int:
    """Return the stride of a block that is one array, open or of the buffer's own length. Other blocks have none."""
    axes = {(own.shape[:1], own.strides[:1]) for own in fields}
    length, stride = axes.pop() if len(axes) == 1 else ((), ())
    is_one_array = length == (0,) or (length == buffer.shape[:1] and len(fields) == 1)
    return stride[0] if is_one_array else 0


def _item_size(buffer: Buffer) -> int:
    return scalar_size(buffer.dtype) if buffer.encoding is None else ENCODINGS[buffer.encoding].size


def _is_padded(own: BufferField) -> bool:
    return math.prod(own.shape[1:]) * scalar_size(own.scalar) < own.strides[0]


def _padded(buffer: Buffer, own: BufferField, reference: str | None) -> Packed:
    """Lay out an array such as one of vec3, whether or not the manifest's shape counts the padding."""
    width, numbers = own.strides[0] // _item_size(buffer), math.prod(buffer.shape)
    if len(own.shape) > 1 and buffer.shape[1 - len(own.shape) :] == own.shape[1:]:
        return Packed(_contained(f"{buffer.name} (bytes)", [(buffer, _placed(buffer, own))]))
    is_blank = buffer.role == "output" and not (buffer.has_contents or buffer.zeroed)
    if not is_blank or len(own.shape) != 2 or numbers % width:
        return Packed(
            _contained(f"{buffer.name} (bytes)", [(buffer, _dense(buffer))]) if buffer.encoding else (buffer,)
        )
    output = buffer.model_copy(update={"shape": (numbers // width, own.shape[1])})
    cut = f"reshape({reference}, [-1, {width}])[:, :{own.shape[1]}]"
    return Packed(
        _contained(f"{buffer.name} (bytes)", [(output, _placed(output, own))]),
        {buffer.name: cut} if reference and array_names(reference) else {},
    )


def _dense(buffer: Buffer) -> BufferField:
    encoding = ENCODINGS[str(buffer.encoding)]
    blocks = math.prod(buffer.shape) // encoding.elements
    return BufferField(
        name=buffer.name, scalar=str(buffer.encoding), offset=0, shape=(blocks,), strides=(encoding.size,)
    )


def _placed(buffer: Buffer, own: BufferField) -> BufferField:
    """Return a member's field with the length that the manifest gives it."""
    check_type(buffer, own)
    fixed, numbers = math.prod(length or 1 for length in own.shape), math.prod(buffer.shape)
    if numbers % fixed or (numbers != fixed and 0 not in own.shape):
        lengths = ", ".join(str(length or "N") for length in own.shape) or "1"
        raise BenchmarkError(
            f"buffers.{buffer.name}: the shader gives it the shape [{lengths}], not {list(buffer.shape)}"
        )
    shape = tuple(length or numbers // fixed for length in own.shape)
    return own.model_copy(update={"name": buffer.name, "scalar": buffer.encoding or buffer.dtype, "shape": shape})


def _unnamed_part(name: str, own: BufferField, count: int) -> tuple[Buffer, BufferField]:
    encoding = own.scalar if own.scalar in ENCODINGS else None
    part = Buffer.model_validate(
        {
            "name": f"{name}.{own.name}",
            "dtype": "f32" if encoding else own.scalar,
            "shape": (count, *own.shape[1:]),
            "encoding": encoding,
        }
    )
    return part, _placed(part, own)


def _contained(name: str, parts: Sequence[tuple[Buffer, BufferField]]) -> tuple[Buffer, ...]:
    members = [buffer for buffer, _ in parts]
    roles = {buffer.role for buffer in members}
    zeroed = all(buffer.zeroed for buffer in members)
    is_blank = not any(buffer.role == "input" or buffer.has_contents or buffer.zeroed for buffer in members)
    container = Buffer(
        name=name,
        dtype="u8",
        shape=(max(_end(buffer, place) for buffer, place in parts),),
        role="output" if "output" in roles else "scratch" if "scratch" in roles else "input",
        zeroed=zeroed,
        content=None if zeroed or is_blank else "",
        parts=tuple(place for _, place in parts),
    )
    return (*(buffer.model_copy(update={"kind": "host"}) for buffer in members), container)


def _end(buffer: Buffer, place: BufferField) -> int:
    """Return where a part ends. An array ends after its last element's padding, or its length would be one less."""
    last = place.offset + sum((length - 1) * step for length, step in zip(place.shape, place.strides, strict=True))
    return max(last + _item_size(buffer), place.shape[0] * place.strides[0] if place.shape else 0)
