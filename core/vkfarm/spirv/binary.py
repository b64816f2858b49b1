"""A SPIR-V binary is parsed here into tables of its declarations, by id."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum

Words = tuple[int, ...]

_MAGIC = b"\x03\x02\x23\x07"


class Op(IntEnum):
    """These are the opcodes that vkfarm reads, under the specification's names."""

    SOURCE_CONTINUED = 2
    SOURCE = 3
    SOURCE_EXTENSION = 4
    NAME = 5
    MEMBER_NAME = 6
    LINE = 8
    EXTENSION = 10
    EXT_INST = 12
    ENTRY_POINT = 15
    EXECUTION_MODE = 16
    CAPABILITY = 17
    TYPE_VOID = 19
    TYPE_BOOL = 20
    TYPE_INT = 21
    TYPE_FLOAT = 22
    TYPE_VECTOR = 23
    TYPE_MATRIX = 24
    TYPE_IMAGE = 25
    TYPE_SAMPLER = 26
    TYPE_SAMPLED_IMAGE = 27
    TYPE_ARRAY = 28
    TYPE_RUNTIME_ARRAY = 29
    TYPE_STRUCT = 30
    TYPE_POINTER = 32
    CONSTANT_TRUE = 41
    CONSTANT_FALSE = 42
    CONSTANT = 43
    CONSTANT_COMPOSITE = 44
    SPEC_CONSTANT_TRUE = 48
    SPEC_CONSTANT_FALSE = 49
    SPEC_CONSTANT = 50
    SPEC_CONSTANT_COMPOSITE = 51
    SPEC_CONSTANT_OP = 52
    FUNCTION = 54
    FUNCTION_PARAMETER = 55
    FUNCTION_CALL = 57
    VARIABLE = 59
    IMAGE_TEXEL_POINTER = 60
    LOAD = 61
    STORE = 62
    COPY_MEMORY = 63
    ACCESS_CHAIN = 65
    IN_BOUNDS_ACCESS_CHAIN = 66
    PTR_ACCESS_CHAIN = 67
    ARRAY_LENGTH = 68
    DECORATE = 71
    MEMBER_DECORATE = 72
    VECTOR_EXTRACT_DYNAMIC = 77
    VECTOR_SHUFFLE = 79
    COMPOSITE_EXTRACT = 81
    COMPOSITE_INSERT = 82
    COPY_OBJECT = 83
    IMAGE_FETCH = 95
    IMAGE_READ = 98
    IMAGE_WRITE = 99
    IMAGE = 100
    IMAGE_QUERY_SIZE = 104
    CONVERT_S_TO_F = 111
    CONVERT_U_TO_F = 112
    U_CONVERT = 113
    S_CONVERT = 114
    F_CONVERT = 115
    QUANTIZE_TO_F16 = 116
    BITCAST = 124
    S_NEGATE = 126
    I_ADD = 128
    F_ADD = 129
    I_SUB = 130
    F_SUB = 131
    I_MUL = 132
    U_DIV = 134
    S_DIV = 135
    F_DIV = 136
    U_MOD = 137
    S_REM = 138
    S_MOD = 139
    VECTOR_TIMES_MATRIX = 144
    MATRIX_TIMES_VECTOR = 145
    MATRIX_TIMES_MATRIX = 146
    DOT = 148
    LOGICAL_EQUAL = 164
    LOGICAL_NOT_EQUAL = 165
    LOGICAL_OR = 166
    LOGICAL_AND = 167
    LOGICAL_NOT = 168
    SELECT = 169
    I_EQUAL = 170
    I_NOT_EQUAL = 171
    U_GREATER_THAN = 172
    S_GREATER_THAN = 173
    U_GREATER_THAN_EQUAL = 174
    S_GREATER_THAN_EQUAL = 175
    U_LESS_THAN = 176
    S_LESS_THAN = 177
    U_LESS_THAN_EQUAL = 178
    S_LESS_THAN_EQUAL = 179
    F_ORD_EQUAL = 180
    F_UNORD_GREATER_THAN_EQUAL = 191
    SHIFT_RIGHT_LOGICAL = 194
    SHIFT_RIGHT_ARITHMETIC = 195
    SHIFT_LEFT_LOGICAL = 196
    BITWISE_OR = 197
    BITWISE_XOR = 198
    BITWISE_AND = 199
    NOT = 200
    BIT_FIELD_S_EXTRACT = 202
    BIT_FIELD_U_EXTRACT = 203
    BIT_REVERSE = 204
    BIT_COUNT = 205
    CONTROL_BARRIER = 224
    MEMORY_BARRIER = 225
    ATOMIC_LOAD = 227
    ATOMIC_STORE = 228
    ATOMIC_EXCHANGE = 229
    ATOMIC_XOR = 242
    PHI = 245
    LOOP_MERGE = 246
    SELECTION_MERGE = 247
    LABEL = 248
    BRANCH = 249
    BRANCH_CONDITIONAL = 250
    SWITCH = 251
    RETURN_VALUE = 254
    MODULE_PROCESSED = 330
    EXECUTION_MODE_ID = 331
    GROUP_NON_UNIFORM_ALL = 334
    GROUP_NON_UNIFORM_F_ADD = 350
    GROUP_NON_UNIFORM_F_MIN = 355
    GROUP_NON_UNIFORM_F_MAX = 358
    GROUP_NON_UNIFORM_QUAD_SWAP = 366
    S_DOT = 4450
    SU_DOT_ACC_SAT = 4455
    TYPE_COOPERATIVE_MATRIX_KHR = 4456
    COOPERATIVE_MATRIX_LOAD_KHR = 4457
    COOPERATIVE_MATRIX_STORE_KHR = 4458
    COOPERATIVE_MATRIX_MUL_ADD_KHR = 4459
    TYPE_COOPERATIVE_MATRIX_NV = 5358
    COOPERATIVE_MATRIX_MUL_ADD_NV = 5361
    COOPERATIVE_MATRIX_REDUCE_NV = 5366
    COOPERATIVE_MATRIX_LOAD_TENSOR_NV = 5367
    COOPERATIVE_MATRIX_PER_ELEMENT_OP_NV = 5369
    ATOMIC_F_MIN_EXT = 5614
    ATOMIC_F_MAX_EXT = 5615
    DECORATE_STRING = 5632
    MEMBER_DECORATE_STRING = 5633
    ATOMIC_F_ADD_EXT = 6035


