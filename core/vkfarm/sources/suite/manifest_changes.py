"""These rules find where head's manifest poses another problem than base's, or asks less of the answer.

Both layouts are under base's names, as `inheritance` gives them.
"""

import ast
from collections.abc import Iterator
from math import prod

from vkfarm.arrays import syntax
from vkfarm.model.gap import Gap, GapKind
from vkfarm.model.plan import Buffer, output_tolerance
from vkfarm.sources.suite.kernel_case import Instance
from vkfarm.sources.suite.layout import Layout
from vkfarm.sources.suite.pairing import SideInstance
from vkfarm.util.text import listed

_ARITHMETIC = frozenset(
    (*syntax.MATHEMATICS, *syntax.REDUCTIONS, *syntax.ORDERINGS, "einsum", "conv2d", "maximum", "minimum")
)
"""These functions do a kernel's kind of work, where the others arrange or convert its input."""


def changes_expectation(base: Layout, head: Layout) -> bool:
    """Return whether head expects other outputs than base: its references differ, or the data that they read."""
    values = any(head.values.get(name, value) != value for name, value in base.values.items())
    references = any(
        name in head.check.references and _parsed(head.check.references[name]) != _parsed(text)
        for name, text in base.check.references.items()
    )
    return values or references or any(_parsed(old.value) != _parsed(new.value) for old, new in _shared(base, head))


def changes_check(base: Layout, head: Layout) -> bool:
    """Return whether head's own check could judge an output otherwise than base's does."""
    return (
        changes_expectation(base, head)
        or bool(head.check.references.keys() - base.check.references.keys())
        or base.check.model_dump(exclude={"references"}) != head.check.model_dump(exclude={"references"})
        or any(
            (old.role, old.range, old.zeroed, old.unordered) != (new.role, new.range, new.zeroed, new.unordered)
            for old, new in _shared(base, head)
        )
    )


def loosened(base: Layout, head: Layout) -> list[Gap]:
    return _loosening(list(_concessions(base, head)))


def raised_threshold(base: float, head: float) -> list[Gap]:
    return _loosening([f"raises the threshold from {base:g} to {head:g}"] if head > base else [])


def made_robust(base: SideInstance, head: SideInstance) -> list[Gap]:
    """Return a gap if head turns on robust access, under which nothing guards the ends of its buffers."""
    is_new = isinstance(base, Instance) and isinstance(head, Instance) and head.recipe.robust and not base.recipe.robust
    return _loosening(["sets `robust`, which allows reads and writes past a buffer's end"] if is_new else [])


def _loosening(concessions: list[str]) -> list[Gap]:
    message = (
        f"Head {listed(concessions)}. That holds for later commits, so a change that needs it goes in a commit after "
        "this one."
    )
    return [Gap(kind=GapKind.LOOSENED, message=message)] if concessions else []


def _concessions(base: Layout, head: Layout) -> Iterator[str]:
    before, after = _tolerance(base), _tolerance(head)
    if after > before:
        yield f"raises the tolerance from {before:g} to {after:g}"
    if head.check.nmse is not None and head.check.tolerance is None and _judges_elements(base):
        yield "judges outputs only as a whole, by `nmse`"
    elif base.check.nmse is not None and (head.check.nmse or 0) > base.check.nmse:
        yield f"raises `nmse` from {base.check.nmse:g} to {head.check.nmse:g}"
    for old, new in _shared(base, head):
        if old.role == "output" and new.role != "output":
            yield f"stops checking {old.name}"
        elif old.name in base.check.references.keys() - head.check.references.keys():
            yield f"drops the reference for {old.name}"
        elif new.unordered and not old.unordered:
            yield f"stops checking the order of {old.name}"
        elif _is_random(old) and new.role == "input" and _narrows(old, new):
            yield f"narrows the contents of {old.name}"


def _judges_elements(layout: Layout) -> bool:
    return layout.check.nmse is None or layout.check.tolerance is not None


def _tolerance(layout: Layout) -> float:
    if layout.check.tolerance is not None:
        return layout.check.tolerance
    return output_tolerance(layout.buffers)


def _narrows(old: Buffer, new: Buffer) -> bool:
    if new.zeroed or new.value:
        return True
    if new.range is None:
        return old.range is not None and old.dtype[0] == "f" and (old.range[0] < -1 or old.range[1] > 1)
    low, high = old.range or ((-1, 1) if old.dtype[0] == "f" else (-float("inf"), float("inf")))
    return new.range[0] > low or new.range[1] < high


def other_problem(base: Layout, head: Layout, *, fits: bool, advice: str) -> list[Gap]:
    """Return a gap unless head's outputs follow from base's inputs. `fits` says that base's check applies to head."""
    outputs = {buffer.name for buffer in base.buffers if buffer.role == "output"}
    if fits and outputs <= base.check.references.keys():
        return []
    resized = [
        f"{old.name} is {list(new.shape)} and was {list(old.shape)}"
        for old, new in _shared(base, head)
        if prod(old.shape) != prod(new.shape) and (old.role == "output" or (_is_random(old) and _is_random(new)))
    ]
    if not resized:
        return [] if fits else [other_reference(advice)]
    message = f"Head solves another problem than base: {listed(resized)}. Put a new size in a new case. {advice}"
    return [Gap(kind=GapKind.OTHER_PROBLEM, message=message)]


