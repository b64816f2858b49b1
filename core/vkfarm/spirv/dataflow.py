"""This module follows what a module loads from each buffer, to tell what the buffer is for.

The analysis ignores the order of instructions, so it can find a use that never happens but misses none.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Flag, auto

from vkfarm.model.fields import BufferField
from vkfarm.spirv.binary import ATOMIC_UPDATES, Declarations, Decoration, Op, scalar_size
from vkfarm.spirv.code import MOVES, Extended, Instruction, body, component
from vkfarm.spirv.reflect import slot
from vkfarm.spirv.specialisation import constant_values
from vkfarm.spirv.storage import storage_fields

Slot = tuple[int, int]
Edges = defaultdict[int, set[int]]

_CHAINS = (Op.ACCESS_CHAIN, Op.IN_BOUNDS_ACCESS_CHAIN, Op.PTR_ACCESS_CHAIN, Op.IMAGE_TEXEL_POINTER)
_LOADS = (Op.LOAD, Op.ATOMIC_LOAD, Op.COOPERATIVE_MATRIX_LOAD_KHR)
_STORES = (Op.STORE, Op.ATOMIC_STORE, Op.COOPERATIVE_MATRIX_STORE_KHR, Op.COPY_MEMORY)
_IMAGES = (Op.TYPE_IMAGE, Op.TYPE_SAMPLED_IMAGE)
_SHIFTS = (Op.SHIFT_RIGHT_LOGICAL, Op.SHIFT_RIGHT_ARITHMETIC)
_FIELDS = (Op.BIT_FIELD_S_EXTRACT, Op.BIT_FIELD_U_EXTRACT)
_UNPACKING: set[int] = {*_SHIFTS, *_FIELDS, Op.BITWISE_AND, Op.BITWISE_XOR, Op.BIT_REVERSE, Op.BIT_COUNT}
_UNPACKING |= set(range(Op.S_DOT, Op.SU_DOT_ACC_SAT + 1))
_SMALL_BITS = 12
"""A field of up to this many bits is taken to index a table that has room for all its values."""


class Use(Flag):
    NONE = 0
    READ = auto()
    WRITTEN = auto()
    MEASURED = auto()
    """The code asks for the buffer's length."""
    MEASURED_INDIRECTLY = auto()
    """It does so through a pointer, as for a texel buffer or one of an array of descriptors."""
    STEERS = auto()
    """A large value could become an index or a loop's count."""
    UNPACKED = auto()
    """Its words are taken apart."""
    AS_FLOATS = auto()
    """Some of its bits are read as floats."""
    CONVERTED = auto()
    """Its integers end up converted to floats."""


@dataclass(frozen=True)
class BufferUse:
    use: Use
    reaches: frozenset[Slot]
    """Values of any size flow from it into these buffers."""
    fields: tuple[BufferField, ...]


def buffer_uses(code: bytes) -> dict[Slot, BufferUse]:
    module = Declarations(code)
    values = constant_values(module, {})
    flow = _Flow(module, list(body(module, code)), values)
    variables: defaultdict[Slot, list[int]] = defaultdict(list)
    for variable in module.variables:
        if Decoration.BINDING in module.decorations.get(variable, ()):
            variables[slot(module, variable)].append(variable)
    uses = {}
    for place, aliases in variables.items():
        moved, computed = _reached(flow.moves, aliases), _reached(flow.computes, aliases)
        use = Use.NONE
        for names, flags in (
            (aliases, Use.READ | Use.WRITTEN | Use.MEASURED | Use.MEASURED_INDIRECTLY),
            (moved, Use.UNPACKED | Use.AS_FLOATS),
            (computed, Use.STEERS | Use.CONVERTED),
        ):
            for name in flow.uses.keys() & names:
                use |= flow.uses[name] & flags
        reaches = frozenset(other for other, theirs in variables.items() if computed.intersection(theirs))
        fields = [storage_fields(module, values, module.variables[variable][1]) for variable in aliases]
        uses[place] = BufferUse(use, reaches, fields[0] if len(set(fields)) == 1 else ())
    return uses