class Decoration(IntEnum):
    RELAXED_PRECISION = 0
    SPEC_ID = 1
    BLOCK = 2
    BUFFER_BLOCK = 3
    ROW_MAJOR = 4
    ARRAY_STRIDE = 6
    MATRIX_STRIDE = 7
    BUILT_IN = 11
    VOLATILE = 21
    COHERENT = 23
    NON_WRITABLE = 24
    BINDING = 33
    DESCRIPTOR_SET = 34
    OFFSET = 35


class BuiltIn(IntEnum):
    NUM_WORKGROUPS = 24
    SUBGROUP_SIZE = 36


class Storage(IntEnum):
    UNIFORM_CONSTANT = 0
    UNIFORM = 2
    WORKGROUP = 4
    PUSH_CONSTANT = 9
    STORAGE_BUFFER = 12
    PHYSICAL_STORAGE_BUFFER = 5349


COOPERATIVE_MATRICES = (Op.TYPE_COOPERATIVE_MATRIX_KHR, Op.TYPE_COOPERATIVE_MATRIX_NV)
_COMPUTE_MODEL = 5
_FLOAT_ENCODINGS = {0: "bf16", 4214: "f8e4m3", 4215: "f8e5m2"}
_SUBGROUP_OPERATIONS = range(Op.GROUP_NON_UNIFORM_ALL, Op.GROUP_NON_UNIFORM_QUAD_SWAP + 1)
_DEBUG_INSTRUCTIONS = {
    Op.SOURCE_CONTINUED,
    Op.SOURCE,
    Op.SOURCE_EXTENSION,
    Op.NAME,
    Op.MEMBER_NAME,
    Op.MODULE_PROCESSED,
}
ATOMIC_UPDATES = (
    *range(Op.ATOMIC_EXCHANGE, Op.ATOMIC_XOR + 1),
    Op.ATOMIC_F_MIN_EXT,
    Op.ATOMIC_F_MAX_EXT,
    Op.ATOMIC_F_ADD_EXT,
)
# Aligned, MakePointerAvailable, MakePointerVisible and the two alias masks each add a word to a memory operand.
_MEMORY_BITS_WITH_A_WORD = 0x2 | 0x8 | 0x10 | 0x10000 | 0x20000
# For each instruction that may name a variable or a function, this gives the operands that do.
_POINTER_OPERANDS: dict[int, slice] = {
    Op.FUNCTION_CALL: slice(2, None),
    Op.COOPERATIVE_MATRIX_REDUCE_NV: slice(4, 5),
    Op.COOPERATIVE_MATRIX_PER_ELEMENT_OP_NV: slice(3, None),
    Op.COPY_MEMORY: slice(0, 2),
    **dict.fromkeys((Op.STORE, Op.ATOMIC_STORE), slice(0, 1)),
    **dict.fromkeys((Op.LOAD, Op.ATOMIC_LOAD, *ATOMIC_UPDATES), slice(2, 3)),
    **dict.fromkeys((Op.ACCESS_CHAIN, Op.IN_BOUNDS_ACCESS_CHAIN, Op.PTR_ACCESS_CHAIN), slice(2, 3)),
    **dict.fromkeys((Op.IMAGE_TEXEL_POINTER, Op.ARRAY_LENGTH, Op.COPY_OBJECT), slice(2, 3)),
}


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
    """Strip the names and source text, so that a rename changes no plan even where no optimiser has run."""
    words: list[int] = []
    for op, operands in instructions(code):
        if op not in _DEBUG_INSTRUCTIONS:
            words += ((len(operands) + 1) << 16 | op, *operands)
    return code[:20] + struct.pack(f"<{len(words)}I", *words)


