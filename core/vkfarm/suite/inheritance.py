"""Head's buffers under base's check, so that a change cannot loosen the check of itself."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from vkfarm.plan import Buffer, Check
from vkfarm.suite.faults import Fault
from vkfarm.suite.layout import Layout, holds, scalars_named
from vkfarm.suite.validation import array_names


@dataclass(frozen=True)
class Inherited:
    layout: Layout
    notes: tuple[str, ...] = ()


def with_tolerance(head: Layout, tolerance: float | None) -> Layout:
    return Layout(head.buffers, Check(references=head.check.references, tolerance=tolerance), head.values)


def inherit(base: Layout, head: Layout) -> Inherited:
    if base == head:
        return Inherited(head)
    head = _under_base_names(base, head)
    read = _buffers_read(base)
    applies = _applies(base, head, read)
    result = _merged(base, head, read if applies else set(), applies)
    notes = []
    if not applies:
        _require_references(base, result)
        whose = "head's reference was used with base's tolerance" if base.check.references else "base's tolerance holds"
        notes.append(f"head's buffers differ from base's, so {whose}")
    elif any(head.check.references.get(name) != text for name, text in base.check.references.items()):
        notes.append("head changes the reference; base's was used")
    elif any(head.values.get(name, value) != value for name, value in result.values.items()):
        notes.append("head changes values that the reference names; base's were used")
    if head.check.tolerance != base.check.tolerance:
        notes.append("head changes the tolerance; base's was used")
    if changed := [new.name for old, new in zip(head.buffers, result.buffers, strict=True) if _differ(old, new)]:
        notes.append(f"head changes the contents or role of {', '.join(changed)}; base's were used")
    return Inherited(result, tuple(notes))


def _differ(own: Buffer, merged: Buffer) -> bool:
    return (own.role, own.range, bool(own.value)) != (merged.role, merged.range, bool(merged.value))


def _renamed(expression: str, names: Mapping[str, str]) -> str:
    if not names.keys() & array_names(expression):
        return expression
    tree = ast.parse(expression.strip(), mode="eval")
    functions = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and id(node) not in functions:
            node.id = names.get(node.id, node.id)
    return ast.unparse(tree)


def _with_names(layout: Layout, names: Mapping[str, str]) -> Layout:
    buffers = tuple(
        each.model_copy(
            update={"name": names.get(each.name, each.name), "value": each.value and _renamed(each.value, names)}
        )
        for each in layout.buffers
    )
    references = {names.get(name, name): _renamed(text, names) for name, text in layout.check.references.items()}
    values = {names.get(name, name): value for name, value in layout.values.items()}
    return Layout(buffers, Check(references=references, tolerance=layout.check.tolerance), values)


def _under_base_names(base: Layout, head: Layout) -> Layout:
    """A buffer that keeps its place and shape under a new name is the same buffer."""
    old = {buffer.name for buffer in base.buffers}
    new = {buffer.name for buffer in head.buffers} | head.values.keys()
    names = {
        ours.name: theirs.name
        for theirs, ours in zip(base.buffers, head.buffers, strict=False)
        if ours.name not in old and theirs.name not in new and (ours.shape, ours.kind) == (theirs.shape, theirs.kind)
    }
    return _with_names(head, names) if names else head


def _buffers_read(base: Layout) -> set[str]:
    """The buffers on which base's references depend."""
    names = set[str]().union(*map(array_names, base.check.references.values()))
    for buffer in reversed(base.buffers):
        if buffer.name in names and buffer.value:
            names |= array_names(buffer.value)
    return names & {buffer.name for buffer in base.buffers}


def _fits(theirs: Buffer, ours: Buffer) -> bool:
    """Whether head's buffer can take the place of base's in a check. An output may be reshaped."""
    if theirs.role == "output":
        return ours.kind in ("storage", "image") and prod(ours.shape) == prod(theirs.shape)
    return ours.shape == theirs.shape and ours.content == theirs.content


def _applies(base: Layout, head: Layout, read: set[str]) -> bool:
    ours = {buffer.name: buffer for buffer in head.buffers}
    order = {name: index for index, name in enumerate(ours)}
    for theirs in base.buffers:
        if theirs.name in read or theirs.role == "output":
            if theirs.name not in ours or not _fits(theirs, ours[theirs.name]):
                return False
            needed = array_names(theirs.value) - base.values.keys() if theirs.value else ()
            if any(order.get(name, len(order)) >= order[theirs.name] for name in needed):
                return False
    return not ours.keys() & base.values.keys()


def _merged(base: Layout, head: Layout, read: set[str], applies: bool) -> Layout:
    """Head's own expressions keep head's scalars, under other names where base's differ."""
    clashes = {name: f"{name}__head" for name, value in head.values.items() if base.values.get(name, value) != value}
    if applies and clashes:
        head = _with_names(head, clashes)
    theirs = {buffer.name: buffer for buffer in base.buffers}
    buffers = tuple(
        _buffer(theirs[ours.name], ours, applies and (ours.name in read or theirs[ours.name].role == "output"))
        if ours.name in theirs
        else ours
        for ours in head.buffers
    )
    references = head.check.references | (base.check.references if applies else {})
    if applies:  # An output that base's own output checks stays so: head's new reference has not been seen to be right.
        kept = {name for name in references if name in base.check.references or not _is_output(theirs.get(name))}
        references = {name: references[name] for name in kept}
    check = Check(references=dict(sorted(references.items())), tolerance=base.check.tolerance)
    values = head.values | base.values if applies else head.values
    return Layout(buffers, check, {name: values[name] for name in scalars_named(buffers, check)})


def _is_output(buffer: Buffer | None) -> bool:
    return buffer is not None and buffer.role == "output"


def _buffer(theirs: Buffer, ours: Buffer, checked: bool) -> Buffer:
    """`checked` says that base's check reads or judges it. Otherwise head may derive its contents as it needs."""
    keys: dict[str, object] = {}
    span = theirs.range if theirs.range is None or holds(ours.dtype, *theirs.range) else ours.range
    if checked:
        keys = {"range": span, "value": theirs.value}
        if theirs.role == "output":
            keys |= {"role": "output", "zeroed": ours.zeroed and not (theirs.range or theirs.value)}
        else:
            keys |= {"role": theirs.role, "zeroed": theirs.zeroed}
    elif ours.role == theirs.role == "input" and not (ours.value or theirs.value or ours.content is not None):
        keys = {"range": span, "zeroed": theirs.zeroed}
    return ours.model_copy(update=keys)


def _require_references(base: Layout, head: Layout) -> None:
    if base.check.references and not head.check.references:
        raise Fault("reference: base has one that does not fit head's buffers, so head needs one of its own")
