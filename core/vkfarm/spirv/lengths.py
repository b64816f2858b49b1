"""This module rewrites a module so that the lengths which it asks of its buffers are constants."""

import struct
from collections.abc import Mapping

from vkfarm.spirv.binary import Declarations, Decoration, Op, Words, instructions
from vkfarm.spirv.reflect import slot


def with_fixed_lengths(code: bytes, sizes: Mapping[tuple[int, int], int]) -> bytes:
    """Return a module that takes the buffers of these sets and bindings to have these sizes, whatever is bound."""
    module, steps = Declarations(code), list(instructions(code))
    (next_id,) = struct.unpack_from("<I", code, 12)
    constants: list[tuple[int, Words]] = []
    for place, (op, operands) in enumerate(steps):
        if op != Op.ARRAY_LENGTH or operands[2] not in module.variables:
            continue
        type_id, result, variable, member = operands
        if (size := sizes.get(slot(module, variable))) is not None:
            block = module.variables[variable][1]
            stride = module.decorations[module.types[block][1][member]][Decoration.ARRAY_STRIDE]
            length = max(0, size - module.decorations[block, member][Decoration.OFFSET]) // stride
            constants.append((Op.CONSTANT, (type_id, next_id, length)))
            steps[place] = (Op.COPY_OBJECT, (type_id, result, next_id))
            next_id += 1
    first_function = next(place for place, (op, _) in enumerate(steps) if op == Op.FUNCTION)
    steps[first_function:first_function] = constants
    words = [word for op, operands in steps for word in ((len(operands) + 1) << 16 | op, *operands)]
    return code[:12] + struct.pack("<I", next_id) + code[16:20] + struct.pack(f"<{len(words)}I", *words)