def _text(words: Words) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")


class Declarations:
    """These tables hold what a module declares.

    A malformed module raises a ValueError or a LookupError, here or when its tables are followed.
    """

    def __init__(self, code: bytes, entry: str | None = None) -> None:
        """Read a module for one of its compute entry points: `entry`, or else `main`, or else the only one."""
        self.capabilities: set[int] = set()
        self.extensions: set[str] = set()
        """These are SPIR-V's extensions, and GLSL's where the module still lists them."""
        self.entry_points: dict[str, int] = {}
        self._modes: defaultdict[int, dict[int, Words]] = defaultdict(dict)
        self.names: dict[int | tuple[int, int], str] = {}
        self.decorations: defaultdict[int | tuple[int, int], dict[int, int]] = defaultdict(dict)
        """Names and decorations are keyed by id, or by a struct's id and a member's index."""
        self.types: dict[int, tuple[int, Words]] = {}
        self.constants: dict[int, tuple[int, int, Words]] = {}
        """A constant has its opcode, type and operands, and comes after those that it uses."""
        self.variables: dict[int, tuple[int, int]] = {}
        """A variable has its storage class and the type that it points to."""
        self._uses: defaultdict[int, set[int]] = defaultdict(set)
        """These are the variables and functions that each function names."""
        self._function = 0
        self.subgroup_types: set[int] = set()
        self.products: set[Words] = set()
        """A cooperative-matrix product has the types of A, B, C and the result."""
        self._matrices: dict[int, int] = {}
        for op, operands in instructions(code):
            if op == Op.FUNCTION:
                self._function = operands[1]
            (self._note_use if self._function else self._declare)(op, operands)
        self.version = (code[6], code[5])
        self._entry = entry or (next(iter(self.entry_points)) if len(self.entry_points) == 1 else "main")
        start = self.entry_points.get(self._entry, 0)
        self.modes = self._modes[start]
        self.used = self._reached_from(start)
        """These are the variables and functions that the entry point reaches, by calls or by a matrix's callbacks."""

    def entry_name(self) -> str:
        """Return the name of the entry point that was read, or raise ValueError if the module lacks it."""
        if self._entry not in self.entry_points:
            others = f"; name one of {', '.join(self.entry_points)[:200]} in `entry`" if self.entry_points else ""
            raise ValueError(f"it has no compute entry point called {self._entry}{others}")
        return self._entry

    def _reached_from(self, function: int) -> set[int]:
        reached, pending = set[int](), [function]
        while pending:
            found = self._uses.get(pending.pop(), set()) - reached
            reached |= found
            pending += found
        return reached

    def _declare(self, op: int, operands: Words) -> None:
        if op == Op.CAPABILITY:
            self.capabilities.add(operands[0])
        elif op in (Op.EXTENSION, Op.SOURCE_EXTENSION):
            self.extensions.add(_text(operands))
        elif op == Op.ENTRY_POINT and operands[0] == _COMPUTE_MODEL:
            self.entry_points[_text(operands[2:])] = operands[1]
        elif op in (Op.EXECUTION_MODE, Op.EXECUTION_MODE_ID):
            self._modes[operands[0]][operands[1]] = operands[2:]
        elif op == Op.NAME:
            self.names[operands[0]] = _text(operands[1:])
        elif op == Op.MEMBER_NAME:
            self.names[operands[0], operands[1]] = _text(operands[2:])
        elif op == Op.DECORATE:
            self.decorations[operands[0]][operands[1]] = operands[2] if operands[2:] else 0
        elif op == Op.MEMBER_DECORATE:
            self.decorations[operands[0], operands[1]][operands[2]] = operands[3] if operands[3:] else 0
        elif Op.TYPE_BOOL <= op <= Op.TYPE_POINTER or op in COOPERATIVE_MATRICES:
            self.types[operands[0]] = (op, operands[1:])
        elif Op.CONSTANT_TRUE <= op <= Op.SPEC_CONSTANT_OP:
            self.constants[operands[1]] = (op, operands[0], operands[2:])
            self._note_use(op, operands)
        elif op == Op.VARIABLE and operands[0] in self.types:
            self.variables[operands[1]] = (operands[2], self.types[operands[0]][1][1])

    def _note_use(self, op: int, operands: Words) -> None:
        if op in _POINTER_OPERANDS:
            self._uses[self._function].update(operands[_POINTER_OPERANDS[op]])
        elif op == Op.COOPERATIVE_MATRIX_LOAD_TENSOR_NV:
            # The view and the decoding function follow the memory operand and a mask of their own.
            first_id = 7 + (operands[5] & _MEMORY_BITS_WITH_A_WORD).bit_count()
            self._uses[self._function].update((operands[2], *operands[first_id:]))
        elif op in _SUBGROUP_OPERATIONS:
            self.subgroup_types.add(operands[0])
        if operands[1:] and self.types.get(operands[0], (0,))[0] == Op.TYPE_COOPERATIVE_MATRIX_KHR:
            self._matrices[operands[1]] = operands[0]
        if op == Op.COOPERATIVE_MATRIX_MUL_ADD_KHR and all(operand in self._matrices for operand in operands[2:5]):
            self.products.add((*(self._matrices[operand] for operand in operands[2:5]), operands[0]))

    @property
    def built_ins(self) -> set[int]:
        """Return the built-in variables that the code reads."""
        decorations = (self.decorations[variable] for variable in self.used & self.variables.keys())
        return {found[Decoration.BUILT_IN] for found in decorations if Decoration.BUILT_IN in found}

    def scalar(self, type_id: int) -> str:
        """Return a type as the manifest spells it, such as `u32`, or "" if it is no scalar."""
        op, operands = self.types.get(type_id, (0, ()))
        if op == Op.TYPE_INT:
            return f"{'i' if operands[1] else 'u'}{operands[0]}"
        if op == Op.TYPE_FLOAT:
            return _FLOAT_ENCODINGS[operands[1]] if operands[1:] else f"f{operands[0]}"
        return "bool" if op == Op.TYPE_BOOL else ""


def scalar_size(scalar: str) -> int:
    return 4 if scalar == "bool" else int(scalar.lstrip("biuf").partition("e")[0]) // 8
