"""This module tells whether a part of a shader's grid can be run alone, and makes that part do only its own share."""

import struct

from vkfarm.spirv.binary import ATOMIC_UPDATES, BuiltIn, Declarations, Decoration, Op, Storage, Words, instructions
from vkfarm.spirv.code import body

_VULKAN_MEMORY_MODEL = 5345
_CHAINS = (Op.ACCESS_CHAIN, Op.IN_BOUNDS_ACCESS_CHAIN)


def may_cooperate(code: bytes) -> bool:
    """Return whether workgroups may see each other's writes, as they must to wait or to share a queue of work."""
    module = Declarations(code)
    if any(Decoration.COHERENT in found or Decoration.VOLATILE in found for found in module.decorations.values()):
        return True
    steps = list(body(module, code))
    shared = {variable for variable, (storage, _) in module.variables.items() if storage == Storage.WORKGROUP}
    for step in steps:
        if step.op in _CHAINS and step.operands[0] in shared:
            shared.add(step.result)
    atomics = {
        step.result for step in steps if step.op in (Op.ATOMIC_LOAD, *ATOMIC_UPDATES) and step.operands[0] not in shared
    }
    if _VULKAN_MEMORY_MODEL in module.capabilities:  # Coherence is then a flag of each access.
        return bool(atomics)
    return any(not atomics.isdisjoint(step.ids) for step in steps)


def with_fixed_grid(code: bytes, grid: tuple[int, int, int]) -> bytes | None:
    """Return the module with `grid` as the value of gl_NumWorkGroups, or None if it reads that by a computed index."""
    module = Declarations(code)
    variables = [
        variable
        for variable in module.variables
        if module.decorations[variable].get(Decoration.BUILT_IN) == BuiltIn.NUM_WORKGROUPS
    ]
    (bound,) = struct.unpack_from("<I", code, 12)
    constants: list[tuple[int, Words]] = []
    values: dict[int, int] = {}  # Each pointer into the built-in has the constant that a load from it gives.
    for variable in variables:
        vector = module.variables[variable][1]
        scalar = module.types[vector][1][0]
        constants += [(Op.CONSTANT, (scalar, bound + axis, count)) for axis, count in enumerate(grid)]
        constants.append((Op.CONSTANT_COMPOSITE, (vector, bound + 3, bound, bound + 1, bound + 2)))
        values[variable], bound = bound + 3, bound + 4
    words: list[int] = []
    for op, operands in instructions(code):
        written = [(op, operands)]
        if op == Op.FUNCTION:
            written, constants = [*constants, *written], []
        elif op == Op.LOAD and operands[2] in values:
            written = [(Op.COPY_OBJECT, (*operands[:2], values[operands[2]]))]
        elif op in _CHAINS and operands[2] in values:
            kind, _, index = module.constants.get(operands[-1], (0, 0, ()))
            if kind != Op.CONSTANT or index[0] > 2:
                return None
            values[operands[1]] = values[operands[2]] - 3 + index[0]
        elif op in (Op.COPY_OBJECT, Op.COPY_MEMORY) and operands[2 if op == Op.COPY_OBJECT else 1] in values:
            return None
        for opcode, arguments in written:
            words += ((len(arguments) + 1) << 16 | opcode, *arguments)
    return code[:12] + struct.pack("<I", bound) + code[16:20] + struct.pack(f"<{len(words)}I", *words)
