"""The layout of a storage buffer is read from its declaration here."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from vkfarm.model import limits
from vkfarm.model.fields import BufferField
from vkfarm.spirv.binary import Declarations, Decoration, Op, scalar_size

SLANG_WRAPPERS = ("_Array_", "_MatrixStorage_")
"""Slang wraps an array or a matrix in a struct whose name starts like this."""


class _Place(NamedTuple):
    names: tuple[str, ...] = ()
    offset: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    def along(self, length: int, stride: int) -> "_Place":
        return self._replace(shape=(*self.shape, length), strides=(*self.strides, stride))


def storage_fields(module: Declarations, values: Mapping[int, int], block: int) -> tuple[BufferField, ...]:
    """Return the block's fields, or none if they are too many or the module does not fix their places."""

    def walk(type_id: int, place: _Place, layout: Mapping[int, int]) -> Iterator[BufferField]:
        op, operands = module.types[type_id]
        if op == Op.TYPE_STRUCT and operands:
            wraps = type_id == block or module.names.get(type_id, "").startswith(SLANG_WRAPPERS)
            wrapper = wraps and len(operands) == 1
            for index, inner in enumerate(operands):
                own = module.decorations[type_id, index]
                label = module.names.get((type_id, index)) or f"member{index}"
                names = place.names if wrapper else (*place.names, label)
                yield from walk(inner, place._replace(names=names, offset=place.offset + own[Decoration.OFFSET]), own)
        elif op in (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY):
            length = values[operands[1]] if op == Op.TYPE_ARRAY else 0
            stride = module.decorations[type_id][Decoration.ARRAY_STRIDE]
            yield from walk(operands[0], place.along(length, stride), layout)
        elif op == Op.TYPE_MATRIX:
            component, rows = module.types[operands[0]][1]
            steps = (layout[Decoration.MATRIX_STRIDE], scalar_size(module.scalar(component)))
            across, down = steps[::-1] if Decoration.ROW_MAJOR in layout else steps
            yield from walk(component, place.along(operands[1], across).along(rows, down), layout)
        elif op == Op.TYPE_VECTOR:
            yield from walk(operands[0], place.along(operands[1], scalar_size(module.scalar(operands[0]))), layout)
        else:
            scalar = "u64" if op == Op.TYPE_POINTER else module.scalar(type_id)
            scalar_size(scalar)  # Any other type raises.
            yield BufferField(
                name=".".join(place.names), scalar=scalar, offset=place.offset, shape=place.shape, strides=place.strides
            )

    try:
        fields = tuple(islice(walk(block, _Place(), {}), limits.FIELDS + 1))
    except (LookupError, ValueError):
        return ()
    return fields if len(fields) <= limits.FIELDS else ()