def _reached(edges: Edges, starts: Iterable[int]) -> set[int]:
    reached, waiting = set(starts), list(starts)
    while waiting:
        found = edges.get(waiting.pop(), set()) - reached
        reached |= found
        waiting += found
    return reached


class _Flow:
    """This is a graph of a module's values. A variable stands for all that it holds."""

    def __init__(self, module: Declarations, steps: list[Instruction], values: Mapping[int, int]) -> None:
        self._module, self._values = module, values
        self._makers = {step.result: step for step in steps}
        self.moves: Edges = defaultdict(set)
        """These edges carry bits unchanged."""
        self.computes: Edges = defaultdict(set)
        """These edges carry any value that may be large."""
        self.uses: defaultdict[int, Use] = defaultdict(lambda: Use.NONE)
        self._roots = {variable: variable for variable in module.variables}
        self._parameters: defaultdict[int, list[int]] = defaultdict(list)
        self._function = 0
        self._exits = {step.operands[0] for step in steps if step.op == Op.LOOP_MERGE}
        self._survey(steps)
        for step in steps:
            self._follow(step)

    def _survey(self, steps: list[Instruction]) -> None:
        """Find the functions' parameters, and the blocks that only break out of a loop."""
        function, label, breaks = 0, 0, set()
        for step in steps:
            if step.op == Op.FUNCTION:
                function = step.result
            elif step.op == Op.FUNCTION_PARAMETER:
                self._parameters[function].append(step.result)
            elif step.op == Op.LABEL:
                label = step.operands[0]
            elif step.op == Op.BRANCH and step.operands[0] in self._exits:
                breaks.add(label)
        self._exits |= breaks

    def _root(self, pointer: int) -> int:
        return self._roots.get(pointer, pointer)

    def _move(self, sources: Iterable[int], target: int) -> None:
        for source in map(self._root, sources):
            self.moves[source].add(target)
            self.computes[source].add(target)

    def _mark(self, names: Iterable[int], use: Use) -> None:
        for name in names:
            self.uses[self._root(name)] |= use

    def _follow(self, step: Instruction) -> None:
        ids = step.ids
        if step.op == Op.FUNCTION:
            self._function = step.result
        elif step.op == Op.RETURN_VALUE:
            self._move(ids, self._function)
        elif step.op == Op.FUNCTION_CALL:
            self._move(ids[:1], step.result)
            for argument, parameter in zip(ids[1:], self._parameters[ids[0]], strict=False):
                self._move([argument], parameter)
                self._move([parameter], self._root(argument))
                self._mark([argument], Use.READ | Use.WRITTEN)
        elif step.op == Op.BRANCH_CONDITIONAL:
            self._mark(ids, Use.STEERS if self._exits.intersection(step.operands[1:3]) else Use.NONE)
        elif step.op == Op.SWITCH:
            self._mark(ids, Use.STEERS)
        elif not self._follow_memory(step):
            self._follow_value(step)

    def _follow_memory(self, step: Instruction) -> bool:
        """Follow an instruction that takes a pointer or an image, and return whether this is one."""
        ids = step.ids
        if step.op in _CHAINS or (step.op == Op.COPY_OBJECT and ids[0] in self._roots):
            self._roots[step.result] = self._root(ids[0])
            self._mark(ids[1:], Use.STEERS)
        elif step.op == Op.IMAGE:
            self._roots[step.result] = self._root(ids[0])
        elif step.op in (Op.ARRAY_LENGTH, Op.IMAGE_QUERY_SIZE):
            self._mark(ids, Use.MEASURED if ids[0] in self._module.variables else Use.MEASURED_INDIRECTLY)
        elif step.op == Op.LOAD and self._module.types.get(step.type, (0,))[0] in _IMAGES:
            self._roots[step.result] = self._root(ids[0])
        elif step.op in (*_LOADS, *ATOMIC_UPDATES, Op.IMAGE_FETCH, Op.IMAGE_READ):
            self._move(ids[:1], step.result)
            self._mark(ids[:1], Use.READ)
            self._mark([step.result], self._reinterpreted(step.type))
            if step.op in ATOMIC_UPDATES:
                self._move(ids[3:], self._root(ids[0]))
                self._mark(ids[:1], Use.WRITTEN)
            elif step.op in (Op.IMAGE_FETCH, Op.IMAGE_READ):
                self._mark(ids[1:2], Use.STEERS)
        elif step.op in (*_STORES, Op.IMAGE_WRITE):
            self._move(ids[1:], self._root(ids[0]))
            self._mark(ids[:1], Use.WRITTEN)
            self._mark(ids[1:2], {Op.IMAGE_WRITE: Use.STEERS, Op.COPY_MEMORY: Use.READ}.get(Op(step.op), Use.NONE))
        else:
            return False
        return True

    def _follow_value(self, step: Instruction) -> None:
        ids = step.ids
        # An instruction that vkfarm does not know may do anything to a buffer that it is given.
        self._mark(self._roots.keys() & ids, Use.READ if step.result else Use.READ | Use.WRITTEN)
        if step.op in MOVES:
            # A condition only chooses between numbers, so the size of what it compared does not carry over.
            chooses = step.op == Op.SELECT and component(self._module, step.type) != "bool"
            self._move(ids[1:] if chooses else ids, step.result)
            self._mark(ids, self._reinterpreted(step.type) if step.op == Op.BITCAST else Use.NONE)
            return
        unpacks = step.extended in range(Extended.UNPACK_SNORM_2X16, Extended.UNPACK_DOUBLE_2X32)
        if unpacks or step.op in _UNPACKING:
            halves = step.extended == Extended.UNPACK_HALF_2X16
            self._mark(ids[:1] if step.op in _SHIFTS else ids, Use.AS_FLOATS if halves else Use.UNPACKED)
        elif step.op in (Op.CONVERT_S_TO_F, Op.CONVERT_U_TO_F):
            self._mark(ids, Use.CONVERTED)
        if step.result and not unpacks and not self._is_small(step):
            for source in map(self._root, ids):
                self.computes[source].add(step.result)

    def _reinterpreted(self, type_id: int) -> Use:
        scalar = component(self._module, type_id)
        if scalar.startswith(("f", "bf")):
            return Use.AS_FLOATS
        return Use.UNPACKED if scalar and scalar_size(scalar) == 1 else Use.NONE

    def _is_small(self, step: Instruction) -> bool:
        """Return whether the result has few bits, or else is a remainder, however large the operands are."""
        literals = [self._literal(name) for name in step.ids]
        if step.op == Op.BITWISE_AND:
            return any(literal in range(1 << _SMALL_BITS) for literal in literals) or any(map(self._is_mask, step.ids))
        if step.op in _FIELDS:
            return literals[2] in range(_SMALL_BITS + 1)
        if step.op in _SHIFTS:
            return component(self._module, step.type)[1:] == "32" and literals[1] >= 32 - _SMALL_BITS
        return step.op in (Op.U_MOD, Op.BIT_COUNT) or step.extended == Extended.FIND_U_MSB

    def _is_mask(self, name: int) -> bool:
        """Return whether a value is computed as `n - 1`, with which `&` takes a remainder."""
        if (maker := self._makers.get(name)) is None:
            return False
        if maker.op == Op.BITCAST:
            return self._is_mask(maker.ids[0])
        return maker.op == Op.I_SUB and self._literal(maker.ids[1]) == 1

    def _literal(self, name: int) -> int:
        """Return a constant's value or default, the largest of a vector's, or -1 for anything else."""
        op, _, words = self._module.constants.get(name, (0, 0, ()))
        if op == Op.CONSTANT_COMPOSITE:
            return max(map(self._literal, words), default=-1)
        return self._values.get(name, -1)
