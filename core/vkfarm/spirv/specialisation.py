"""What a module becomes once its specialisation constants have values."""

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
_COMPOSITE_EXTRACT = 81
_SUBGROUP_SCOPE = 3

# OpSpecConstantOp's integer and logical operations, by opcode, on unsigned and on signed operands.
_UNSIGNED: dict[int, Callable[..., Any]] = {
    113: int,
    126: operator.neg,
    128: operator.add,
    130: operator.sub,
    132: operator.mul,
    134: operator.floordiv,
    137: operator.mod,
    164: operator.eq,
    165: operator.ne,
    166: operator.or_,
    167: operator.and_,
    168: operator.not_,
    169: lambda condition, yes, no: yes if condition else no,
    170: operator.eq,
    171: operator.ne,
    172: operator.gt,
    174: operator.ge,
    176: operator.lt,
    178: operator.le,
    194: operator.rshift,
    196: lambda value, bits: value << min(bits, 64),
    197: operator.or_,
    198: operator.xor,
    199: operator.and_,
    200: operator.invert,
}
_SIGNED: dict[int, Callable[..., Any]] = {
    114: int,
    135: lambda a, b: abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1),
    138: lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
    139: operator.mod,
    173: operator.gt,
    175: operator.ge,
    177: operator.lt,
    179: operator.le,
    195: operator.rshift,
}


@dataclass(frozen=True)
class Footprint:
    local_size: tuple[int, ...]
    """Empty where it cannot be worked out."""
    shared_bytes: int
    """Without padding, and without arrays whose length cannot be worked out: the least that a driver needs."""
    matrices: tuple[str, ...]
    """The cooperative-matrix shapes that it multiplies."""


def constant_values(module: Declarations, given: Mapping[int, bytes]) -> dict[int, int]:
    """The bits of each scalar constant that can be worked out, by id."""
    values: dict[int, int] = {}
    for identity, (op, type_id, operands) in module.constants.items():
        if not (scalar := module.scalar(type_id)):
            continue
        spec_id = module.decorations[identity].get(Decoration.SPEC_ID)
        with suppress(LookupError, ArithmeticError, TypeError, ValueError):
            if spec_id is not None and spec_id in given:
                value = int.from_bytes(given[spec_id], "little")
            elif op == Op.SPEC_OPERATION:
                value = _operation(module, values, operands[0], operands[1:])
            elif op in (Op.CONSTANT, Op.SPEC_CONSTANT):
                value = sum(word << 32 * index for index, word in enumerate(operands[:2]))
            else:
                value = op in (Op.TRUE, Op.SPEC_TRUE)
            values[identity] = value % (1 << 8 * min(scalar_size(scalar), 8))
    return values


def _operation(module: Declarations, values: Mapping[int, int], op: int, operands: Words) -> int:
    def signed(identity: int) -> int:
        size = min(scalar_size(module.scalar(module.constants[identity][1])), 8)
        return int.from_bytes(values[identity].to_bytes(size, "little"), "little", signed=True)

    if op == _COMPOSITE_EXTRACT:
        composite, index = operands
        kind, _, parts = module.constants[composite]
        if kind not in (Op.COMPOSITE, Op.SPEC_COMPOSITE):
            raise LookupError
        return values[parts[index]]
    if op in _SIGNED:
        return int(_SIGNED[op](*map(signed, operands)))
    return int(_UNSIGNED[op](*(values[each] for each in operands)))


def local_size_ids(module: Declarations) -> Words:
    """The constants that give the workgroup's size, unless literals do."""
    for identity, (_, _, parts) in module.constants.items():
        if module.decorations[identity].get(Decoration.BUILT_IN) == _WORKGROUP_SIZE:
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
        if op in (Op.VECTOR, Op.MATRIX):
            return size(operands[0]) * operands[1]
        if op == Op.ARRAY:
            return size(operands[0]) * values.get(operands[1], 0)
        if op == Op.STRUCT:
            return sum(map(size, operands))
        return scalar_size(scalar) if (scalar := module.scalar(type_id)) else 0

    types = [
        type_id
        for identity, (storage, type_id) in module.variables.items()
        if storage == Storage.WORKGROUP and identity in module.used
    ]
    aliased = any(Decoration.BLOCK in module.decorations[type_id] for type_id in types)
    return max(map(size, types)) if aliased else sum(map(size, types))


def _matrices(module: Declarations, values: Mapping[int, int]) -> tuple[str, ...]:
    shapes = set()
    for product in module.products:
        a, b, *_ = types = [module.types[type_id][1] for type_id in product]
        with suppress(KeyError):
            if values[a[1]] == _SUBGROUP_SCOPE:
                scalars = ",".join(module.scalar(each[0]) for each in types)
                shapes.add(f"{values[a[2]]}x{values[b[3]]}x{values[a[3]]}:{scalars}")
    return tuple(sorted(shapes))
