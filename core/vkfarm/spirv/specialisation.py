"""Specialisation works out what a module becomes once its specialisation constants have values."""

import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from vkfarm.spirv.binary import Declarations, Decoration, Op, Storage, Words, scalar_size

LOCAL_SIZE_ID = 38
_LOCAL_SIZE = 17
_WORKGROUP_SIZE = 25
_SUBGROUP_SCOPE = 3

# These tables hold OpSpecConstantOp's integer and logical operations, on unsigned and on signed operands.
_UNSIGNED: dict[int, Callable[..., Any]] = {
    Op.U_CONVERT: int,
    Op.S_NEGATE: operator.neg,
    Op.I_ADD: operator.add,
    Op.I_SUB: operator.sub,
    Op.I_MUL: operator.mul,
    Op.U_DIV: operator.floordiv,
    Op.U_MOD: operator.mod,
    Op.LOGICAL_EQUAL: operator.eq,
    Op.LOGICAL_NOT_EQUAL: operator.ne,
    Op.LOGICAL_OR: operator.or_,
    Op.LOGICAL_AND: operator.and_,
    Op.LOGICAL_NOT: operator.not_,
    Op.SELECT: lambda condition, yes, no: yes if condition else no,
    Op.I_EQUAL: operator.eq,
    Op.I_NOT_EQUAL: operator.ne,
    Op.U_GREATER_THAN: operator.gt,
    Op.U_GREATER_THAN_EQUAL: operator.ge,
    Op.U_LESS_THAN: operator.lt,
    Op.U_LESS_THAN_EQUAL: operator.le,
    Op.SHIFT_RIGHT_LOGICAL: operator.rshift,
    Op.SHIFT_LEFT_LOGICAL: lambda value, bits: value << min(bits, 64),
    Op.BITWISE_OR: operator.or_,
    Op.BITWISE_XOR: operator.xor,
    Op.BITWISE_AND: operator.and_,
    Op.NOT: operator.invert,
}
_SIGNED: dict[int, Callable[..., Any]] = {
    Op.S_CONVERT: int,
    Op.S_DIV: lambda a, b: abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1),
    Op.S_REM: lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
    Op.S_MOD: operator.mod,
    Op.S_GREATER_THAN: operator.gt,
    Op.S_GREATER_THAN_EQUAL: operator.ge,
    Op.S_LESS_THAN: operator.lt,
    Op.S_LESS_THAN_EQUAL: operator.le,
    Op.SHIFT_RIGHT_ARITHMETIC: operator.rshift,
}


@dataclass(frozen=True)
class Footprint:
    """A footprint is what a specialised module demands of a device."""

    local_size: tuple[int, ...]
    """The workgroup's size is empty where it cannot be worked out."""
    shared_bytes: int
    """A driver needs at least this much. Padding and arrays of unknown length are not counted."""
    matrices: tuple[str, ...]
    """The module multiplies cooperative matrices of these shapes."""


def constant_values(module: Declarations, given: Mapping[int, bytes]) -> dict[int, int]:
    """Return the bits of each scalar constant that can be worked out, by id."""
    values: dict[int, int] = {}
    for result_id, (op, type_id, operands) in module.constants.items():
        if not (scalar := module.scalar(type_id)):
            continue
        spec_id = module.decorations[result_id].get(Decoration.SPEC_ID)
        with suppress(LookupError, ArithmeticError, TypeError, ValueError):
            if spec_id is not None and spec_id in given:
                value = int.from_bytes(given[spec_id], "little")
            elif op == Op.SPEC_CONSTANT_OP:
                value = _operation(module, values, operands[0], operands[1:])
            elif op in (Op.CONSTANT, Op.SPEC_CONSTANT):
                value = sum(word << 32 * index for index, word in enumerate(operands[:2]))
            else:
                value = op in (Op.CONSTANT_TRUE, Op.SPEC_CONSTANT_TRUE)
            values[result_id] = value % (1 << 8 * min(scalar_size(scalar), 8))
    return values


def _operation(module: Declarations, values: Mapping[int, int], op: int, operands: Words) -> int:
    def signed(result_id: int) -> int:
        size = min(scalar_size(module.scalar(module.constants[result_id][1])), 8)
        return int.from_bytes(values[result_id].to_bytes(size, "little"), "little", signed=True)

    if op == Op.COMPOSITE_EXTRACT:
        composite, index = operands
        kind, _, parts = module.constants[composite]
        if kind not in (Op.CONSTANT_COMPOSITE, Op.SPEC_CONSTANT_COMPOSITE):
            raise LookupError
        return values[parts[index]]
    if op in _SIGNED:
        return int(_SIGNED[op](*map(signed, operands)))
    return int(_UNSIGNED[op](*(values[operand] for operand in operands)))


def local_size_ids(module: Declarations) -> Words:
    """Return the ids of the constants that give the workgroup's size, or none if literals give it."""
    for result_id, (_, _, parts) in module.constants.items():
        if module.decorations[result_id].get(Decoration.BUILT_IN) == _WORKGROUP_SIZE:
            return parts
    return module.modes.get(LOCAL_SIZE_ID, ())


def footprint(module: Declarations, given: Mapping[int, bytes]) -> Footprint:
    values = constant_values(module, given)
    local_size = module.modes.get(_LOCAL_SIZE, ())
    if parts := local_size_ids(module):
        local_size = tuple(values[part] for part in parts) if values.keys() >= set(parts) else ()
    return Footprint(local_size, _shared_bytes(module, values), _matrices(module, values))


def _shared_bytes(module: Declarations, values: Mapping[int, int]) -> int:
    @cache
    def size(type_id: int) -> int:
        op, operands = module.types.get(type_id, (0, ()))
        if op in (Op.TYPE_VECTOR, Op.TYPE_MATRIX):
            return size(operands[0]) * operands[1]
        if op == Op.TYPE_ARRAY:
            return size(operands[0]) * values.get(operands[1], 0)
        if op == Op.TYPE_STRUCT:
            return sum(map(size, operands))
        return scalar_size(scalar) if (scalar := module.scalar(type_id)) else 0

    types = [
        type_id
        for result_id, (storage, type_id) in module.variables.items()
        if storage == Storage.WORKGROUP and result_id in module.used
    ]
    aliased = any(Decoration.BLOCK in module.decorations[type_id] for type_id in types)
    return max(map(size, types)) if aliased else sum(map(size, types))


def _matrices(module: Declarations, values: Mapping[int, int]) -> tuple[str, ...]:
    shapes = set()
    for product in module.products:
        a, b, *_ = types = [module.types[type_id][1] for type_id in product]
        with suppress(KeyError):
            if values[a[1]] == _SUBGROUP_SCOPE:
                scalars = ",".join(module.scalar(matrix[0]) for matrix in types)
                shapes.add(f"{values[a[2]]}x{values[b[3]]}x{values[a[3]]}:{scalars}")
    return tuple(sorted(shapes))
