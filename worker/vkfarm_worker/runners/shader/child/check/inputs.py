"""This module chooses how hard the random inputs may be on a kernel, from what its code does with them."""

import ast

from vkfarm.arrays import syntax
from vkfarm.model.plan import Buffer, Plan, item_size
from vkfarm.spirv.dataflow import Use
from vkfarm_worker.runners.shader.child.check.traits import Traits, coarsest
from vkfarm_worker.runners.shader.child.contents import is_random
from vkfarm_worker.runners.shader.child.draws import BEYOND_HALF
from vkfarm_worker.runners.shader.messages import InputDraw

_WRAPPING = {ast.Add, ast.Sub, ast.Mult, ast.LShift, ast.USub, ast.Invert, "sum", "cumsum"}
"""These can overflow, but give the right low bits if they do."""
_KEEPING = {*_WRAPPING, ast.BitAnd, ast.BitOr, ast.BitXor, "reshape", "transpose", "pad_to", "concatenate", "stack"}
"""These give the right low bits from the right low bits."""
_OVERFLOWING = {ast.Pow, ast.MatMult, ast.Div, "einsum", "conv2d", "mean", "float"}


def hardest_draw(traits: Traits) -> InputDraw:
    """Return the draw with edge values, and with full-width integers wherever they are only data."""
    plan = traits.plan
    sources = {name for buffer in plan.buffers if buffer.value for name in syntax.names(buffer.value)}
    fates = {
        buffer.name: fate
        for buffer in plan.buffers
        if _is_narrow_by_default(buffer)
        and buffer.name not in sources
        and Use.STEERS not in (fate := traits.fate(buffer))
    }
    # Large numbers may overflow a narrow float, leave a function's accurate range, or widen a stated tolerance.
    stored = coarsest((buffer.encoding or buffer.dtype for buffer in plan.outputs), "f32")
    is_narrow = any(form.slack == 1 for form in (stored, *traits.precision))
    is_delicate = is_narrow or traits.approximates or traits.has_open_loop or plan.check.is_stated
    return InputDraw(
        edges=not traits.has_open_loop,
        converted=frozenset(name for name, fate in fates.items() if fate == Use.CONVERTED and not is_delicate),
        floats=frozenset(name for name, fate in fates.items() if Use.AS_FLOATS in fate),
        packed=frozenset(name for name, fate in fates.items() if Use.UNPACKED in fate),
        numbers=frozenset(name for name, fate in fates.items() if not fate),
    )


def easier_draw(draw: InputDraw, plan: Plan, *, defined: bool) -> tuple[InputDraw, str] | None:
    """Return the draw to try after a failure that may be the inputs' doing, with a note that says so.

    `defined` says that the reference, or for lack of one the output, is finite.
    """
    if draw.numbers and (not defined or _may_overflow(plan, draw)):
        names = ", ".join(sorted(draw.numbers))
        note = f"it is wrong on full-width integers in {names}, which may only overflow, so small ones were used"
        return draw.model_copy(update={"numbers": frozenset()}), note
    if defined and draw.converted:
        note = (
            f"it is wrong where {', '.join(sorted(draw.converted))} holds {BEYOND_HALF:,}, so small integers were used"
        )
        return draw.model_copy(update={"converted": frozenset()}), note
    if not defined and draw.edges:
        return draw.model_copy(update={"edges": False, "converted": frozenset()}), ""
    if not defined and draw != InputDraw():
        return InputDraw(), "it is not finite on full-width integers, so small ones were used"
    return None


def _may_overflow(plan: Plan, draw: InputDraw) -> bool:
    """Return whether a right kernel could miss a reference because its integers have fewer than 64 bits."""

    def operation(node: ast.AST) -> object:
        if isinstance(node, ast.Call):
            return ast.unparse(node.func)
        return type(node.op if isinstance(node, ast.BinOp | ast.UnaryOp) else node)

    def is_spoiled(node: ast.AST, low_bits_suffice: bool) -> bool:
        kind = operation(node)
        if kind in _OVERFLOWING or (kind in _WRAPPING and not low_bits_suffice):
            return bool(syntax.names(ast.unparse(node)) & draw.numbers)
        return any(is_spoiled(part, low_bits_suffice and kind in _KEEPING) for part in ast.iter_child_nodes(node))

    narrowest = min((item_size(buffer.dtype) for buffer in plan.buffers if buffer.name in draw.numbers), default=0)
    return any(
        (text := plan.check.references.get(output.name)) is None
        or is_spoiled(syntax.parse(text), output.dtype[0] != "f" and item_size(output.dtype) <= narrowest)
        for output in plan.outputs
    )


def _is_narrow_by_default(buffer: Buffer) -> bool:
    plain = buffer.kind in ("storage", "image") and buffer.dtype[0] in "iu" and buffer.range is None
    return plain and is_random(buffer) and item_size(buffer.dtype) > 1
