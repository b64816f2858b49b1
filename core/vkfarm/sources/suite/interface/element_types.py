"""A buffer's `dtype` is checked against the types that the shader declares for it."""

import math
from collections.abc import Sequence

from vkfarm.errors import BenchmarkError
from vkfarm.model.encodings import ENCODINGS
from vkfarm.model.fields import BufferField
from vkfarm.model.plan import Buffer
from vkfarm.spirv.binary import scalar_size
from vkfarm.spirv.reflect import ShaderResource
from vkfarm.util.text import listed


def check_type(buffer: Buffer, member: BufferField) -> None:
    """Raise unless the buffer can be this member of a struct."""
    given = buffer.encoding or buffer.dtype
    if _is_block(given) or scalar_size(given) != scalar_size(member.scalar) or not _holds(member.scalar, given):
        raise BenchmarkError(f"buffers.{buffer.name}: it is {member.scalar} in the shader, but dtype is {given}")


def check_declarations(buffer: Buffer, resources: Sequence[ShaderResource]) -> None:
    """Raise unless one of the shader's declarations can read the buffer's type."""
    given, layouts = buffer.encoding or buffer.dtype, [resource.fields for resource in resources]
    if not layouts or not all(layouts) or any(_reads(fields, given) for fields in layouts):
        return
    scalars = listed(list(dict.fromkeys(member.scalar for fields in layouts for member in fields)))
    if _is_block(given) and len(layouts[0]) > 1:
        scalars = f"structs of {_stride(layouts[0])} bytes"
        given += f", whose blocks have {ENCODINGS[given].size}"
    raise BenchmarkError(
        f"buffers.{buffer.name}: the shader's '{resources[0].name}' holds {scalars}, but dtype is {given}; "
        "if the shader is meant to read these bits as its own type, add `reinterpret = true`"
    )


def _reads(fields: Sequence[BufferField], given: str) -> bool:
    if not _is_block(given):
        return given in ("u8", "i8") or any(_holds(member.scalar, given) for member in fields)
    if len(fields) > 1:
        return math.gcd(_stride(fields), ENCODINGS[given].size) == ENCODINGS[given].size
    return fields[0].scalar[0] in "iu"


def _holds(declared: str, given: str) -> bool:
    """Return whether a shader's type is a usual way to read another: unsigned words carry any bits."""
    if declared == given or declared[0] == "u":
        return True
    return declared[0] == "i" and (given[0] in "iu" or scalar_size(given) < scalar_size(declared))


def _is_block(name: str) -> bool:
    return name in ENCODINGS and ENCODINGS[name].elements > 1


def _stride(fields: Sequence[BufferField]) -> int:
    return (*fields[-1].strides, 0)[0]
