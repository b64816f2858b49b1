"""This module reads from a module's code in which precision it computes, and how much it synchronises."""

from dataclasses import dataclass
from itertools import accumulate

from vkfarm.spirv.binary import ATOMIC_UPDATES, Declarations, Decoration, Op, Storage, Words
from vkfarm.spirv.code import MOVES, Extended, Instruction, body, component

_MATRIX_PRODUCTS = (Op.COOPERATIVE_MATRIX_MUL_ADD_KHR, Op.COOPERATIVE_MATRIX_MUL_ADD_NV)
_SUMS = {
    *(Op.F_ADD, Op.F_SUB, Op.DOT, Op.VECTOR_TIMES_MATRIX, Op.MATRIX_TIMES_VECTOR, Op.MATRIX_TIMES_MATRIX),
    *(Op.GROUP_NON_UNIFORM_F_ADD, Op.ATOMIC_F_ADD_EXT, *_MATRIX_PRODUCTS),
}
_EXTENDED_SUMS = (Extended.FMA, Extended.LENGTH, Extended.DISTANCE, Extended.NORMALIZE)
_OPERATIONS = {Op.EXT_INST, *range(Op.F_ADD, Op.DOT + 1), *_SUMS}
_COMPARISONS = {
    *range(Op.F_ORD_EQUAL, Op.F_UNORD_GREATER_THAN_EQUAL + 1),
    *(Op.GROUP_NON_UNIFORM_F_MIN, Op.GROUP_NON_UNIFORM_F_MAX, Op.ATOMIC_F_MIN_EXT, Op.ATOMIC_F_MAX_EXT),
}
_EXTENDED_COMPARISONS = {
    *(Extended.F_MIN, Extended.F_MAX, Extended.F_CLAMP, Extended.STEP, Extended.SMOOTH_STEP),
    *(Extended.N_MIN, Extended.N_MAX, Extended.N_CLAMP),
}
_EXTENDED_DIVISIONS = (Extended.INVERSE_SQRT, Extended.NORMALIZE)
_BUFFERS = (Storage.UNIFORM, Storage.STORAGE_BUFFER, Storage.PHYSICAL_STORAGE_BUFFER)


@dataclass(frozen=True)
class Arithmetic:
    operations: frozenset[str]
    """These float types, such as `f16`, are those in which it computes or keeps intermediate values."""
    sums: frozenset[str]
    stores: frozenset[str]
    """It narrows floats to these types, if only to store them."""
    approximates: bool
    """It calls a function, such as sin or log, for which Vulkan bounds only the absolute error."""
    compares: bool
    """It compares floats, if only in `min`, `max` or `clamp`."""
    divides: bool
    """It divides floats, if only in `inversesqrt` or `normalize`."""
    atomics: int
    barriers: int
    has_open_loop: bool
    """A loop compares no integers, so only the data ends it, and a zero might keep it going."""


def arithmetic(code: bytes) -> Arithmetic:
    module = Declarations(code)
    steps = list(body(module, code))
    types = {step.result: step.type for step in steps} | {name: entry[1] for name, entry in module.constants.items()}
    operations: set[str] = set()
    sums: set[str] = set()
    for step in steps:
        if step.op in _OPERATIONS and (scalar := _float_type(module, step.type, step.result)):
            if step.extended not in range(Extended.UNPACK_SNORM_2X16, Extended.UNPACK_DOUBLE_2X32 + 1):
                operations.add(scalar)
            if step.op in _SUMS or step.extended in _EXTENDED_SUMS:
                sums.add(scalar)
        if step.op in _MATRIX_PRODUCTS:
            operations.update(_float_type(module, types.get(factor, 0), factor) for factor in step.ids[:2])
        elif step.op == Op.QUANTIZE_TO_F16:
            operations.add("f16")
    narrowed = {step.result: scalar for step in steps if (scalar := _narrowed_to(module, step))}
    return Arithmetic(
        operations=frozenset(operations | _reused(module, steps, types, narrowed)) - {""},
        sums=frozenset(sums),
        stores=frozenset(narrowed.values()),
        approximates=any(step.extended in range(Extended.SIN, Extended.LOG2 + 1) for step in steps),
        compares=any(step.op in _COMPARISONS or step.extended in _EXTENDED_COMPARISONS for step in steps),
        divides=any(step.op == Op.F_DIV or step.extended in _EXTENDED_DIVISIONS for step in steps),
        atomics=sum(step.op in ATOMIC_UPDATES for step in steps),
        barriers=sum(step.op in (Op.CONTROL_BARRIER, Op.MEMORY_BARRIER) for step in steps),
        has_open_loop=_has_open_loop(steps),
    )


def _has_open_loop(steps: list[Instruction]) -> bool:
    labels = {step.operands[0]: place for place, step in enumerate(steps) if step.op == Op.LABEL}
    compared = [0, *accumulate(Op.I_EQUAL <= step.op <= Op.S_LESS_THAN_EQUAL for step in steps)]
    targets = {step.operands[0]: place for place, step in enumerate(steps) if step.op == Op.BRANCH}
    targets |= {
        target: place
        for place, step in enumerate(steps)
        if step.op == Op.BRANCH_CONDITIONAL
        for target in step.operands[1:3]
        if place > targets.get(target, 0)
    }
    # A branch back to an earlier label closes a loop.
    return any(compared[end] == compared[labels[target]] for target, end in targets.items() if labels[target] < end)


def _float_type(module: Declarations, type_id: int, result: int) -> str:
    scalar = component(module, type_id)
    if scalar == "f32" and Decoration.RELAXED_PRECISION in module.decorations.get(result, ()):
        return "f16"
    return scalar if scalar.startswith(("f", "bf")) else ""


def _narrowed_to(module: Declarations, step: Instruction) -> str:
    if step.extended == Extended.PACK_HALF_2X16:
        return "f16"
    scalar = component(module, step.type) if step.op == Op.F_CONVERT else ""
    return "" if scalar in ("f32", "f64") else scalar


def _reused(
    module: Declarations, steps: list[Instruction], types: dict[int, int], narrowed: dict[int, str]
) -> set[str]:
    """Return the types of the narrowed values that are widened again, or kept anywhere but in a buffer."""

    def is_buffer(pointer: int) -> bool:
        pointer_type: Words = module.types.get(types.get(pointer, 0), (0, (0,)))[1]
        return (module.variables[pointer][0] if pointer in module.variables else pointer_type[0]) in _BUFFERS

    carried, reused = dict(narrowed), set()
    for step in steps:
        for scalar in {carried[name] for name in step.ids if name in carried}:
            if step.op in MOVES:
                carried[step.result] = scalar
            elif step.op in (Op.F_CONVERT, Op.FUNCTION_CALL, Op.RETURN_VALUE, Op.EXT_INST) or (
                step.op == Op.STORE and not is_buffer(step.ids[0])
            ):
                reused.add(scalar)
    return reused