def other_reference(advice: str) -> Gap:
    message = f"Head meets only its own reference, so it may solve another problem than base. {advice}"
    return Gap(kind=GapKind.OTHER_REFERENCE, message=message)


def layout_advice(base: Instance, head: Instance) -> str:
    """Return what to write so that a new layout of an input is checked against base's reference."""
    tables = {table.name: table for table in base.recipe.buffers}
    opening = "If only an input's layout changed, keep base's reference"
    for new in head.recipe.buffers:
        old = tables.get(new.name)
        if not (old and old.shape and new.shape) or old.shape == new.shape or new.output or new.scratch or new.value:
            continue
        before, after = ([str(length) for length in shape] for shape in (old.shape, new.shape))
        if before[::-1] == after:
            value = f"transpose({old.name})"
        elif sorted(before) == sorted(after) and len(set(before)) == len(before):
            value = f"transpose({old.name}, {tuple(map(before.index, after))})"
        else:
            value = f"EXPRESSION OF {old.name}"
        kept = f", range = {_toml(old.range)}" if old.range else ""
        kept += f', value = "{old.value}"' if old.value else ""
        bound = "" if new.binding is None else f", binding = {new.binding}"
        bound += "" if new.kind == "storage" else f', kind = "{new.kind}"'
        return (
            f"{opening} and replace the entry for {old.name} with "
            f'`{{ name = "{old.name}", kind = "host", dtype = "{old.dtype}", shape = {_toml(old.shape)}{kept} }}, '
            f'{{ name = "{old.name}_device", dtype = "{new.dtype}", shape = {_toml(new.shape)}{bound}, '
            f'value = "{value}" }}`.'
        )
    return f'{opening}, make that input `kind = "host"`, and give the shader a buffer with a `value` over it.'


def precomputed(base: Layout, head: Layout) -> list[Gap]:
    """Return a gap if head has the host compute, for the shader, what base's host did not."""
    known = {_parsed(buffer.value) for buffer in base.buffers if buffer.kind != "host"}
    sources: dict[str, set[str]] = {}
    computed: set[str] = set()
    inputs = {buffer.name for buffer in base.buffers}
    for buffer in head.buffers:
        named = syntax.names(buffer.value) & sources.keys() if buffer.value else set()
        sources[buffer.name] = set().union(*(sources[name] for name in named)) or {buffer.name}
        if buffer.value and named and _parsed(buffer.value) not in known:
            mixes = len(sources[buffer.name] & inputs) > 1 and _combines(buffer.value, sources)
            mixes = mixes or _multiplies(buffer.value, named)
            if mixes or named & computed or _called(buffer.value) & _ARITHMETIC:
                computed.add(buffer.name)
    names = [buffer.name for buffer in head.buffers if buffer.name in computed and buffer.kind != "host"]
    message = f"Head has the host compute {listed(names)}, which is not timed. Compute it in a timed pass."
    return [Gap(kind=GapKind.UNTIMED_WORK, message=message)] if names else []


def _combines(expression: str, sources: dict[str, set[str]]) -> bool:
    """Return whether an operator joins arrays that come from different inputs."""

    def read(node: ast.AST) -> set[str]:
        return set().union(*(sources.get(part.id, ()) for part in ast.walk(node) if isinstance(part, ast.Name)))

    operations = (node for node in ast.walk(syntax.parse(expression)) if isinstance(node, ast.BinOp))
    return any(read(node.left) and read(node.right) and len(read(node)) > 1 for node in operations)


def _multiplies(expression: str, arrays: set[str]) -> bool:
    """Return whether it has a matrix product, a power of an array, or an array times an array."""

    def is_array(node: ast.AST) -> bool:
        return any(isinstance(part, ast.Name) and part.id in arrays for part in ast.walk(node))

    return any(
        isinstance(node.op, ast.MatMult)
        or (isinstance(node.op, ast.Pow) and is_array(node.left))
        or (isinstance(node.op, ast.Mult) and is_array(node.left) and is_array(node.right))
        for node in ast.walk(syntax.parse(expression))
        if isinstance(node, ast.BinOp)
    )


def _called(expression: str) -> set[str]:
    return {ast.unparse(node.func) for node in ast.walk(syntax.parse(expression)) if isinstance(node, ast.Call)}


def _toml(items: list[bool | int | float | str]) -> str:
    return "[" + ", ".join(f'"{item}"' if isinstance(item, str) else str(item) for item in items) + "]"


def _is_random(buffer: Buffer) -> bool:
    return buffer.role == "input" and not (buffer.value or buffer.zeroed) and buffer.content is None


def _shared(base: Layout, head: Layout) -> list[tuple[Buffer, Buffer]]:
    ours = {buffer.name: buffer for buffer in head.buffers}
    return [(buffer, ours[buffer.name]) for buffer in base.buffers if buffer.name in ours]


def _parsed(expression: str | None) -> str:
    return ast.dump(syntax.parse(expression)) if expression else ""
