"""Head's buffers inherit base's check, so that a change cannot loosen its own check."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import prod

from vkfarm.arrays import syntax
from vkfarm.errors import BenchmarkError
from vkfarm.manifest.validate import array_names
from vkfarm.model.plan import Buffer, Check, output_tolerance
from vkfarm.sources.suite.layout import Layout, holds, scalars_named


@dataclass(frozen=True)
class InheritedLayout:
    layout: Layout
    notes: tuple[str, ...] = ()
    sides: tuple[Layout, Layout] | None = None
    """Where the manifests differ, these are base's layout and head's own, both under base's names."""
    fits: bool = True
    """Base's check applies to head's buffers."""


def with_limits(head: Layout, limits: Check) -> Layout:
    return Layout(head.buffers, limits.with_references(head.check.references), head.values)


def inherit(base: Layout, head: Layout, compared: bool) -> InheritedLayout:
    """Return head's layout under base's check. If `compared`, base runs too, and its output can be the reference."""
    if base is head or base == head:
        return InheritedLayout(head)
    head = _under_base_names(base, head)
    checked = _checked_buffers(base)
    if fits := _applies(base, head, checked):
        result = _under_base_check(base, head, checked, compared)
        notes = list(_reference_notes(base, head, result))
    elif base.check.references and not head.check.references:
        raise BenchmarkError("reference: base has one that does not fit head's buffers, so head needs one of its own")
    else:
        result = _layout(_buffers(base, head, checked=set()), head.check.references, head, base)
        whose = "head's reference was used with base's tolerance" if head.check.references else "base's tolerance holds"
        notes = [f"head's buffers differ from base's, so {whose}"]
    if head.check.with_references({}) != base.check.with_references({}):
        notes.append("head changes the tolerance; base's was used")
    if changed := [new.name for old, new in zip(head.buffers, result.buffers, strict=True) if _differ(old, new)]:
        notes.append(f"head changes the contents or role of {', '.join(changed)}; base's were used")
    if base.check.tolerance is None and output_tolerance(result.buffers) > output_tolerance(base.buffers) > 0:
        notes.append("head's output has a coarser type than base's, and the tolerance follows it")
    return InheritedLayout(result, tuple(notes), (base, head), fits)


def _reference_notes(base: Layout, head: Layout, result: Layout) -> Iterator[str]:
    if any(head.check.references.get(name) != text for name, text in base.check.references.items()):
        yield "head changes the reference; base's was used"
    elif head.check.references.keys() - result.check.references.keys():
        yield "head adds a reference; base's output was used"
    if any(head.values.get(name, value) != value for name, value in result.values.items()):
        yield "head changes values that the reference names; base's were used"


def _differ(own: Buffer, merged: Buffer) -> bool:
    return (own.role, own.range, bool(own.value)) != (merged.role, merged.range, bool(merged.value))


def _outputs(layout: Layout) -> list[Buffer]:
    return [buffer for buffer in layout.buffers if buffer.role == "output"]


def _under_base_names(base: Layout, head: Layout) -> Layout:
    """Return head's layout under base's names. A buffer that keeps its place and shape is the same buffer.

    Any other name of head's that means something else in base's expressions is moved out of the way.
    """
    old = {buffer.name for buffer in base.buffers}
    new = {buffer.name for buffer in head.buffers}
    names = {
        ours.name: theirs.name
        for theirs, ours in zip(base.buffers, head.buffers, strict=False)
        if ours.name not in old and theirs.name not in new and (ours.shape, ours.kind) == (theirs.shape, theirs.kind)
    }
    clashes = (new & base.values.keys()) | (old & head.values.keys())
    return _renamed(head, _unused_names(clashes, base, head) | names)


def _unused_names(names: Iterable[str], base: Layout, head: Layout) -> dict[str, str]:
    """Return a replacement for each name that neither side uses."""
    taken = {*base.values, *head.values, *(buffer.name for buffer in (*base.buffers, *head.buffers))}
    prefix = "head_"
    while any(name.startswith(prefix) for name in taken):
        prefix += "_"
    return {name: prefix + name for name in names}


