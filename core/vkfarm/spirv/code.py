"""This module walks the instructions of a module's functions, and tells their ids from their literals."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from vkfarm.spirv.binary import COOPERATIVE_MATRICES, Declarations, Op, Words, instructions


class Extended(IntEnum):
    """These are instructions of the set GLSL.std.450."""

    SIN = 13
    LOG2 = 30
    INVERSE_SQRT = 32
    F_MIN = 37
    F_MAX = 40
    F_CLAMP = 43
    STEP = 48
    SMOOTH_STEP = 49
    FMA = 50
    PACK_HALF_2X16 = 58
    UNPACK_SNORM_2X16 = 60
    UNPACK_HALF_2X16 = 62
    UNPACK_DOUBLE_2X32 = 65
    LENGTH = 66
    DISTANCE = 67
    NORMALIZE = 69
    FIND_U_MSB = 75
    N_MIN = 79
    N_MAX = 80
    N_CLAMP = 81


MOVES = frozenset({Op.PHI, Op.SELECT, Op.BITCAST, *range(Op.VECTOR_EXTRACT_DYNAMIC, Op.COPY_OBJECT + 1)})
"""These instructions pass their operands' bits on unchanged."""
_FIRST_EXTENSION = 4096
_ID_OPERANDS: dict[int, slice] = {
    **dict.fromkeys((Op.LOAD, Op.COMPOSITE_EXTRACT, Op.ARRAY_LENGTH, Op.BRANCH_CONDITIONAL, Op.SWITCH), slice(1)),
    **dict.fromkeys((Op.STORE, Op.COPY_MEMORY, Op.VECTOR_SHUFFLE, Op.COMPOSITE_INSERT), slice(2)),
    **dict.fromkeys((Op.COOPERATIVE_MATRIX_MUL_ADD_KHR, Op.COOPERATIVE_MATRIX_LOAD_KHR, Op.IMAGE_WRITE), slice(3)),
    **dict.fromkeys((Op.LOOP_MERGE, Op.SELECTION_MERGE, Op.FUNCTION, Op.LINE, Op.VARIABLE), slice(0)),
    Op.EXT_INST: slice(2, None),
    Op.PHI: slice(0, None, 2),
}
"""These instructions have literals or labels among their operands. Any other's operands are all taken for ids."""


class Instruction(NamedTuple):
    op: int
    type: int
    result: int
    """The type and the result are 0 where it has none."""
    operands: Words

    @property
    def ids(self) -> Words:
        """Return the values that it uses."""
        return self.operands[_ID_OPERANDS.get(self.op, slice(None))]

    @property
    def extended(self) -> int:
        """Return its number in GLSL.std.450, or 0."""
        return self.operands[1] if self.op == Op.EXT_INST else 0


def body(module: Declarations, code: bytes) -> Iterator[Instruction]:
    """Yield the instructions of all functions, without debugging information."""
    in_functions, void, types = False, 0, set(module.types)
    for op, words in instructions(code):
        in_functions = in_functions or op == Op.FUNCTION
        if op == Op.TYPE_VOID:
            void = words[0]
        elif not in_functions and op >= _FIRST_EXTENSION and op not in (Op.DECORATE_STRING, Op.MEMBER_DECORATE_STRING):
            types.update(words[:1])  # An extension's declaration is a type, or begins with one.
        elif in_functions and words[1:] and (words[0] in types or words[0] == void):
            if op != Op.EXT_INST or words[0] != void:
                yield Instruction(op, words[0], words[1], words[2:])
        elif in_functions:
            yield Instruction(op, 0, 0, words)


def component(module: Declarations, type_id: int) -> str:
    """Return the scalar type of a scalar, a vector or a matrix, or "" for any other type."""
    op, operands = module.types.get(type_id, (0, ()))
    if op in (Op.TYPE_VECTOR, Op.TYPE_MATRIX, *COOPERATIVE_MATRICES):
        return component(module, operands[0])
    return module.scalar(type_id)
