"""A layout is a benchmark's buffers and the check of its outputs, worked out for one case."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

from vkfarm.manifest.expressions import ExpressionError, Scope
from vkfarm.manifest.schema import BufferTable, Recipe
from vkfarm.manifest.validate import DTYPES, array_names, is_type_name
from vkfarm.model import limits
from vkfarm.model.encodings import ENCODINGS
from vkfarm.model.plan import Buffer, Check, DType, Scalar
from vkfarm.util.text import shortened
from vkfarm.util.units import in_units


@dataclass(frozen=True)
class Layout:
    buffers: tuple[Buffer, ...]
    """A buffer that has `members` is still empty here, since its size and contents depend on the shader."""
    check: Check
    values: dict[str, Scalar]


def scalars_named(buffers: Iterable[Buffer], check: Check) -> list[str]:
    """Return the names in the array expressions that are not buffers."""
    names: set[str] = set()
    own: set[str] = set()
    for buffer in buffers:
        names |= array_names(buffer.value) - own if buffer.value else set()
        own.add(buffer.name)
    return sorted(names.union(*(array_names(reference) - own for reference in check.references.values())))


def layout(recipe: Recipe, scope: Scope) -> Layout:
    buffers = tuple(_buffer(table, recipe, scope) for table in recipe.buffers)
    if (size := sum(buffer.size for buffer in buffers)) > limits.BUFFER_BYTES:
        total = in_units(size) if size < limits.INTEGER else "more than 64 bits can count"
        raise ExpressionError(f"buffers: they take {total}; the limit is {in_units(limits.BUFFER_BYTES)}")
    references = recipe.reference
    if isinstance(references, str):
        references = {buffer.name: references for buffer in buffers if buffer.role == "output"}
    partial = {table.name: buffer for table, buffer in zip(recipe.buffers, buffers, strict=True) if table.partial}
    references = {
        name: f"pad_to({text}, {math.prod(partial[name].shape)})" if name in partial else text
        for name, text in references.items()
    }
    check = stated_limits(recipe, scope).with_references(references)
    return Layout(buffers, check, {name: scope.value(name, "reference") for name in scalars_named(buffers, check)})


def stated_limits(recipe: Recipe, scope: Scope) -> Check:
    """Return a check with the errors that the manifest allows, and no references."""
    return Check(tolerance=amount(recipe.tolerance, scope, "tolerance"), nmse=amount(recipe.nmse, scope, "nmse"))


def amount(expression: Scalar | None, scope: Scope, key: str) -> float | None:
    """Return the value of an optional key that cannot be negative."""
    if expression is None:
        return None
    if (value := scope.number(expression, key)) < 0:
        raise scope.error(expression, key, f"{value} is negative")
    return float(value)


def _buffer(table: BufferTable, recipe: Recipe, scope: Scope) -> Buffer:
    if table.dtype is None or table.shape is None:
        return Buffer(name=table.name, dtype="u8", shape=(0,), kind="uniform", content="")
    key = f"buffers.{table.name}"
    written = _type_name(table.dtype, scope, f"{key}.dtype")
    encoding = written if written in ENCODINGS else None
    dtype = cast(DType, "f32" if encoding else written)
    shape = tuple(scope.integer(length, f"{key}.shape", 1) for length in table.shape)
    if table.kind in ("image", "texel") and shape[-1] not in (1, 2, 4):
        raise scope.error(table.shape[-1], f"{key}.shape", f"a texel has 1, 2 or 4 channels, not {shape[-1]}")
    if encoding and (cause := _encoding_error(table, encoding, shape)):
        raise scope.error(table.dtype, key, cause)
    ends = table.range
    if table.indexes:
        indexed = next(other for other in recipe.buffers if other.name == table.indexes)
        ends = [0, scope.integer((indexed.shape or [1])[0], f"buffers.{indexed.name}.shape", 1) - 1]
    starts_as_zeros = table.partial and not (table.zeroed or ends or table.value)
    return Buffer(
        name=table.name,
        dtype=dtype,
        shape=shape,
        kind="storage" if table.kind == "texel" else table.kind,
        role="output" if table.output else "scratch" if table.scratch else "input",
        zeroed=table.zeroed,
        range=_range(ends, dtype, scope, f"{key}.range") if ends else None,
        value="0" if starts_as_zeros else table.value,
        encoding=encoding,
        unordered=table.unordered,
    )


def _encoding_error(table: BufferTable, name: str, shape: tuple[int, ...]) -> str:
    encoding = ENCODINGS[name]
    rules = {
        f"only a storage or host buffer can hold {name}": table.kind not in ("storage", "host"),
        f"a row of {name} has a multiple of {encoding.elements} numbers, not {shape[-1]}": shape[-1]
        % encoding.elements,
        f"{name} is for inputs; describe blocks that the kernel writes by their members": encoding.elements > 1
        and (table.output or table.scratch),
        f"{name} has random blocks, so it takes no `range` or `value`": encoding.scales
        and (table.range or table.value),
    }
    return next((cause for cause, broken in rules.items() if broken), "")


def _type_name(expression: str, scope: Scope, key: str) -> str:
    value = expression if is_type_name(expression, scope) else scope.value(expression, key)
    if value not in DTYPES:
        raise scope.error(expression, key, f"{shortened(str(value))!r} is none of the types {', '.join(DTYPES)}")
    return str(value)


def holds(dtype: DType, low: float, high: float) -> bool:
    bits = int(dtype[1:])
    if dtype[0] == "f":
        return max(-low, high) <= {16: 65504.0, 32: 3.4028234e38}.get(bits, float("inf"))
    lowest = -(1 << bits - 1) if dtype[0] == "i" else 0
    return lowest <= low and high < lowest + (1 << bits) and low == int(low) and high == int(high)


def _range(ends: list[Scalar], dtype: DType, scope: Scope, key: str) -> tuple[float, float]:
    low, high = (scope.number(end, key) for end in ends)
    if low > high or not holds(dtype, low, high):
        raise ExpressionError(f"{key}: [{low}, {high}] is not a range of {dtype}, lowest first")
    return low, high