def _checked_buffers(base: Layout) -> set[str]:
    """Return base's outputs, and the buffers on which their first contents and their references depend."""
    names = {buffer.name for buffer in _outputs(base)}.union(*map(array_names, base.check.references.values()))
    for buffer in reversed(base.buffers):
        if buffer.name in names and buffer.value:
            names |= array_names(buffer.value)
    return names & {buffer.name for buffer in base.buffers}


def _fits(theirs: Buffer, ours: Buffer) -> bool:
    """Return whether head's buffer can take the place of base's in a check. An output may be reshaped."""
    if theirs.role == "output":
        return ours.kind in ("storage", "image") and prod(ours.shape) == prod(theirs.shape)
    return ours.shape == theirs.shape


def _applies(base: Layout, head: Layout, checked: set[str]) -> bool:
    ours = {buffer.name: buffer for buffer in head.buffers}
    order = {name: index for index, name in enumerate(ours)}
    for theirs in base.buffers:
        if theirs.name in checked:
            if theirs.name not in ours or not _fits(theirs, ours[theirs.name]):
                return False
            needed = array_names(theirs.value) - base.values.keys() if theirs.value else ()
            if any(order.get(name, len(order)) >= order[theirs.name] for name in needed):
                return False
    return True


def _under_base_check(base: Layout, head: Layout, checked: set[str], compared: bool) -> Layout:
    """Return head's layout under base's check. Head's own expressions keep head's scalars, renamed if need be."""
    clashes = [name for name, value in head.values.items() if base.values.get(name, value) != value]
    head = _renamed(head, _unused_names(clashes, base, head))
    settled = {buffer.name for buffer in _outputs(base)} if compared else set()
    own = {name: text for name, text in head.check.references.items() if name not in settled}
    both = Layout((), Check(), head.values | base.values)
    return _layout(_buffers(base, head, checked), own | base.check.references, both, base)


def _layout(buffers: tuple[Buffer, ...], references: dict[str, str], scalars: Layout, base: Layout) -> Layout:
    """Return a layout with the errors that base allows."""
    check = base.check.with_references(references)
    return Layout(buffers, check, {name: scalars.values[name] for name in scalars_named(buffers, check)})


def _buffers(base: Layout, head: Layout, checked: set[str]) -> tuple[Buffer, ...]:
    theirs = {buffer.name: buffer for buffer in base.buffers}
    return tuple(
        _buffer(theirs[ours.name], ours, ours.name in checked) if ours.name in theirs else ours for ours in head.buffers
    )


def _buffer(theirs: Buffer, ours: Buffer, checked: bool) -> Buffer:
    """Merge two sides' buffers. Head may derive one that base's check does not read, such as a packed copy."""
    span = theirs.range if theirs.range is None or holds(ours.dtype, *theirs.range) else ours.range
    keys: dict[str, object] = {}
    if checked:
        free = theirs.role == "output" and not (theirs.range or theirs.value)
        keys = {"range": span, "value": theirs.value, "role": theirs.role, "unordered": theirs.unordered}
        keys["zeroed"] = ours.zeroed if free else theirs.zeroed
    elif ours.role == theirs.role == "input" and not (ours.value or theirs.value or ours.content is not None):
        keys = {"range": span, "zeroed": theirs.zeroed}
    return ours.model_copy(update=keys)


def _renamed(layout: Layout, names: Mapping[str, str]) -> Layout:
    """Return the layout with other names for some of its buffers and scalars."""
    if not names:
        return layout
    buffers = tuple(
        buffer.model_copy(
            update={
                "name": names.get(buffer.name, buffer.name),
                "value": buffer.value and _renamed_expression(buffer.value, names),
            }
        )
        for buffer in layout.buffers
    )
    expected = {
        names.get(name, name): _renamed_expression(text, names) for name, text in layout.check.references.items()
    }
    values = {names.get(name, name): value for name, value in layout.values.items()}
    return Layout(buffers, layout.check.with_references(expected), values)


def _renamed_expression(expression: str, names: Mapping[str, str]) -> str:
    if not names.keys() & array_names(expression):
        return expression
    tree = syntax.parse(expression)
    functions = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node not in functions:
            node.id = names.get(node.id, node.id)
    return ast.unparse(tree)
