"""This module chooses how hard the random inputs may be on a kernel, from what its code does with them."""

from vkfarm.arrays import syntax
from vkfarm.model.plan import Buffer, item_size
from vkfarm.spirv.dataflow import Use
from vkfarm_worker.runners.shader.child.check.traits import Traits
from vkfarm_worker.runners.shader.child.contents import is_random
from vkfarm_worker.runners.shader.messages import InputDraw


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
    return InputDraw(
        edges=not traits.has_open_loop,
        floats=frozenset(name for name, fate in fates.items() if Use.AS_FLOATS in fate),
        packed=frozenset(name for name, fate in fates.items() if Use.UNPACKED in fate),
        numbers=frozenset(name for name, fate in fates.items() if not fate),
    )


def easier_draw(draw: InputDraw, *, defined: bool) -> tuple[InputDraw, str] | None:
    """Return the draw to try after a failure that may be the inputs' doing, with a note that says so.

    `defined` says that the reference, or for lack of one the output, is finite.
    """
    if draw.numbers:
        names = ", ".join(sorted(draw.numbers))
        note = f"it is wrong on full-width integers in {names}, which may only overflow, so small ones were used"
        return draw.model_copy(update={"numbers": frozenset()}), note
    if not defined and draw.edges:
        return draw.model_copy(update={"edges": False}), ""
    if not defined and draw != InputDraw():
        return InputDraw(), "it is not finite on full-width integers, so small ones were used"
    return None


def _is_narrow_by_default(buffer: Buffer) -> bool:
    plain = buffer.kind in ("storage", "image") and buffer.dtype[0] in "iu" and buffer.range is None
    return plain and is_random(buffer) and item_size(buffer.dtype) > 1
