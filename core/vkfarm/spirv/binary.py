"""A SPIR-V module's declarations, as tables by id."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum

Words = tuple[int, ...]

_MAGIC = b"\x03\x02\x23\x07"


class Op(IntEnum):
    SOURCE_CONTINUED = 2
    SOURCE = 3
    SOURCE_EXTENSION = 4
    NAME = 5
    MEMBER_NAME = 6
    EXTENSION = 10
    ENTRY_POINT = 15
    EXECUTION_MODE = 16
    CAPABILITY = 17
    BOOL = 20
    INT = 21
    FLOAT = 22
    VECTOR = 23
    MATRIX = 24
    IMAGE = 25
    SAMPLED_IMAGE = 27
    ARRAY = 28
    RUNTIME_ARRAY = 29
    STRUCT = 30
    POINTER = 32
    TRUE = 41
    FALSE = 42
    CONSTANT = 43
    COMPOSITE = 44
    SPEC_TRUE = 48
    SPEC_FALSE = 49
    SPEC_CONSTANT = 50
    SPEC_COMPOSITE = 51
    SPEC_OPERATION = 52
    FUNCTION = 54
    VARIABLE = 59
    DECORATE = 71
    MEMBER_DECORATE = 72
    MODULE_PROCESSED = 330
    EXECUTION_MODE_ID = 331
    COOPERATIVE_MATRIX = 4456
    COOPERATIVE_MULTIPLY = 4459


class Decoration(IntEnum):
    SPEC_ID = 1
    BLOCK = 2
    BUFFER_BLOCK = 3
    ROW_MAJOR = 4
    ARRAY_STRIDE = 6
    MATRIX_STRIDE = 7
    BUILT_IN = 11
    BINDING = 33
    DESCRIPTOR_SET = 34
    OFFSET = 35


class Storage(IntEnum):
    UNIFORM_CONSTANT = 0
    UNIFORM = 2
    WORKGROUP = 4
    PUSH_CONSTANT = 9
    STORAGE_BUFFER = 12


_COMPUTE = 5
_SUBGROUP_OPERATIONS = range(334, 367)
_ONLY_FOR_READERS = {Op.SOURCE_CONTINUED, Op.SOURCE, Op.SOURCE_EXTENSION, Op.NAME, Op.MEMBER_NAME, Op.MODULE_PROCESSED}
# The operands that may name a variable: in calls, loads, stores, copies, access chains, array lengths and atomics.
_POINTER_OPERANDS = {57: slice(3, None), 62: slice(0, 1), 63: slice(0, 2), 228: slice(0, 1)} | dict.fromkeys(
    (60, 61, 65, 66, 67, 68, 83, 227, *range(229, 243), 5614, 5615, 6035), slice(2, 3)
)


def instructions(code: bytes) -> Iterator[tuple[int, Words]]:
    if len(code) < 20 or len(code) % 4 or code[:4] != _MAGIC:
        raise ValueError("it does not start like SPIR-V")
    words = struct.unpack(f"<{len(code) // 4}I", code)
    at = 5
    while at < len(words):
        end = at + (words[at] >> 16)
        if not at < end <= len(words):
            raise ValueError("it is cut short")
        yield words[at] & 0xFFFF, words[at + 1 : end]
        at = end


def without_names(code: bytes) -> bytes:
    """So that a rename changes no plan, even where no optimiser has removed the names."""
    words: list[int] = []
    for op, operands in instructions(code):
        if op not in _ONLY_FOR_READERS:
            words += ((len(operands) + 1) << 16 | op, *operands)
    return code[:20] + struct.pack(f"<{len(words)}I", *words)


def _text(words: Words) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")


class Declarations:
    """A malformed module gives a ValueError or a LookupError, here or when its tables are followed."""

    def __init__(self, code: bytes) -> None:
        self.capabilities: set[int] = set()
        self.extensions: set[str] = set()
        """SPIR-V's, and GLSL's where the module still lists them."""
        self.main: int | None = None
        self.modes: dict[int, Words] = {}
        self.names: dict[int | tuple[int, int], str] = {}
        self.decorations: defaultdict[int | tuple[int, int], dict[int, int]] = defaultdict(dict)
        """By id, or by a struct's id and a member's index, as the names are."""
        self.types: dict[int, tuple[int, Words]] = {}
        self.constants: dict[int, tuple[int, int, Words]] = {}
        """The instruction, the type and the operands, each after those that it uses."""
        self.variables: dict[int, tuple[int, int]] = {}
        """The storage class and the type pointed to."""
        self.used: set[int] = set()
        self.subgroup_types: set[int] = set()
        self.products: set[Words] = set()
        """The types of A, B, C and the result in each cooperative-matrix product."""
        self._matrices: dict[int, int] = {}
        in_functions = False
        for op, operands in instructions(code):
            in_functions = in_functions or op == Op.FUNCTION
            (self._note_use if in_functions else self._declare)(op, operands)
        self.version = (code[6], code[5])

    def _declare(self, op: int, operands: Words) -> None:
        if op == Op.CAPABILITY:
            self.capabilities.add(operands[0])
        elif op in (Op.EXTENSION, Op.SOURCE_EXTENSION):
            self.extensions.add(_text(operands))
        elif op == Op.ENTRY_POINT and operands[0] == _COMPUTE and _text(operands[2:]) == "main":
            self.main = operands[1]
        elif op in (Op.EXECUTION_MODE, Op.EXECUTION_MODE_ID) and operands[0] == self.main:
            self.modes[operands[1]] = operands[2:]
        elif op == Op.NAME:
            self.names[operands[0]] = _text(operands[1:])
        elif op == Op.MEMBER_NAME:
            self.names[operands[0], operands[1]] = _text(operands[2:])
        elif op == Op.DECORATE:
            self.decorations[operands[0]][operands[1]] = operands[2] if operands[2:] else 0
        elif op == Op.MEMBER_DECORATE:
            self.decorations[operands[0], operands[1]][operands[2]] = operands[3] if operands[3:] else 0
        elif Op.BOOL <= op <= Op.POINTER or op == Op.COOPERATIVE_MATRIX:
            self.types[operands[0]] = (op, operands[1:])
        elif Op.TRUE <= op <= Op.SPEC_OPERATION:
            self.constants[operands[1]] = (op, operands[0], operands[2:])
            self._note_use(op, operands)
        elif op == Op.VARIABLE and operands[0] in self.types:
            self.variables[operands[1]] = (operands[2], self.types[operands[0]][1][1])

    def _note_use(self, op: int, operands: Words) -> None:
        if op in _POINTER_OPERANDS:
            self.used.update(operands[_POINTER_OPERANDS[op]])
        elif op in _SUBGROUP_OPERATIONS:
            self.subgroup_types.add(operands[0])
        if operands[1:] and self.types.get(operands[0], (0,))[0] == Op.COOPERATIVE_MATRIX:
            self._matrices[operands[1]] = operands[0]
        if op == Op.COOPERATIVE_MULTIPLY and all(each in self._matrices for each in operands[2:5]):
            self.products.add((*(self._matrices[each] for each in operands[2:5]), operands[0]))

    def scalar(self, type_id: int) -> str:
        """A type as the manifest spells it, such as `u32`; empty if it is no scalar."""
        op, operands = self.types.get(type_id, (0, ()))
        if op == Op.INT:
            return f"{'i' if operands[1] else 'u'}{operands[0]}"
        if op == Op.FLOAT:
            return f"{'bf' if operands[1:] else 'f'}{operands[0]}"
        return "bool" if op == Op.BOOL else ""


def scalar_size(scalar: str) -> int:
    return 4 if scalar == "bool" else int(scalar.lstrip("biuf")) // 8
